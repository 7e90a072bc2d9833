"""The first fix of each failing capture in the corpus is applied, and leaves no error and no 400."""

import json
import re
from copy import deepcopy

import msgspec
import pytest
from helpers import CONTROLS, SHARED, THINKING, audit, post, rules, strip_thinking, text, user, write_lines
from repairing import blocks, signatures

from prefixkeep.captures.reader import read_capture
from prefixkeep.history.parse import Parser
from prefixkeep.wire.exchange import Exchange

CORPUS = SHARED / "corpus"
# These show the API's answer and not the edit, so their fix is to record more.
WITHOUT_THE_EDIT = ("lone-400.jsonl", "claude-stream-json.jsonl")
SETTINGS = ("thinking", "tool_choice", "context_management", "compaction")


def failing():
    def entries(folder):
        index = CORPUS / folder / "index.json"
        return json.loads(index.read_text()) if index.exists() else []

    names = [f"clients/{each['file']}" for each in entries("clients") if each["rule"]]
    for case in entries("cases"):
        if case["expect"].get("exit", [1]) == [1] and case["file"] not in WITHOUT_THE_EDIT:
            names.append(f"cases/{case['file']}")
    for each in entries("recordings"):
        verdicts = each["real_verdicts"] if each["transcribed"] else []
        if "prefix_binding_mismatch" in str(verdicts) or "different conversation" in str(verdicts):
            names.append(f"recordings/{each['file']}")
    return names


def calls_in(path, model):
    """Returns the calls of a file in any format, as the records of a capture."""
    with path.open("rb") as file:
        exchanges = [each for each in read_capture(file, "", Parser()) if isinstance(each, Exchange)]
    calls = []
    for exchange in sorted(exchanges, key=lambda each: each.index):
        sent = exchange.request
        request = {
            "model": model,
            "max_tokens": 1024,
            "system": sent.system.written,
            "tools": sent.tools.declared,
        }
        request |= {name: getattr(sent.body, name) for name in SETTINGS}
        request["messages"] = [node.message.data for node in sent.tail.path()]
        call = {"request": {name: value for name, value in request.items() if value}}
        calls.append(call | {"response": exchange.response, "status": exchange.status})
    return json.loads(msgspec.json.encode(calls))


def as_first_sent(request, earlier):
    """Returns the request that goes on faithfully from the newest reply that this one holds."""
    messages = request["messages"]
    newest = max(at for at, message in enumerate(messages) if message["role"] == "assistant")
    answered = [call for call in earlier if "content" in (call["response"] or {})]
    held = [call for call in answered if set(signatures([call["response"]])) & set(signatures(messages))]
    before = (held or answered or earlier)[-1]
    reply = {"role": "assistant", "content": (before["response"] or messages[newest])["content"]}
    ids = [block["id"] for block in blocks(reply) if block["type"] == "tool_use"]
    results = [block for message in messages for block in blocks(message) if block.get("tool_use_id") in ids]
    rest = [each for each in messages[newest + 1 :] if blocks(each)[0]["type"] != "tool_result"]
    history = [*before["request"]["messages"], reply, *([user(results)] if results else []), *rest]
    head = {name: before["request"].get(name, []) for name in ("system", "tools")}
    return request | head | {"messages": history}, len(before["request"]["messages"])


def each_request(calls, change):
    """Plays a client that keeps its history, and sends `change(request, the messages that are new)`."""
    fixed = []
    for call in calls:
        request = call["request"]
        if any(message["role"] == "assistant" for message in request["messages"]):
            faithful, _ = as_first_sent(request, fixed)
            request = faithful | {"system": request.get("system", [])}
        fixed.append(call | {"request": change(deepcopy(request))})
    return fixed


def scoped(content):
    return {"role": "system", "content": content, "clear_at": "next_user_message"}


