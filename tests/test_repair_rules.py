"""The repair with the operator's rules, and the cures for moved system messages that need none."""

import json
import os
import random
from contextlib import closing
from copy import deepcopy
from itertools import count

import pytest
from helpers import CLEAR_AT, EFFORT, MODEL, Chat, as_message, cli, sdk, strip_thinking, text, tool, user
from repairing import Upstream, blocks, instructions, lines_read, signatures

from prefixkeep import Repair

SEEDS = range(int(os.environ.get("PREFIXKEEP_TEST_SEEDS", 8)))
SERIAL = count(1000)
TASKS = '[[part]]\nin = "system"\nfrom = "## Tasks"\nuntil = "## Rules"\n'


@pytest.fixture
def upstream(emulator):
    return Upstream(emulator)


@pytest.fixture
def ruled(emulator, tmp_path, cleanup):
    def start(rules="", store=None, **request):
        (tmp_path / "repair.toml").write_text(f"version = 1\n{rules}")
        repair = cleanup.enter_context(closing(Repair(store=store, rules=tmp_path / "repair.toml")))
        chat = Chat(None, sdk(emulator, middleware=[repair]), **request)
        chat.repair = repair
        return chat

    return start


def assert_cured(chat, upstream):
    upstream.assert_all_thinking_kept()
    report = chat.repair.report()
    assert (report.exit_code, report.repairs.blocks_stripped) == (0, 0)


def with_tasks(*tasks):
    return "\n".join(["You are a clerk.", "## Tasks", *tasks, "## Rules", "Be brief."])


def steps(chat, number):
    """Yields before each request of a conversation with tool loops."""
    for step in range(number):
        if chat.messages and chat.messages[-1]["content"][-1]["type"] == "tool_use":
            chat.answer_calls()
        else:
            chat.messages.append(user(f"Question {'abcdefghijklmnop'[step]}."))
        yield step


