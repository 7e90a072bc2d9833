"""Work on users' text grows in line with its length, whatever the text is like."""

import random
import time

import pytest
from helpers import MODEL, cli, lines, post, sdk, tool, user, write_lines

from prefixkeep import Repair

SMALL, FACTOR = 2500, 16
PIECES = {
    "one word": "abcdef",
    "a hex key": "0123456789abcdef",
    "digits": "0123456789",
    "Japanese": "あいうえお漢字",
    "Japanese sentences": ["今日は晴れ。", "上限は50円です。", "はい"],
    "spaces": " ",
    "blank lines": [" ", "\n"],
    "few distinct lines": ["a\n", "b\n", "- c\n"],
    "lines with values": [f"Item {word}: {{}}\n" for word in "abc"],
    "distinct lines": ["- {}x\n", "Word {} and more.\n"],
    "a task list": ["- [ ] do\n", "- [x] do\n"],
    "sentences on one line": ["It is {}. ", "Go on. "],
    "punctuation": ".-:/,",
    "open brackets": ["<a ", "[", "(", "{{", '"'],
    "words of hints": ["summarize ", "format ", "one of ", "answer in ", "error ", "claude-", "://", "<t>"],
}


def made_of(pieces, length, seed):
    """Returns two texts that differ in about one piece of twenty."""
    rng, old, new, size = random.Random(seed), [], [], 0
    while size < length:
        old.append(rng.choice(pieces).format(len(old)))
        new.append(old[-1] if rng.random() > 0.05 else rng.choice(pieces).format(size))
        size += len(old[-1])
    return f"A{''.join(old)}Z1", f"A{''.join(new)}Z2"


def request(text):
    """Returns a request that has this text in every place that prefixkeep reads."""
    described = tool("get_page", description=text)
    described["input_schema"]["properties"]["city"]["description"] = text
    call = {"type": "tool_use", "id": "toolu_1", "name": "get_page", "input": {"city": text}}
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": text}
    messages = [user("Hello."), user(text), {"role": "assistant", "content": [call]}, user([result])]
    return {"model": MODEL, "max_tokens": 99, "system": text, "tools": [described], "messages": messages}


def after(reply, body):
    calls = [block for block in reply if block["type"] == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": call["id"], "content": "Done."} for call in calls]
    body["messages"] += [{"role": "assistant", "content": reply}, user(results or "Go on.")]
    return body


def seconds(emulate, tmp_path, old, new):
    emulator = emulate(keep_going=True)
    client = sdk(emulator, middleware=[repair := Repair(store=None)])
    start = time.process_time()
    reply = post(emulator.url, request(old)).json()["content"]
    post(emulator.url, after(reply, request(new)))
    reply = client.post("/v1/messages", body=request(old), cast_to=object)["content"]
    client.post("/v1/messages", body=after(reply, request(old)) | {"system": new}, cast_to=object)
    refusal = {
        "request": request(old) | {"model": old},
        "status": 400,
        "response": {"error": {"message": old}},
    }
    capture = write_lines(tmp_path / "capture.jsonl", [*lines(emulator.record)[:2], refusal])
    assert "tool-result-changed" in cli("audit", capture, "--format", "html").output
    assert "system-changed" in [finding.rule for finding in repair.report().findings]
    return time.process_time() - start


@pytest.mark.parametrize("kind", PIECES)
def test_work_grows_in_line_with_the_text(emulate, tmp_path, kind):
    small = seconds(emulate, tmp_path, *made_of(PIECES[kind], SMALL, seed=1))
    large = seconds(emulate, tmp_path, *made_of(PIECES[kind], SMALL * FACTOR, seed=2))
    assert large < 2 * FACTOR * small  # the square of the length would make it FACTOR**2 times as much
