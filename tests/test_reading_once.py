"""What is not read a second time must be judged as if it had been."""

import json

import pytest
from judging import Memo

from prefixkeep.audit.auditor import Auditor
from prefixkeep.config import Settings
from prefixkeep.logs.files import audit_files
from prefixkeep.logs.inputs import find_inputs
from prefixkeep.wire.call import Call
from prefixkeep.wire.interpreter import Interpreter

MARKER = {"cache_control": {"type": "ephemeral"}}


def reply(turn, argument=1):
    return [
        {"type": "thinking", "thinking": "", "signature": f"EqQBCkYIBxgCKkDz9vLmW3pTn{turn}"},
        {"type": "tool_use", "id": f"call_{turn}", "name": "look", "input": {"all": argument}},
    ]


def user(**fields):
    return {"role": "user", "content": [{"type": "text", "text": "Go on."} | fields]}


def send(auditor, messages, content):
    body = {"model": "claude-fable-5-1", "max_tokens": 9, "messages": messages}
    response = {"type": "message", "content": content, "stop_reason": "tool_use"}
    call = Call(json.dumps(body).encode(), response, 200, "/v1/messages")
    (exchange,) = Interpreter(auditor.parser, "log").feed(call)
    return auditor.observe(exchange)


@pytest.mark.parametrize(("now", "failing"), [({"n": 1}, 0), ({"n": 1.0}, 0), ({"n": True}, 1), ({}, 1)])
def test_a_moved_cache_marker_hides_no_other_change(now, failing):
    auditor = Auditor(Settings())
    send(auditor, [user(n=1, **MARKER)], reply(0))
    seen = send(auditor, [user(**now), {"role": "assistant", "content": reply(0)}, user(**MARKER)], reply(1))
    assert len(seen.judgement.failing) == failing
    assert seen.judgement.transcript.nodes[0].message.data == user(**now)


@pytest.mark.parametrize(("argument", "rules"), [(1, []), (1.0, []), (True, ["replay-altered"])])
def test_a_reply_that_comes_back_is_compared_as_json(argument, rules):
    auditor = Auditor(Settings())
    send(auditor, [user()], reply(0))
    seen = send(auditor, [user(), {"role": "assistant", "content": reply(0, argument)}, user()], reply(1))
    assert [finding.rule for finding in seen.findings] == rules


def test_a_value_that_is_replaced_pushes_no_other_out():
    memo = Memo(100)
    memo.put("other", "kept", 10)
    for number in range(50):
        memo.forget("growing")
        memo.put("growing", number, 20)
    assert (memo.get("other"), memo.get("growing")) == ("kept", 49)


@pytest.mark.parametrize("kept", [10, 27, 28, 29, 30, 40])
def test_a_long_history_is_judged_from_its_last_compaction_whichever_came_before(kept):
    auditor, history = Auditor(Settings()), [user()]
    for turn in range(20):
        content = [{"type": "compaction", "content": "So far."}] * (turn == 14) + reply(turn)
        send(auditor, history, content)
        history += [{"role": "assistant", "content": content}, user(text=f"Step {turn}.")]
    send(auditor, history, reply(20))
    seen = send(auditor, [*history[:kept], user(text="Another way.")], reply(21))
    replies = range(1, kept, 2) if kept <= 29 else range(29, kept, 2)  # the compaction is in message 29
    assert [ruling.slot.message for ruling in seen.judgement.rulings] == list(replies)
    assert not seen.judgement.flagged


def test_a_long_conversation_that_forks_and_edits_is_rebuilt_whole(tmp_path):
    def line(messages, turn):
        body = {"model": "claude-fable-5-1", "max_tokens": 9, "messages": messages}
        return json.dumps({"request": body, "response": {"type": "message", "content": reply(turn)}})

    history, lines = [user()], []
    for turn in range(80):
        lines.append(line(history, turn))
        history = [*history, {"role": "assistant", "content": reply(turn)}, user(text=f"Step {turn}.")]
    lines.append(line([*history[:20], user(text="Another way."), *history[21:]], 80))
    lines.append(line(history, 81))
    for name, ordered in (("forwards", lines), ("backwards", lines[::-1])):
        (path := tmp_path / f"{name}.jsonl").write_text("\n".join(ordered))
        report = audit_files(find_inputs([str(path)]), Settings())
        assert report.totals.blocks_checked == sum(range(80)) + 2 * 80
        assert [row.failing_count for row in report.requests if row.failing_count] == [70]