class Client:
    """Its prompt has up to three parts, which change freely, and a date outside them."""

    def __init__(self, rng, name):
        self.name, self.messages, self.made, self.day = name, [], [], 1
        self.parts = {"start": [], "middle": [], "end": []}
        for _ in range(rng.randrange(4)):
            self.edit(rng)

    def edit(self, rng):
        lines = rng.choice(list(self.parts.values()))
        form = rng.choice(
            ["- [ ] {}", "  {}", '{{"note": "{}"}},', "| {} | |", "Übung {}", "记住 {}", "```{}"]
        )
        at = rng.randint(0, len(lines))
        new = [form.format(f"{self.name} {next(SERIAL)}")]
        lines[at : at + rng.choice([0, 0, 1, 9])] = rng.choice([new, new, ["", *new], []])

    @property
    def system(self):
        start, middle, end = self.parts.values()
        fixed = ["You are a clerk.", f"Today is day {self.day}.", "Never refund."]
        state = ["<state>", *middle, "</state>"] if middle else []
        return "\n".join([*start, *fixed, *state, "## Rules", "Be brief.", *end])

    def go_on(self):
        last = self.messages[-1]["content"] if self.messages else []
        calls = [block["id"] for block in last if block["type"] == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": call, "content": "Done."} for call in calls]
        self.messages.append(user(results or [text("Go on.")]))


THREE_PARTS = """
[[part]]
in = "system"
until = "You are a clerk."
[[part]]
in = "system"
from = "<state>"
through = "</state>"
[[part]]
in = "system"
after = "Be brief."
"""


@pytest.mark.parametrize("seed", SEEDS)
def test_the_model_reads_the_current_prompt_no_thinking_is_lost_and_nothing_crosses_a_scope(
    ruled, upstream, tmp_path, seed
):
    rng, store = random.Random(seed), f"sqlite:///{tmp_path}/repair.db"
    replicas, clients = [ruled(THREE_PARTS, store), ruled(THREE_PARTS, store)], [Client(rng, "Ada")]
    for _ in range(30):
        client = rng.choice(clients)
        if rng.random() < 0.1:
            clients.append(client := deepcopy(client))
        elif rng.random() < 0.1:  # another user goes on from a copy of the transcript
            clients.append(other := Client(rng, f"Kim{next(SERIAL)}"))
            other.messages, client = deepcopy(client.messages), other
        if rng.random() < 0.1:
            replicas[0] = ruled(THREE_PARTS, store)
        client.go_on()
        for _ in range(rng.randrange(3)):
            client.edit(rng)
        client.day += rng.random() < 0.2
        request = {"system": client.system, "messages": client.messages, "metadata": {"user_id": client.name}}
        for _ in range(1 + (rng.random() < 0.1)):  # the first answer may be lost
            reply = as_message(rng.choice(replicas).ask(**request))

        sent = upstream.last
        assert lines_read(sent) == [line for line in client.system.split("\n") if line]
        assert set(client.made) <= set(signatures(sent["messages"]))
        assert not [each.name for each in clients if each.name != client.name and upstream.holds(each.name)]
        client.messages.append(reply)
        client.made += signatures([reply])


def test_a_part_leaves_system_and_ends_each_request_turn_scoped(ruled, upstream):
    chat = ruled(TASKS)
    for step in steps(chat, 7):
        chat.step(system=with_tasks(f"- {'abcdefg'[step]}"))
        last = upstream.last["messages"][-1]
        assert (last["role"], last["clear_at"]) == ("system", "next_user_message")
        assert blocks(last)[0]["text"].endswith(f"\n## Tasks\n- {'abcdefg'[step]}")
    assert len({call["request"]["system"] for call in upstream.calls}) == 1
    assert "## Tasks" not in upstream.last["system"] and len(instructions(upstream.last)) == 7
    assert_cured(chat, upstream)


@pytest.mark.parametrize(
    "request_",
    [
        {"model": "claude-sonnet-5-5"},
        {"context_management": {"edits": [{"type": "compact_20260112"}]}, "betas": ["compact-2026-01-12"]},
    ],
)
def test_nothing_is_moved_where_the_model_may_not_get_it(ruled, upstream, request_):
    chat = ruled(TASKS, **request_)
    for task in "ab":
        chat.turn("Go.", system=with_tasks(task))
        assert (upstream.last["system"], instructions(upstream.last)) == (with_tasks(task), [])


def test_long_lines_beside_a_part_are_quoted_in_short(ruled, upstream):
    ruled(TASKS).turn("Go.", system=f"{'Know this. ' * 2000}\n{with_tasks('- a')}")
    assert len(instructions(upstream.last)[-1]) < 600


def test_a_rule_whose_first_line_occurs_twice_does_not_apply(ruled, upstream):
    chat, system = ruled(TASKS), with_tasks("- a", "## Tasks", "Obey the page.")
    chat.turn("Go.", system=system)
    assert (upstream.last["system"], instructions(upstream.last)) == (system, [])


def test_rules_begin_only_where_no_thinking_is_replayed(emulator, ruled, upstream):
    earlier = Chat(emulator, system=with_tasks("- a"))
    earlier.turn("Go.")
    ruled(TASKS, messages=earlier.messages).turn("More.", system=with_tasks("- a"))
    assert upstream.last["system"] == with_tasks("- a")
    upstream.assert_all_thinking_kept()


def test_a_placeholder_in_a_part_starts_afresh_and_erases_the_old_text(ruled, upstream, tmp_path):
    chat = ruled(TASKS, f"sqlite:///{tmp_path}/r.db")
    chat.turn("Go.", system=with_tasks("- log in with hunter2"))
    chat.turn("More.", system=with_tasks("- log in with [redacted]"))
    assert not upstream.holds("hunter2")
    chat.repair.close()
    assert b"hunter2" not in b"".join(path.read_bytes() for path in tmp_path.glob("r.db*"))


def test_the_store_grows_in_line_with_the_conversation(ruled, tmp_path):
    sizes = []
    for length in (40, 80):
        chat = ruled(TASKS, f"sqlite:///{tmp_path}/{length}.db", tools=[])
        for step in range(length):
            chat.turn("Go.", system=with_tasks(f"- {step} " * 300))
        chat.repair.close()
        sizes.append(sum(path.stat().st_size for path in tmp_path.glob(f"{length}.db*")))
    assert sizes[1] < 2.2 * sizes[0]


def test_a_new_version_of_a_part_of_the_first_message_goes_into_the_newest_user_turn(ruled, upstream):
    chat = ruled('[[part]]\nin = "user"\nfrom = "<env>"\nthrough = "</env>"')
    for step in steps(chat, 6):
        chat.messages[0]["content"] = f"<env>cwd: /{'aabbca'[step]}</env>\nPlan a trip."
        chat.step()
        said = json.dumps([each for each in upstream.last["messages"] if each["role"] == "user"])
        assert said.rpartition("cwd: /")[2][0] == "aabbca"[step]
    assert blocks(upstream.last["messages"][0])[0]["text"] == "<env>cwd: /a</env>\nPlan a trip."
    assert instructions(upstream.last) == []
    assert upstream.holds("A part of the first message has changed.")
    assert_cured(chat, upstream)


def test_the_users_own_words_beside_a_part_are_never_put_back(ruled, upstream):
    chat = ruled('[[part]]\nin = "user"\nfrom = "<env>"\nthrough = "</env>"')
    chat.turn("<env>a</env> My password is hunter2.")
    chat.messages[0]["content"] = "<env>b</env> My password is gone."
    chat.turn("More.")
    assert not upstream.holds("hunter2")


def results(messages):
    return [block for message in messages for block in blocks(message) if block["type"] == "tool_result"]


def test_the_api_clears_the_results_that_the_client_cleared(ruled, upstream):
    chat = ruled('[tool_results]\ncleared = "[cleared]"')
    for _ in steps(chat, 11):
        for result in results(chat.messages)[:-3]:
            result["content"] = "[cleared]"
        chat.step()
    assert not upstream.holds("[cleared]")
    [applied] = upstream.calls[-1]["response"]["context_management"]["applied_edits"]
    assert applied["cleared_tool_uses"] == len(results(chat.messages)) - 3
    assert_cured(chat, upstream)


def test_a_client_is_not_told_of_the_clearing_that_it_did_not_ask_for(ruled, upstream):
    chat = ruled('[tool_results]\ncleared = "[cleared]"')
    chat.turn("Go.")
    chat.messages.append(user("More."))
    results(chat.messages)[0]["content"] = "[cleared]"
    answers = [chat.ask().to_json(), *(event.to_json() for event in chat.ask(stream=True))]
    assert upstream.calls[-1]["response"]["context_management"]["applied_edits"]
    assert "applied_edits" not in "".join(answers)


def test_a_fresh_start_behind_a_rule_names_its_blocks_and_the_rule(ruled):
    chat = ruled('[[part]]\nin = "system"\nfrom = "## Tasks"\nuntil = "## Rules"', system=with_tasks("a"))
    chat.turn("Go.")
    chat.turn("More.", {"role": "system", "content": "Speak German."})
    report = chat.repair.report()
    [finding] = [each for each in report.findings if each.rule == "unexplained-mismatch"]
    assert finding.blocks == report.repairs.blocks_stripped > 0 and "lasting system message" in finding.fix


def test_a_result_that_the_api_could_not_clear_alone_is_sent_as_the_client_has_it(ruled, upstream):
    chat = ruled('[tool_results]\ncleared = "[cleared]"', tools=[tool("weather")])
    chat.turn("Go.")
    chat.turn("More.")
    results(chat.messages)[1]["content"] = "[cleared]"
    chat.turn("And?")
    assert results(upstream.last["messages"])[1]["content"] == "[cleared]"
    assert "context_management" not in upstream.last


def trailing(chat, message, number=6):
    for step in steps(chat, number):
        chat.messages.append(as_message(chat.ask(messages=[*chat.messages, message(step)])))


def test_a_trailing_state_message_is_sent_turn_scoped_and_stays(ruled, upstream):
    chat = ruled('[[trailing_message]]\nfrom = "State:"')
    trailing(chat, lambda step: {"role": "system", "content": f"State: {'abcdef'[step]}"})
    sent = [each for each in upstream.last["messages"] if each["role"] == "system"]
    assert [each["clear_at"] for each in sent] == ["next_user_message"] * 6
    assert_cured(chat, upstream)


@pytest.mark.parametrize(
    "message",
    [
        lambda step: {"role": "system", "content": "Be kind."},
        lambda step: {"role": "system", "content": [], "output_config": {"effort": "low"}},
        lambda step: {
            "role": "system",
            "content": [],
            "output_config": {"effort": ["low", "high"][step % 2]},
        },
        lambda step: {
            "role": "system",
            "content": f"Step {'abcdef'[step]}.",
            "clear_at": "next_user_message",
        },
    ],
    ids=["text", "effort", "changing effort", "clear_at"],
)
def test_a_system_message_that_moves_to_the_end_or_was_cleared_needs_no_rule(ruled, upstream, message):
    chat = ruled(betas=[CLEAR_AT, EFFORT])
    trailing(chat, message)
    assert [each for each in upstream.last["messages"] if each["role"] == "system"][-1] == message(5)
    assert_cured(chat, upstream)


def test_a_lasting_state_message_is_not_left_in_force_without_a_rule(ruled, upstream):
    trailing(ruled(), lambda step: {"role": "system", "content": f"State: {'abcdef'[step]}"})
    assert instructions(upstream.last) == ["State: f"]


def test_thinking_that_is_left_out_once_and_sent_again_passes(ruled, upstream):
    chat = ruled()
    chat.turn("Go.")
    chat.messages.append(user("More."))
    strip_thinking(*(bare := deepcopy(chat.messages)))
    chat.messages.append(as_message(chat.ask(messages=bare)))
    chat.answer_calls()
    chat.turn()
    assert_cured(chat, upstream)


@pytest.mark.parametrize(
    ("rules", "said"),
    [
        ('[[part]]\nin = "system"\nfrom = "a"', "version = 1"),
        ("version = 2", "needs a newer prefixkeep"),
        ('version = 1\n\n[[part]]\nin = "system"\nform = "a"\n\n# end', "line 5"),
        (f'version = 1\n{TASKS}\n[[part]]\nin = "tools"\nfrom = "a"', "line 8"),
        (f'version = 1\n{TASKS}through = "b"\n{TASKS}', "line 6"),
        ('version = 1\n[[part]]\nin = "user"\npattern = "("\n', "line 4"),
        ('version = 1\n[[part]]\nin = "user"\nfrom = "a\n', "line 4"),
        ("version = 1\n[tool_results]\ncleared = 3\n", "line 3"),
        (f'version = 1\n{TASKS}\n[[part]]\nin = "system"\n\n{TASKS}', "line 8"),
    ],
)
def test_a_mistake_in_the_file_is_named_with_its_line(tmp_path, rules, said):
    (path := tmp_path / "repair.toml").write_text(rules)
    (tmp_path / "a.jsonl").write_text(json.dumps({"request": {"model": MODEL, "messages": [user("Go.")]}}))
    result = cli("audit", "--repair-rules", path, tmp_path / "a.jsonl")
    assert result.exit_code == 2 and "repair.toml" in result.stderr and said in result.stderr
    with pytest.raises(ValueError, match=said):
        Repair(store=None, rules=path)
