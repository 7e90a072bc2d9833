"""Rules that are drafted from two users' traffic cure a third's, and `repairable` is what the repair does."""

import json
import os
import random
import sys
from copy import deepcopy
from pathlib import Path

import pytest
from helpers import (
    CLEAR_AT,
    EFFORT,
    Chat,
    as_message,
    audit,
    cli,
    command,
    sdk,
    strip_thinking,
    text,
    tool,
    user,
)
from repairing import Upstream, blocks, lines_read

from prefixkeep import Repair

USERS = {
    "Ada": ["pack", "book", "pay", "rest", "swim", "dine"],
    "Kim": ["read", "cook", "shop", "walk", "call", "plan"],
    "Noor": ["sail", "hike", "draw", "sing", "bake", "knit"],
}
STATES = {
    "task list": lambda words, n: "\n".join(
        [
            "## Tasks",
            *(f"- [{'x' if at < n else ' '}] {word}" for at, word in enumerate(words[n // 2 : n + 2])),
        ]
    ),
    "git status": lambda words, n: "\n".join(
        [f"On branch {words[0]}", *([f" M {word}.py" for word in words[n % 3 : n]] or ["nothing to commit"])]
    ),
    "mode": lambda words, n: f"You are in {words[n // 2]} mode.",
    "JSON": lambda words, n: json.dumps(
        {"cart": words[n // 2 : n], "step": words[n], "open": True}, indent=2
    ),
    "German": lambda words, n: (
        f"Der Kunde möchte jetzt {words[n]}.\nDavor wollte er {words[n - 1]}, heißt es."
    ),
    "warning": lambda words, n: f"Warning: the {words[n]} service is down." if n % 2 else "",
}


def converse(client, name, shape, steps=6, **request):
    """`shape(request, words, step)` edits a copy of each request, as a framework does."""
    chat = Chat(None, client, metadata={"user_id": name}, **request)
    for step in range(steps):
        if chat.messages and chat.messages[-1]["content"][-1]["type"] == "tool_use":
            chat.answer_calls()
        else:
            chat.messages.append(user(f"I am {name}. Shall I {USERS[name][step % 6]}?"))
        sent = deepcopy(chat.request)
        shape(sent, USERS[name], step)
        chat.messages.append(as_message(chat.ask(**sent)))
    return sent


@pytest.fixture
def drafted(emulate, tmp_path):
    def draft(shape, is_new=True, **options):
        emulator, path = emulate(keep_going=True), tmp_path / "repair.toml"
        for name in ("Ada", "Kim"):
            converse(sdk(emulator), name, shape, **options)
        before = cli("audit", emulator.record)
        assert before.exit_code == 1 and before.stdout.count("--update-repair-rules") == 1
        result = cli("audit", "--repair-rules", path, "--update-repair-rules", emulator.record)
        assert ("only for text that you wrote" in result.stderr) == is_new
        assert not [word for word in ("Ada", "Kim") if word in path.read_text()]
        findings = audit("--repair-rules", path, emulator.record)["findings"]
        assert all(each["repairable"] for each in findings if each["severity"] == "error")
        return path

    return draft


def cured(emulator, rules, shape, **options):
    upstream, repair = Upstream(emulator), Repair(store=None, rules=rules)
    last = converse(sdk(emulator, middleware=[repair]), "Noor", shape, **options)
    upstream.assert_all_thinking_kept()
    assert repair.report().exit_code == 0
    return last, upstream.last


@pytest.mark.parametrize("place", ["start", "middle", "end"])
@pytest.mark.parametrize("state", STATES)
def test_a_part_of_system(emulator, drafted, state, place):
    def shape(request, words, step):
        parts = ["You are a clerk.", f"You serve {request['metadata']['user_id']}.", "## Rules\nBe brief."]
        parts.insert({"start": 0, "middle": 2, "end": 3}[place], STATES[state](words, step))
        request["system"] = "\n\n".join(filter(None, parts))

    own, sent = cured(emulator, drafted(shape), shape)
    assert lines_read(sent) == [line for line in own["system"].split("\n") if line]
    assert "Be brief." in sent["system"] and "You are a clerk." in sent["system"]


@pytest.mark.parametrize("item", ["- {}", "1. {}", "  {}", "| {} |"])
def test_an_item_that_the_traffic_left_alone_is_no_anchor(emulator, drafted, item):
    def shape(request, words, step):
        tasks = words[step:] if words is USERS["Noor"] else ["eat", words[step], "sleep"]
        request["system"] = "\n".join(
            ["You are a clerk.", "Tasks", *map(item.format, tasks), "", "Be brief."]
        )

    cured(emulator, drafted(shape), shape)


def newest_question(request):
    return [each for each in request["messages"] if isinstance(each["content"], str)][-1]


def reminder_block(request, words, step):
    last = request["messages"][-1]
    last["content"] = [*blocks(last), text(f"<reminder>Remember to {words[step]}.</reminder>")]


def reminder_text(request, words, step):
    newest_question(request)["content"] += "\n\nRemember: answer in one line, and cite your sources."


def stamp(request, words, step):
    message = newest_question(request)
    message["content"] = f"[2026-12-{len(words[0]) + step:02} 09:{step:02}] {message['content']}"


def date_in_first(request, words, step):
    first = request["messages"][0]
    first["content"] = f"Today is {['Monday', 'Friday'][step % 2]}, {step + 8} May 2026.\n{first['content']}"


def state_message(request, words, step):
    request["messages"].append({"role": "system", "content": f"Current state: {words[step]}"})


def cleared_results(request, words, step):
    results = [b for message in request["messages"] for b in blocks(message) if b["type"] == "tool_result"]
    for result in results[:-1]:
        result["content"] = "[Old tool result content cleared]"


def removed_calls(request, words, step):
    """Once a turn has ended, its calls of `trains` go, and the rest of that reply joins the next."""
    messages = request["messages"]
    for at in reversed(range(1, messages.index(newest_question(request)), 2)):
        if messages[at]["content"][-1].get("name") == "trains":
            messages[at + 2]["content"][:0] = messages[at]["content"][:-1]
            del messages[at : at + 2]


NEED_RULES = [
    removed_calls,
    reminder_block,
    reminder_text,
    stamp,
    date_in_first,
    state_message,
    cleared_results,
]


@pytest.mark.parametrize("shape", NEED_RULES)
def test_the_other_kinds_of_rule(emulator, drafted, shape):
    cured(emulator, drafted(shape), shape)


def test_calls_are_put_back_turn_after_turn_and_after_a_restart(emulator, drafted, tmp_path):
    rules, upstream, chat = drafted(removed_calls), Upstream(emulator), Chat(emulator)
    assert 'removed = ["trains"]' in rules.read_text()
    for step in range(12):
        if step % 5 == 0:
            chat.client = sdk(emulator, middleware=[Repair(store=f"sqlite:///{tmp_path}/r.db", rules=rules)])
        chat.answer_calls() if step % 3 else chat.messages.append(user(f"Question {step}."))
        removed_calls(sent := deepcopy(chat.request), [], step)
        chat.messages.append(as_message(chat.ask(**sent)))
    upstream.assert_all_thinking_kept()
    assert [blocks(each) for each in upstream.last["messages"]] == list(map(blocks, chat.messages[:-1]))


@pytest.mark.parametrize(("tools", "is_filtered"), [('["weather"]', False), ('["trains"]', True)])
def test_no_call_is_put_back_without_its_rule_nor_with_words_that_are_gone(
    emulate, tmp_path, tools, is_filtered
):
    call = {
        "type": "tool_use",
        "id": "toolu_0123456789abcdefghij",
        "name": "trains",
        "input": {"city": "Zug"},
    }
    thinking = {"type": "thinking", "thinking": ""}
    emulator = emulate(script=[{"content": [thinking, text("It is hunter2."), call]}, {"text": "Done."}])
    (rules := tmp_path / "r.toml").write_text(f"version = 1\n[tool_calls]\nremoved = {tools}")
    upstream, chat = (
        Upstream(emulator),
        Chat(None, sdk(emulator, middleware=[Repair(store=None, rules=rules)])),
    )
    chat.turn("Go.")
    chat.messages.append(user("More."))
    if is_filtered:
        chat.messages[1]["content"][1]["text"] = "It is secret."
    removed_calls(chat.request, [], 0)
    chat.ask()
    assert (upstream.holds("Zug"), upstream.holds("hunter2")) == (False, not is_filtered)


def wrapped_question(request, words, step):
    message = newest_question(request)
    message["content"] = f"<user_query>{message['content']}</user_query>"


def short_note(request, words, step):
    newest_question(request)["content"] += "\n\nNote: answer briefly."


@pytest.mark.parametrize(
    ("shape", "said"), [(wrapped_question, "<user_query>{}</user_query>"), (short_note, "Hello. Note: {}")]
)
def test_a_drafted_part_never_holds_the_users_own_words(emulator, drafted, shape, said):
    cured(emulator, rules := drafted(shape), shape)
    upstream, chat = (
        Upstream(emulator),
        Chat(None, sdk(emulator, middleware=[Repair(store=None, rules=rules)])),
    )
    chat.turn(said.format("my PIN is hunter2"))
    chat.messages[0]["content"] = said.format("list the files")
    chat.turn("More.")
    assert not upstream.holds("hunter2")


@pytest.mark.parametrize(
    "edits",
    [
        [("12 people are coming.", "14 people are coming.")],
        [("12 people are coming.", "14 people are coming."), ("Pay 900 now.", "Pay 90 now.")],
        [("Book a table for 12.", "Book a table for 14.")],
        [("<q>Pay 900</q>", "<q>Pay 90</q>")],
        [("3 Find a hotel.", "Find a hotel.")],
    ],
)
def test_users_own_corrections_get_no_rule(emulate, tmp_path, edits):
    emulator = emulate(keep_going=True)
    for old, new in edits:
        (chat := Chat(emulator, tools=[])).turn(old)
        chat.messages[0]["content"] = new
        chat.turn("More.")
    result = cli("audit", "--repair-rules", tmp_path / "r.toml", "--update-repair-rules", emulator.record)
    assert "no new rule" in result.stderr


@pytest.mark.parametrize("mask", ["***", "[redacted]", "[removed]"])
def test_a_mask_is_no_marker_of_cleared_results(emulate, tmp_path, mask):
    (chat := Chat(emulator := emulate(keep_going=True))).turn("Go.")
    for message in chat.messages[2::2]:
        message["content"][0]["content"] = mask
    chat.turn("More.")
    result = cli("audit", "--repair-rules", tmp_path / "r.toml", "--update-repair-rules", emulator.record)
    assert "no new rule" in result.stderr


def test_a_label_bounds_a_part_without_the_name_behind_it(emulator, emulate, tmp_path):
    def shape(request, words, step):
        request["system"] = f"You are a clerk.\nDo {words[step]}.\nUser: {request['metadata']['user_id']}"

    converse(sdk(first := emulate(keep_going=True)), "Ada", shape)
    cli("audit", "--repair-rules", tmp_path / "r.toml", "--update-repair-rules", first.record)
    cured(emulator, tmp_path / "r.toml", shape)


def test_an_update_keeps_the_operators_edits_and_adds_nothing_twice(drafted, tmp_path):
    own = '# Ours.\nversion = 1\n\n[[part]]\nin = "system"  # checked\nfrom = "## Git"\n'
    own += '[tool_results]\ncleared = "-"\n[[part]]\nin = "user"\nfrom = "<b>"'
    (tmp_path / "repair.toml").write_text(own)
    updated = drafted(reminder_block).read_text()
    assert set(own.split("\n")) < set(updated.split("\n")) and updated.count("<reminder>") == 1
    assert drafted(reminder_block, is_new=False).read_text() == updated


def test_a_prompt_that_changes_as_a_whole_gets_no_rule(emulate, tmp_path):
    emulator = emulate(keep_going=True)
    converse(sdk(emulator), "Ada", lambda request, words, step: request.update(system=f"You {words[step]}."))
    result = cli("audit", "--repair-rules", tmp_path / "r.toml", "--update-repair-rules", emulator.record)
    assert "no new rule" in result.stderr and "[[" not in (tmp_path / "r.toml").read_text()


def clock(request, words, step):
    request["system"] += f"\nIt is {step + 1} o'clock."


def growing_prompt(request, words, step):
    request["system"] += "".join(f"\nYou may {word}." for word in words[:step])


def agent_switch(request, words, step):
    if step > 2:
        request |= {"system": "You are the billing agent.", "tools": [tool("get_bill")]}


def one_step_note(request, words, step):
    request["system"] += "\nYour last answer was too long." * (step == 2)


def changing_tools(request, words, step):
    request["tools"] = [tool("weather"), tool(f"get_{words[step]}")]


def shorter_tool(request, words, step):
    request["tools"][0]["description"] = "The weather tool."[: 17 - 5 * (step > 2)]


def no_thinking(request, words, step):
    strip_thinking(*request["messages"])


def no_thinking_in_answers(request, words, step):
    strip_thinking(*(each for each in request["messages"][1::2] if "tool_use" not in str(each["content"])))


def no_redacted_thinking(request, words, step):
    for message in request["messages"][1::2]:
        message["content"] = [block for block in message["content"] if block["type"] != "redacted_thinking"]


def window(request, words, step):
    del request["messages"][: 6 * (step > 3)]


def moving_message(request, words, step):
    request["messages"].append({"role": "system", "content": "Be kind."})


def dropped_reminder(request, words, step):
    request["messages"].append({"role": "system", "content": words[step], "clear_at": "next_user_message"})


def only_newest_thinking(request, words, step):
    asked = max(at for at, each in enumerate(request["messages"]) if isinstance(each["content"], str))
    strip_thinking(*request["messages"][:asked])


def hoisted_message(request, words, step):
    if step > 5:
        request["system"] += "\nSpeak French."
    else:
        request["messages"].insert(1, {"role": "system", "content": "Speak French."})


def older_model(request, words, step):
    request["model"] = "claude-haiku-4-5"


def redacted_question(request, words, step):
    if step > 2:
        request["messages"][0]["content"] = "[redacted]"


SHAPES = [clock, growing_prompt, agent_switch, one_step_note, changing_tools, shorter_tool, no_thinking]
SHAPES += [no_thinking_in_answers, no_redacted_thinking, window, moving_message, dropped_reminder]
SHAPES += [redacted_question, *NEED_RULES]
TRAILING = [moving_message, dropped_reminder, state_message]
COMPACTING = {"context_management": {"edits": [{"type": "compact_20260112"}]}}
RULES = """version = 1
part = [
  {in = "system", after = "You are a travel assistant."},
  {in = "user", from = "<reminder>", through = "</reminder>"},
  {in = "user", from = "Today is", until = "\\n"},
]
trailing_message = [{from = "Current state:"}]
tool_calls = {removed = ["trains"]}
tool_results = {cleared = "[Old tool result content cleared]"}
"""


SETTINGS = {"plain": {}, "rules": {}, "compaction": COMPACTING, "sonnet": {"model": "claude-sonnet-5-5"}}


def promised_and_cured(emulate, tmp_path, shape, setting, steps=6, **options):
    (rules := tmp_path / "repair.toml").write_text("version = 1" if setting == "plain" else RULES)
    request = SETTINGS[setting] | {"betas": [CLEAR_AT, EFFORT, "compact-2026-01-12"]}
    alone, behind = (emulate(keep_going=True, **options) for _ in range(2))
    converse(sdk(alone), "Ada", shape, steps, **request)
    repair = Repair(store=None, rules=rules)
    converse(sdk(behind, middleware=[repair]), "Ada", shape, steps, **request)
    findings = audit("--repair-rules", rules, alone.record)["findings"]
    return (
        {(each["rule"], each["repairable"]) for each in findings if each["severity"] != "note"},
        {
            (each.rule.value, each.state == "repaired")
            for each in repair.report().findings
            if each.severity != "note"
        },
    )


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("shape", SHAPES)
def test_a_finding_is_repairable_exactly_when_the_repair_cures_it(emulate, tmp_path, shape, setting):
    several = shape is no_redacted_thinking
    promised, cured = promised_and_cured(emulate, tmp_path, shape, setting, multi_block=several)
    assert promised == cured != set()


def together(starts):
    """Returns the shape that makes each of these edits from its step on."""

    def shape(request, words, step):
        for each, start in starts.items():
            if step >= start:
                each(request, words, step)

    return shape


@pytest.mark.parametrize(
    ("starts", "setting"),
    [
        ({no_thinking: 0, redacted_question: 0}, "plain"),
        ({no_thinking: 0, window: 0}, "plain"),
        ({no_thinking: 0, stamp: 2}, "rules"),
        ({no_thinking: 0, reminder_block: 2}, "plain"),
        ({one_step_note: 0, moving_message: 0}, "rules"),
        ({one_step_note: 0, moving_message: 1}, "rules"),
        ({removed_calls: 0, cleared_results: 0}, "rules"),
        ({removed_calls: 0, cleared_results: 0}, "compaction"),
        ({cleared_results: 0, removed_calls: 0}, "compaction"),
        ({cleared_results: 0, removed_calls: 0}, "rules"),
        ({removed_calls: 0, reminder_block: 0}, "compaction"),
        ({removed_calls: 0, reminder_block: 2}, "compaction"),
        ({no_thinking: 0, removed_calls: 0, reminder_block: 0}, "rules"),
        ({clock: 1, reminder_text: 1}, "plain"),
        ({no_thinking_in_answers: 0, moving_message: 0}, "plain"),
        ({no_thinking: 0, older_model: 3}, "plain"),
    ],
)
def test_also_where_one_edit_stands_in_the_way_of_anothers_cure(emulate, tmp_path, starts, setting):
    promised, cured = promised_and_cured(emulate, tmp_path, together(starts), setting)
    assert promised == cured != set()


@pytest.mark.parametrize("seed", range(int(os.environ.get("PREFIXKEEP_TEST_SEEDS", 25))))
def test_also_for_clients_that_make_several_edits(emulate, tmp_path, seed):
    rng = random.Random(seed)
    # These go last, since other shapes count the messages, or expect a question to be a string.
    last = [removed_calls, reminder_block, *TRAILING]
    chosen = sorted(rng.sample(SHAPES, 2), key=lambda shape: last.index(shape) if shape in last else -1)
    starts = {shape: rng.randrange(3) for shape in chosen}
    promised, cured = promised_and_cured(emulate, tmp_path, together(starts), rng.choice(list(SETTINGS)))
    assert promised == cured, starts


def test_also_where_a_client_that_drops_thinking_changes_its_prompt_once(emulate, tmp_path):
    shape = together({only_newest_thinking: 0, hoisted_message: 0})
    promised, cured = promised_and_cured(emulate, tmp_path, shape, "plain", steps=9)
    assert promised == cured == {("thinking-lost", False)}


def test_run_knows_that_a_part_could_not_be_moved_from_the_start(tmp_path):
    (tmp_path / "repair.toml").write_text(RULES)
    program = (
        "import anthropic, test_repair_drafting as own; "
        "shape = own.together({own.one_step_note: 0, own.moving_message: 0}); "
        "own.converse(anthropic.Anthropic(), 'Ada', shape)"
    )
    options = ["--unconfined", "--keep-going", "--format", "json", "--repair-rules", tmp_path / "repair.toml"]
    result = command("run", *options, "--", sys.executable, "-c", program, cwd=Path(__file__).parent)
    findings = json.loads(result.stdout)["findings"]
    assert {each["repairable"] for each in findings if each["rule"] == "system-changed"} == {False}
