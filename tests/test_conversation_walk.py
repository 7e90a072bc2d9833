"""Random walks through all that a conversation can do. PREFIXKEEP_TEST_SEEDS asks for more of them."""

import os
import random

import anthropic
import httpx2
import pytest
from helpers import MODEL, rules, text, tool
from talking import MODES, Talker, results

from prefixkeep import ConversationError

REFUSALS = (
    "needs system messages",
    "summarizer",
    "rewritten",
    "already waiting",
    "still running",
    "finish it first",
)
MODELS = [MODEL, MODEL] + [
    f"claude-{name}" for name in ("opus-5-5", "fable-5-2", "opus-5", "opus-4-8", "sonnet-5", "sonnet-5-5")
]
THOUGHT = {"type": "thinking"}
ODD_REPLIES = [
    {"fallback": "mid_stream"},
    {"stop_reason": "pause_turn"},
    {"content": []},
    {"content": [THOUGHT], "stop_reason": "max_tokens"},
    {"content": [THOUGHT, text("So"), THOUGHT], "stop_reason": "max_tokens"},
    {"content": [], "stop_reason": "refusal"},
    {"content": [THOUGHT, text("Well")], "stop_reason": "refusal"},
]


class Walk:
    def __init__(self, via, seed, file):
        self.via, self.rng = via, random.Random(seed)
        self.platform = ["", "", "", "Vertex", "Bedrock"][seed % 5]
        self.offered = set() if seed % 3 == 1 else {"weather", "trains"}
        self.client, self.store, self.background = via.client(self.platform), f"sqlite:///{file}", []
        self.chat = via.kind(
            self.client,
            model=self.named(MODEL),
            max_tokens=999,
            system="Plan.",
            tools=[tool(name) for name in sorted(self.offered)],
            store=self.store,
            thinking={"type": "disabled"} if seed % 7 == 6 else None,
            fallbacks=None if seed % 7 == 6 else [{"model": self.named("claude-opus-5-5")}],
            betas=["server-side-fallback-2026-07-01"],
        )
        self.falls_back = seed % 7 != 6

    def named(self, model):
        return f"us.anthropic.{model}" if self.platform == "Bedrock" else model

    def next_content(self):
        last = next((m for m in reversed(self.chat.messages) if m["role"] != "system"), {"role": ""})
        if last["role"] == "assistant":
            if last["content"][-1]["type"] == "server_tool_use":
                return None
            if answers := results(anthropic.types.beta.BetaMessage.construct(content=last["content"])):
                return answers
        question = text(f"Question with secret{self.rng.randrange(9)}.")
        return self.rng.choice([question["text"], question | {"cache_control": {"type": "ephemeral"}}])

    def send(self):
        self.via.streams = self.rng.random() < 0.5
        content, params = self.next_content(), {}
        if "sonnet-5-5" in self.chat.model and self.rng.random() < 0.3:
            params = {"thinking": {"type": "between_tools"}, "fallbacks": []}
        reply = self.via.send(self.chat, content, **params)
        called = {block.name for block in reply.content if block.type == "tool_use"}
        assert content is None or called <= self.offered

    def odd_reply(self):
        step = self.rng.choice(ODD_REPLIES)
        if self.next_content() is None or ("fallback" in step and "sonnet-5-5" in self.chat.model):
            return
        if self.falls_back or "fallback" not in step:
            self.settle()
            self.via.emulator.script.add(step)
            self.send()

    def fault(self):
        self.settle()
        self.via.emulator.script.add(self.rng.choice([{"status": 529}, {"cut_after": self.rng.randrange(6)}]))
        before = self.chat.messages
        try:
            self.send()
        except (anthropic.APIError, httpx2.HTTPError):
            assert self.chat.messages == before

    def settle(self):
        while self.background:
            error = self.background.pop().exception()
            assert error is None or any(why in str(error) for why in REFUSALS)

    def restart(self):
        self.settle()
        name = (self.chat.fork() if self.rng.random() < 0.3 else self.chat).id
        self.chat = self.via.kind.resume(self.client, store=self.store, id=name)

    def change_tools(self):
        name = self.rng.choice(["weather", "trains", "hotels", "maps"])
        if name in self.offered and self.rng.random() < 0.7:
            self.chat.remove_tool(name)
            self.offered.remove(name)
        else:
            version = {} if self.platform else {"description": f"Version {self.rng.randrange(2)}."}
            self.chat.add_tool(tool(name, cache_control={"type": "ephemeral"}, **version))
            self.offered.add(name)

    def foreign_turn(self):
        call = {"type": "tool_use", "id": f"call_{self.rng.getrandbits(64)}", "name": "other", "input": {}}
        self.chat.add_turn(self.next_content(), self.rng.choice(["Elsewhere.", call]))

    def compact(self):
        summarizer = self.rng.choice([None, None, lambda messages: "A trip."])
        self.via.compact(self.chat, self.rng.randrange(4), summarizer=summarizer)

    def compact_in_background(self):
        if not self.via.awaits:
            self.background.append(self.chat.compact(self.rng.randrange(4), background=True))

    def step(self):
        chat, rng = self.chat, self.rng
        actions = [
            *[self.send] * 7,
            *[self.odd_reply, self.change_tools] * 2,
            self.fault,
            self.restart,
            self.foreign_turn,
            self.compact,
            self.compact_in_background,
            lambda: chat.instruct(f"Rule {rng.randrange(5)}."),
            lambda: chat.remind("Be quick."),
            lambda: chat.update_context("Branch: dev."),
            lambda: chat.add_untrusted(f"Notes with secret{rng.randrange(9)}."),
            lambda: chat.set_effort(rng.choice(["low", "high"])),
            lambda: chat.switch_model(self.named(rng.choice(MODELS))),
            lambda: chat.redact(f"secret{rng.randrange(30)}"),
            lambda: chat.rewind(rng.randrange(3)),
        ]
        try:
            rng.choice(actions)()
        except ConversationError as error:
            assert any(why in str(error) for why in REFUSALS)


@pytest.mark.parametrize("seed", range(int(os.environ.get("PREFIXKEEP_TEST_SEEDS", "20"))))
def test_no_mix_of_methods_restarts_and_faults_is_ever_refused(emulate, cleanup, tmp_path, seed):
    emulator = emulate(seed=seed, multi_block=seed % 3 == 0, record=None)
    walk = Walk(Talker(emulator, MODES[seed % 4], cleanup), seed, tmp_path / "a.db")
    for _ in range(90):
        walk.step()
    walk.settle()
    walk.chat.switch_model(walk.named(MODEL))
    for _ in range(3):
        walk.send()
    report = emulator.report()
    assert report.totals.blocks_checked > 0
    refused = [row for row in report.requests if row.failing or row.status == 400]
    assert (rules(report), refused, report.refusals) == ([], [], {})
