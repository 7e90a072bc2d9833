"""The tree, its kept walks and its shortcuts may save work, and must never change a result."""

import gc
import json
import random
import weakref
from copy import deepcopy

import judging
import pytest
from judging import assistant, text, thinking, user

from prefixkeep.audit.auditor import Auditor
from prefixkeep.config import Settings
from prefixkeep.history.memory import History
from prefixkeep.history.parse import Parser
from prefixkeep.history.trace import Evidence, marks, trace
from prefixkeep.rules.canonical import Malformed
from prefixkeep.wire.call import Call
from prefixkeep.wire.interpreter import Interpreter

MARKER = {"type": "ephemeral"}
LONG_PROMPT = "Plan trips. " * 300
TOOLS = [judging.tool(f"tool_{number}", description="Looks things up. " * 20) for number in range(8)]


def signature(number):
    return f"EqQBCkYIBxgCKkDz9vLmW3pTn{number}"


def call(number, **arguments):
    return judging.call(f"toolu_01Xy{number:08}", input=arguments)


def send(auditor, messages, content, **fields):
    body = {"model": judging.CHECKING, "max_tokens": 9, **fields, "messages": messages}
    response = {"type": "message", "content": content, "stop_reason": "end_turn"}
    (exchange,) = Interpreter(auditor.parser, "log").feed(
        Call(json.dumps(body).encode(), response, 200, "/v1/messages")
    )
    return auditor.observe(exchange)


def parse(parser, messages, **fields):
    return parser.parse(parser.decode(json.dumps({**fields, "messages": messages}).encode()))


def edit(history, rng):
    """Makes one change of a kind that clients make. Some are harmless."""
    messages = history.messages
    at = rng.randrange(len(messages))
    blocks = messages[at]["content"]
    match rng.randrange(9):
        case 0:
            history.system += " Be brief."
        case 1:
            history.tools = rng.sample(TOOLS, rng.choice([7, 8]))
        case 2:
            blocks.insert(rng.randrange(len(blocks) + 1), text("A reminder."))
        case 3 if len(blocks) > 1:
            del blocks[rng.randrange(len(blocks))]
        case 4 if len(blocks) > 1:
            messages[at : at + 1] = [messages[at] | {"content": part} for part in (blocks[:1], blocks[1:])]
        case 5:
            del messages[: min(2, len(messages) - 1)]
        case 6:
            del messages[at + 1 :]
        case 7:
            blocks[-1]["citations"] = None
        case 8:
            blocks[-1]["cache_control"] = MARKER


@pytest.mark.parametrize("limit", [20_000, 2**30])
@pytest.mark.parametrize("seed", range(6))
def test_one_long_memory_rules_as_a_judge_that_reads_each_request_anew(seed, limit):
    rng, auditor = random.Random(seed), Auditor(Settings(), History(limit))
    histories = [judging.History(system=LONG_PROMPT, tools=TOOLS, lets_through=True) for _ in range(3)]
    for number in range(60):
        history = rng.choice(histories).add(user(rng.choice(["Go on.", "And then?" * 3000])))
        if rng.random() < 0.2:
            edit(history, rng)
        run = [thinking(signature(f"{number}-{place}")) for place in range(rng.choice([0, 1, 1, 1, 2]))]
        summary = [{"type": "compaction", "content": "So far."}] if rng.random() < 0.05 else []
        content = [*summary, *run, text("Done."), call(number, city="Oslo")]

        expected = history.judge()
        seen = send(auditor, history.messages, content, system=history.system, tools=history.tools).judgement
        assert [ruling.slot.path for ruling in seen.failing] == expected.failing
        assert [(flaw.name.lower(), slot.signature) for flaw, slot in seen.flaws] == expected.flaws
        assert {each.slot.signature: seen.id_of(each) for each in seen.rulings} == expected.ids
        assert seen.checked == expected.checked
        history.reply(*deepcopy(content))


def test_a_moved_cache_marker_leads_to_the_same_node_and_is_kept_with_the_request():
    parser = Parser()
    first = parse(parser, [user(text("Hello.", cache_control=MARKER))])
    second = parse(parser, [user("Hello."), assistant("Hi."), user("A", text("B", cache_control=MARKER))])
    assert second.tail.path()[0] is first.tail
    assert (first.markers, second.markers) == (((0, 0, MARKER),), ((2, 1, MARKER),))


def test_a_node_keeps_the_key_order_of_a_calls_input():
    parser, orders = Parser(), [{"a": 1, "b": 2}, {"b": 2, "a": 1}]
    tails = [parse(parser, [user("Go."), assistant(call(1, **order))]).tail for order in orders]
    assert [list(tail.message.blocks[0].data["input"]) for tail in tails] == [["a", "b"], ["b", "a"]]
    assert tails[0].digest == tails[1].digest


def test_a_known_prompt_is_taken_for_system_only_where_it_is_that():
    parser = Parser()
    parse(parser, [user("Go.")], system=LONG_PROMPT)
    quoted = parse(parser, [user("Go.")], metadata={"system": LONG_PROMPT}, system="Other.")
    assert (quoted.system.text, quoted.body.metadata) == ("Other.", {"system": LONG_PROMPT})
    with pytest.raises(Malformed, match=f"byte {len(LONG_PROMPT) + 14}"):
        parser.decode(b'{"system": "%s" "messages": []}' % LONG_PROMPT.encode())


