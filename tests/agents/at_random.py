"""A seeded client that forks, retries, switches models and gets refused, and may edit its history."""

import json
import os
import random
import sys
from copy import deepcopy
from urllib.error import HTTPError
from urllib.request import Request, urlopen

MODELS = ["claude-fable-5-1", "claude-fable-5-1", "claude-opus-5-5", "claude-opus-5"]
OVERLOAD = "please fail"
SCRIPT = [{"when": OVERLOAD, "status": 529}, {"when": OVERLOAD, "status": 429}]


def has_thinking(message):
    return any("signature" in block for block in message["content"])


def strip(message):
    message["content"] = [block for block in message["content"] if "signature" not in block]


class Client:
    def __init__(self, url, seed):
        self.url, self.rng = url, random.Random(seed)
        self.edits = self.rng.random() < 0.5
        self.behavior = self.rng.choice([None, None, "error", "drop_block"])
        self.betas = self.behavior or self.rng.random() < 0.5
        self.models = MODELS if self.rng.random() < 0.5 else MODELS[:1]
        self.branches = [
            {"system": f"Agent {number}.", "messages": []} for number in range(self.rng.randint(1, 2))
        ]

    def send(self, body):
        headers = {"x-api-key": "test-key", "content-type": "application/json"}
        headers |= {"anthropic-beta": "thinking-binding-controls-2026-08-01"} if self.betas else {}
        try:
            with urlopen(Request(f"{self.url}/v1/messages", json.dumps(body).encode(), headers)) as response:
                return json.load(response)["content"]
        except HTTPError as error:
            error.close()
            return None

    def body(self, branch):
        thinking = {"type": "adaptive"}
        thinking |= {"block_binding": {"prefix_mismatch_behavior": self.behavior}} if self.behavior else {}
        return {"model": self.rng.choice(self.models), "max_tokens": 99, "thinking": thinking, **branch}

    def change(self, branch):
        rng, messages = self.rng, branch["messages"]
        thoughts = [message for message in messages if has_thinking(message)]
        legal = [
            lambda: thoughts and strip(thoughts[0]),
            lambda: thoughts and strip(thoughts[-1]),
            lambda: messages.__delitem__(slice(2 * rng.randint(0, len(messages) // 2), None)),
        ]
        illegal = [
            lambda: branch.update(system=rng.choice(["Agent 0.", "Agent 1.", "Other."])),
            lambda: messages and rng.choice(messages[::2])["content"][0].update(text="Reworded."),
            lambda: thoughts and strip(rng.choice(thoughts)),
            lambda: messages.__delitem__(slice(2)),
        ]
        rng.choice(legal + illegal * self.edits)()

    def step(self, number):
        rng = self.rng
        branch = rng.choice(self.branches)
        if rng.random() < 0.3:
            self.change(branch)
        words = rng.choice([f"Question {number}", f"Question {number}", "Go on", OVERLOAD])
        branch["messages"].append({"role": "user", "content": [{"type": "text", "text": words}]})
        if rng.random() < 0.2:  # the same question once more, perhaps after a change
            self.branches.append(fork := deepcopy(branch))
            question = fork["messages"].pop()
            self.change(fork)
            fork["messages"].append(question)
            self.answer(fork)
        if rng.random() < 0.1:
            null = {"messages": [*branch["messages"], {"role": "user", "content": None}]}
            self.send(self.body(branch) | rng.choice([null, {"max_tokens": "many"}, {"max_tokens": -1}]))
            if rng.random() < 0.3:
                branch["messages"].pop()
                return
        self.answer(branch)

    def answer(self, branch):
        for attempt in range(4):
            if content := self.send(self.body(branch)):
                branch["messages"].append({"role": "assistant", "content": content})
                return
            for message in branch["messages"] if attempt == 2 else ():
                strip(message)
        branch["messages"].pop()

    def run(self):
        for number in range(self.rng.randint(3, 10)):
            self.step(number)


if __name__ == "__main__":
    Client(os.environ["ANTHROPIC_BASE_URL"], int(sys.argv[1])).run()
