"""Random editing clients behind the repair, with the emulator as the API."""

import json
import os
import random
from contextlib import closing
from copy import deepcopy
from itertools import count

import pytest
from helpers import MODEL, THINKING, as_message, sdk, strip_thinking, tool, user
from prompts import KEEPING, TAKING_BACK, lines_in, prompt, rendered
from repairing import Upstream, blocks, prompt_read, signatures, tools_in_force

from prefixkeep import Repair

SEEDS = range(int(os.environ.get("PREFIXKEEP_TEST_SEEDS", 12)))
SERIAL = count(1000)


class Client:
    def __init__(self):
        self.sections, self.tools, self.messages = prompt(), [tool("weather")], []
        self.model = MODEL
        self.removed, self.made = set(), []  # texts, and the signatures that should all still be sent
        self.replies = 0  # that made those

    def edit_tools(self, rng):
        name = rng.choice(["weather", "trains", "hotels", "boats"])
        others = [each for each in self.tools if each["name"] != name]
        self.tools = others + rng.choice(
            [[], [tool(name)], [tool(name, description=f"Edition {next(SERIAL)}.")]]
        )
        rng.shuffle(self.tools)

    def rebuild_turn(self, rng):
        turns = [message for message in self.messages if message["role"] == "assistant"]
        for message in turns if rng.random() < 0.3 else turns[-1:]:
            if rng.random() < 0.5:
                strip_thinking(message)
            else:
                message["content"].sort(key=lambda block: block["type"] != "thinking")

    def move_marker(self, rng):
        for message in self.messages:
            for block in blocks(message):
                block.pop("cache_control", None)
        for message in self.messages[::-2][: rng.choice([1, 2])]:
            message["content"][-1]["cache_control"] = {"type": "ephemeral"}

    def switch_model(self, rng):
        self.model = rng.choice([MODEL, "claude-opus-5-5"])  # which does not read the other's thinking

    def edit_prompt(self, rng):
        rng.choice(list(KEEPING.values()))(self.sections, rng)

    def take_back(self, rng):
        before = lines_in(self.sections)
        rng.choice(list(TAKING_BACK.values()))(self.sections, rng)
        self._lose(before - lines_in(self.sections))

    def redact(self, rng):
        block = rng.choice([each for each in self.messages if each["role"] == "user"])["content"][0]
        field = "text" if block["type"] == "text" else "content"
        self._lose({block[field]} - {"[redacted]"})
        block[field] = "[redacted]"

    def trim(self, rng):
        starts = [
            place
            for place, message in enumerate(self.messages)
            if message["role"] == "user" and message["content"][0]["type"] == "text"
        ]
        cut = rng.choice(starts)
        texts = {block.get("text") for message in self.messages[:cut] for block in message["content"]}
        self._lose(
            {each for each in texts if each and each.startswith("Question")} | ({"?!"} if cut else set())
        )
        del self.messages[:cut]

    def _lose(self, texts):
        self.removed |= texts
        if texts:
            self.made, self.replies = [], 0

    def go_on(self):
        last = self.messages[-1]["content"] if self.messages else []
        results = [
            {"type": "tool_result", "tool_use_id": block["id"], "content": f"Result {next(SERIAL)}."}
            for block in last
            if block["type"] == "tool_use"
        ]
        self.messages.append(user(results or [{"type": "text", "text": f"Question {next(SERIAL)}."}]))


CURABLE = [Client.edit_prompt, Client.edit_prompt, Client.edit_tools, Client.rebuild_turn, Client.move_marker]
CURABLE += [Client.switch_model]
REMOVING = [Client.take_back, Client.redact, Client.trim]


@pytest.mark.parametrize("removes", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_no_400_nothing_removed_comes_back_and_the_model_is_told_what_the_client_means(
    emulate, cleanup, tmp_path, seed, removes
):
    rng, emulator = random.Random(seed), emulate(seed=seed, multi_block=seed % 2 == 1)
    upstream, clients = Upstream(emulator), [Client(), Client()]

    def replica():
        repair = cleanup.enter_context(closing(Repair(store=f"sqlite:///{tmp_path}/repair.db")))
        return sdk(emulator, middleware=[repair])

    replicas = [replica(), replica()]
    for _ in range(24):
        client = rng.choice(clients)
        if rng.random() < 0.1 and not removes:  # a removal deletes what forks share
            clients.append(client := deepcopy(client))
        if rng.random() < 0.05:
            replicas[0] = replica()
        client.go_on()
        for edit in rng.choices(CURABLE * 3 + REMOVING * removes, k=rng.randrange(4)):
            edit(client, rng)
        since = client.messages[len(client.messages) - 2 * client.replies :]
        if not any(block["type"] in (*THINKING, "tool_use") for each in since for block in each["content"]):
            client.made, client.replies = [], 0  # nothing shows that these replies are this client's
        request = {"system": rendered(client.sections), "tools": client.tools, "messages": client.messages}
        for _ in range(1 + (rng.random() < 0.1)):  # the first answer may be lost
            with rng.choice(replicas).messages.stream(model=client.model, max_tokens=99, **request) as stream:
                reply = as_message(stream.get_final_message())

        sent = upstream.last
        assert not [text for text in client.removed if json.dumps(text)[1:-1] in json.dumps(sent)]
        assert prompt_read(sent) == rendered(client.sections)
        assert tools_in_force(sent) == {each["name"]: each for each in client.tools}
        assert set(client.made) <= set(signatures(sent["messages"]))
        assert json.dumps(sent).count("cache_control") == json.dumps(request).count("cache_control")
        client.messages.append(reply)
        client.made += signatures([reply])
        client.replies += 1
    assert {call["status"] for call in upstream.calls} == {200}
    assert emulator.report().totals.blocks_checked > 0


@pytest.mark.parametrize("seed", SEEDS[: max(len(SEEDS) // 3, 9)])
def test_a_repair_that_has_followed_a_long_conversation_sends_what_a_new_one_would(emulate, tmp_path, seed):
    rng, emulator = random.Random(seed), emulate(seed=seed, multi_block=seed % 2 == 1)
    upstream, clients, store = Upstream(emulator), [Client()], f"sqlite:///{tmp_path}/repair.db"
    with closing(Repair(store=store)) as old:
        for _ in range(30):
            if rng.random() < 0.1:
                clients.append(deepcopy(clients[0]))
            client = rng.choice([clients[0], clients[0], *clients])
            client.go_on()
            for edit in rng.choices(CURABLE * 10 + REMOVING, k=rng.randrange(3)):
                edit(client, rng)
            request = {
                "system": rendered(client.sections),
                "tools": client.tools,
                "messages": client.messages,
            }
            with closing(Repair(store=store)) as new:  # a token count stores nothing
                sdk(emulator, middleware=[new]).messages.count_tokens(model=client.model, **request)
            expected = upstream.last
            reply = sdk(emulator, middleware=[old]).messages.create(
                model=client.model, max_tokens=99, **request
            )
            assert upstream.last == expected | {"max_tokens": 99}
            client.messages.append(as_message(reply))