def test_a_forgotten_conversation_is_freed_and_still_judged():
    auditor = Auditor(Settings(), History(100_000))
    reply = [thinking(signature("old")), text("Hi.")]
    node = weakref.ref(send(auditor, [user("Hello.")], reply).reply.node)
    gc.disable()
    try:
        for number in range(60):
            send(auditor, [user(f"Task {number}.")], [thinking(signature(number)), text("Done.")])
            assert auditor.history.tree.weight < 110_000
        assert node() is None
    finally:
        gc.enable()
    assert send(auditor, [user("Hello."), assistant(*reply), user("More.")], []).judgement.checked == 1
    edited = send(auditor, [user("Hello!"), assistant(*reply), user("More.")], [])
    assert [ruling.slot.path for ruling in edited.judgement.failing] == ["messages.1.content.0"]


def test_a_conversation_in_use_keeps_its_diff_while_others_are_forgotten():
    auditor, history = Auditor(Settings(), History(300_000)), [user("Hello.")]
    for number in range(10):
        reply = [thinking(signature(number)), text("Yes.")]
        send(auditor, history, reply)
        history += [assistant(*reply), user("More.")]
        for other in range(12):
            send(auditor, [user(f"Task {number} {other}.")], [text("Done.")])
    (finding,) = send(auditor, [user("Goodbye."), *history[1:]], []).findings
    assert (finding.rule, finding.before, finding.after) == ("first-message-changed", "Hello.", "Goodbye.")


@pytest.mark.parametrize(
    "edited",
    [
        lambda number: ("Budget: 0", f"Task, budget {number}"),
        lambda number: ("Budget: 0", "Another task"),
        lambda number: (f"Budget: {number}", "Task"),
    ],
    ids=["a counter", "once", "the prompt"],
)
@pytest.mark.parametrize("limit", [200_000, 600_000])
def test_an_edit_stays_one_finding_when_its_conversation_outgrows_the_memory(edited, limit):
    def findings(room):
        auditor, later = Auditor(Settings(), History(room)), []
        for number in range(80):
            system, task = edited(number) if number >= 10 else ("Budget: 0", "Task")
            reply = [thinking(signature(number)), text("Yes.")]
            send(auditor, [user(task), *later], reply, system=system)
            later += [assistant(*reply), user(f"Question {number}.")]
        errors = [each for each in auditor.report().findings if each.severity == "error"]
        return [(each.rule, each.fingerprint) for each in errors]

    assert len(with_room := findings(2**30)) == 1
    assert findings(limit) == with_room


@pytest.mark.parametrize(
    ("question", "turn", "evidence"),
    [
        ("Other.", [thinking(signature(1)), text("Else.")], Evidence.SIGNATURE),
        ("Other.", [call(1)], Evidence.CALL_ID),
        ("Hello.", [text("Hi."), call(1)], Evidence.CALL_ID),
        ("Hello.", [text("Else.")], Evidence.LIKELY),
        ("Other.", [thinking("scrubbed"), text("Hi.")], None),
    ],
)
def test_the_trace_names_its_evidence_over_any_index(question, turn, evidence):
    parser = Parser()
    reply = parse(parser, [user("Hello."), assistant(thinking(signature(1)), "Hi.", call(1))]).tail
    index = dict.fromkeys(marks(reply), "the reply")
    tail = parse(parser, [user(question), assistant(*turn), user("More.")]).tail
    found = trace(tail, index.get)
    assert (found and (found.reply, found.evidence)) == (
        None if evidence is None else ("the reply", evidence)
    )
    assert bool(trace(tail, index.get, Evidence.CALL_ID)) == (
        evidence in (Evidence.SIGNATURE, Evidence.CALL_ID)
    )


def test_a_turn_without_its_thinking_is_traced_by_its_history():
    auditor = Auditor(Settings())
    first = send(auditor, [user("Hello.")], [thinking(signature(1)), text("Hi.")])
    second = send(auditor, [user("Hello."), assistant("Hi."), user("More.")], [])
    found = auditor.history.replies.trace(second.judgement)
    assert (found.reply, found.evidence) == (first.reply, Evidence.SAME_HISTORY)
    assert second.conversation is first.conversation


def test_branches_behind_an_edited_first_message_share_their_content_and_keep_their_markers():
    marked = user({"type": "text", "text": "Cached.", "cache_control": {"type": "ephemeral"}})
    later = [assistant(text("One.")), marked, *[assistant(text("So. " * 9000)), user("And?")] * 4]
    parser = Parser()
    requests = [parse(parser, [user(f"Budget: {number}"), *later]) for number in (0, 0, 1, 2)]
    shifted = parse(parser, [user("Budget: 9"), user("Inserted."), *later])
    assert len({request.tail.digest for request in requests}) == 3
    assert requests[-1].tail.path()[3].message is requests[-2].tail.path()[3].message
    assert requests[-1].weight < requests[0].weight
    assert [request.markers[0].message for request in (*requests, shifted)] == [2, 2, 2, 2, 3]