def by_hand(calls, fix):
    """Changes the program as the sentence says, from its first request on."""
    prompts = ["\n".join(block["text"] for block in call["request"].get("system", [])) for call in calls]
    steady = [line for line in prompts[0].split("\n") if all(line in each.split("\n") for each in prompts)]

    def moving_the_part(request):
        part = "\n".join(
            line for block in request["system"] for line in block["text"].split("\n") if line not in steady
        )
        if "clear_at" in fix:
            request["messages"].append(scoped(part))
        else:
            request["messages"][-1]["content"] = [*blocks(request["messages"][-1]), text(part)]
        return request | {"system": [text("\n".join(steady) or "See the newest message.")]}

    def scoping_the_state(request):
        request["messages"][-1] = scoped(request["messages"][-1]["content"])
        return request

    def letting_the_api_clear(request):
        return request | json.loads(
            "{" + re.search(r"`(context_management): (.*?)`", fix).expand(r'"\1": \2') + "}"
        )

    changes = {
        "move the changing part": moving_the_part,
        "if it is meant for one request": scoping_the_state,
        "let the API clear": letting_the_api_clear,
        "the same on every request": lambda request: request,
        "declare every tool from the first request": lambda request: request,
        "let each call end before the next": lambda request: request,
        "with the same `system` and `tools`": None,
    }
    [change] = [change for words, change in changes.items() if words in fix]
    if change is None:
        return [
            call | {"request": call["request"] | {"system": calls[0]["request"]["system"]}} for call in calls
        ]
    return each_request(calls, change)


def applied(remedy, calls, send):
    """Returns the calls of a client that does as it is told, the last of which is the one that failed."""
    *earlier, last = calls
    request, action = last["request"], remedy["action"]
    if action == "by-hand":
        return by_hand(calls, remedy["fix"])
    if action in ("strip", "leave-out"):
        for path in reversed(remedy["paths"]):
            _, message, _, block = path.split(".")
            assert request["messages"][int(message)]["content"].pop(int(block))["type"] in THINKING
        return calls
    faithful, known = as_first_sent(request, earlier)
    if action == "compact":
        asked = faithful | remedy["fields"] | {"messages": faithful["messages"][:known]}
        earlier.append({"request": asked, "response": (summary := send(asked))})
        faithful["messages"][:known] = [{"role": "assistant", "content": summary["content"]}]
        return [*earlier, {"request": faithful}]
    part = remedy["paths"][0].partition(".")[0]
    request = request | {part: faithful[part]} | remedy["fields"]
    request["messages"] = request["messages"] + ([remedy["append"]] if remedy["append"] else [])
    request["tools"] = request.get("tools", []) + remedy["declare"]
    return [*earlier, {"request": request}]


@pytest.mark.parametrize("name", failing(), ids=lambda name: name[-60:])
def test_the_first_fix_leaves_no_error_and_no_400(emulator, tmp_path, name):
    def send(request):
        """The emulator knows only its own signatures, so the audit below judges the thinking."""
        request = deepcopy(request)
        strip_thinking(*request["messages"])
        response = post(emulator.url, request, betas)
        assert response.status == 200, response.json()
        return response.json()

    found = audit(CORPUS / name)["findings"]
    calls = calls_in(CORPUS / name, found[0]["model"])
    numbers = found[0]["requests"]
    is_newest_first = len(calls) > 1 and numbers[0] == 1
    calls = calls[numbers[-1] - 1 :][::-1] if is_newest_first else calls[: numbers[0]]
    [original] = [each for each in found if each["severity"] == "error"][:1]
    [finding] = audit(write_lines(tmp_path / "failing.jsonl", calls))["findings"][:1]
    assert finding["rule"] == original["rule"]
    remedy = finding["remedies"][0] if "converse" in name else original["remedies"][0]

    named = (CORPUS / name).read_text(errors="replace") + remedy["fix"]
    betas = {CONTROLS, *re.findall(r"\b[a-z][a-z-]{4,50}-20\d\d-\d\d-\d\d", named)}
    calls[-1] |= {"response": None, "status": None}
    fixed = applied(remedy, calls, send)
    report = audit(write_lines(tmp_path / "fixed.jsonl", fixed))
    assert (rules(report), report["problems"]) == ([], [])
    if remedy["action"] not in ("strip", "leave-out"):
        assert report["requests"][-1]["failing"] == [] and report["totals"]["blocks_checked"]
    if "compaction-other-prompt" not in name:  # its summary has another emulator's signature
        send(fixed[-1]["request"])
