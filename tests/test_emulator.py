"""The emulator's contract: its 400s, its settings, models and accounts, streams and threads."""

import json

import anthropic
import httpx2
import pytest
from helpers import (
    CONTROLS,
    HTTP,
    MISMATCH,
    MODEL,
    ROOT,
    Chat,
    agreed_report,
    audit,
    behavior,
    post,
    rules,
    sdk,
    serving,
    strip_thinking,
    text,
    tool,
    user,
)

from prefixkeep import Step

HEAD = (
    "Invalid `signature` in `thinking` block. The block is bound to a different conversation. Remove the "
    "block, "
    'or set `thinking.block_binding.prefix_mismatch_behavior` to "drop_block".'
)
HEADER = (
    "That setting requires the `thinking-binding-controls-2026-08-01` value in the `anthropic-beta` header."
)
THREADS = "message-threads-2026-08-12"


def started(server, **request):
    chat = Chat(server, **request)
    chat.turn("Go.")
    chat.messages.append(user("More."))
    return chat


def reasons(reply):
    return {(entry.type, entry.reason) for entry in reply.input_transformations}


def change_first(request):
    request["messages"][0] = user("Other.")


@pytest.mark.parametrize(
    ("edits", "block", "sentence"),
    [
        ({"system": "X"}, 1, "The `system` prompt differs from the one this block was created with."),
        ({"tools": []}, 1, "The `tools` list differs from the one this block was created with."),
        (
            {"system": "X", "tools": []},
            1,
            "The `system` prompt and the `tools` list both differ from when this block was created.",
        ),
        (
            change_first,
            1,
            "Content before this block differs from when it was created, first at `messages.0.content.0`.",
        ),
        (
            lambda r: (change_first(r), r.pop("tools")),
            1,
            "The `tools` list and the earlier `messages` both differ from when this block was created.",
        ),
        (
            lambda r: (change_first(r), r.pop("tools"), r.pop("system")),
            1,
            "The `system` prompt, the `tools` list and the earlier `messages` all differ from when this "
            "block was created.",
        ),
        (
            lambda r: r["messages"].__delitem__(slice(3, 5)),
            3,
            "Content that preceded this block when it was created is missing from this request, starting "
            "at `messages.3`.",
        ),
        (
            lambda r: r["messages"].__setitem__(slice(0, 5), [user("Summary.")]),
            1,
            "Content before this block was rewritten since it was created, first at `messages.0.content.0`.",
        ),
        (
            lambda r: strip_thinking(r["messages"][3]),
            5,
            "The `thinking` block that preceded this one when it was created is missing from this request.",
        ),
    ],
)
def test_the_400_word_for_word(emulator, edits, block, sentence):
    chat = started(emulator)
    edits(chat.request) if callable(edits) else chat.request.update(edits)
    path = f"messages.{block}.content.0"
    assert chat.refusal() == {
        "type": "invalid_request_error",
        "message": f"{path}: {HEAD} {sentence}",
        "status": 400,
    }
    assert chat.refusal(betas=[])["message"] == f"{path}: {HEAD} {HEADER} {sentence}"


def test_the_error_path_is_folded_and_the_entry_path_is_not(emulator):
    chat = Chat(emulator, tools=[])
    chat.turn("One.", "Two.", {"role": "system", "content": "Three."})
    chat.messages.append(user("More."))
    assert chat.refusal(system="X")["message"].startswith("messages.1.content.0: ")
    assert chat.dropped(system="X") == [3]
    agreed_report(emulator)


def test_another_process_verifies_but_leaves_out_the_path_it_does_not_know(emulator):
    chat = started(emulator)
    with serving("serve") as other:
        resumed = Chat(other, **chat.request)
        assert resumed.ask().input_transformations == []
        assert resumed.refusal(system="X")["message"].endswith("created with.")
        change_first(resumed.request)
        assert resumed.refusal()["message"] == f"messages.1.content.0: {HEAD}"


@pytest.mark.parametrize(
    ("model", "old_account", "refused"),
    [(MODEL, False, True), (MODEL, True, False), ("claude-haiku-5-5", True, False)]
    + [(f"claude-{name}", True, True) for name in ("mythos-5-1", "fable-5-2", "opus-5-6", "future-9")],
)
def test_unset_follows_the_model_and_the_account(emulate, model, old_account, refused):
    chat = started(emulate(old_account=old_account), model=model)
    chat.request["system"] = "X"
    if refused:
        assert MISMATCH in chat.refusal()["message"]
    else:
        assert reasons(chat.ask()) == {("thinking_mismatch_allowed", "prefix_binding_mismatch")}
        assert chat.ask(betas=[]).input_transformations is None
    assert MISMATCH in chat.refusal(thinking=behavior("error"))["message"]
    assert chat.dropped() == [1, 3, 5]


def test_a_model_without_the_check_is_inconclusive(emulator):
    assert started(emulator, model="claude-opus-5").dropped(system="X") == []
    assert agreed_report(emulator)["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    "damage", [lambda s: "", lambda s: s[:-4], lambda s: s[:60] + s[60:].swapcase(), lambda s: s + "A"]
)
def test_a_bad_signature_gets_its_own_400(emulator, damage):
    chat = started(emulator)
    block = chat.messages[3]["content"][0]
    assert block["signature"].startswith("prefixkeepEmulator")
    block["signature"] = damage(block["signature"])
    message = chat.refusal(thinking=behavior("drop_block"))["message"]
    assert message == "messages.3.content.0: Invalid `signature` in `thinking` block"
    del block["signature"]
    assert chat.refusal()["message"] == "messages.3.content.0.thinking.signature: Field required"
    assert rules(agreed_report(emulator)) == ["bad-signature"]


BINDING = {"block_binding": {"prefix_mismatch_behavior": "error"}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"thinking": behavior("error"), "betas": []},
            "thinking.adaptive.block_binding: Extra inputs are not permitted",
        ),
        (
            {"model": "claude-haiku-5-5", "thinking": {"type": "disabled"} | BINDING},
            "block_binding: Extra inputs are not permitted",
        ),
        (
            {"model": "claude-sonnet-5-5", "thinking": {"type": "between_tools"} | BINDING},
            "block_binding: Extra inputs are not permitted",
        ),
        (
            {
                "thinking": {
                    "type": "adaptive",
                    "block_binding": {"prefix_mismatch_behavior": "error", "mismatch_behavior": "error"},
                }
            },
            "cannot set both",
        ),
        (
            {"thinking": {"type": "enabled", "budget_tokens": 1024}},
            '"thinking.type.enabled" is not supported for this model. Use',
        ),
        (
            {"thinking": {"type": "between_tools"}},
            '"thinking.type.between_tools" is not supported for this model.',
        ),
        (
            {"model": "claude-sonnet-5-5", "thinking": {"type": "disabled"}},
            "To turn thinking off on this model",
        ),
        (
            {"model": "claude-haiku-4-5", "thinking": {"type": "adaptive"}},
            "adaptive thinking is not supported on this model",
        ),
        (
            {
                "model": "claude-haiku-5-5",
                "thinking": {"type": "disabled"},
                "output_config": {"effort": "xhigh"},
            },
            "'xhigh' is not supported when thinking is disabled",
        ),
        (
            {"tool_choice": {"type": "any"}},
            'tool_choice: type "tool" and "any" are not supported for this model.',
        ),
        (
            {"messages": [user("Go."), {"role": "assistant", "content": "Well"}]},
            "does not support assistant message prefill",
        ),
        ({"messages": [user([text("")])]}, "messages: text content blocks must be non-empty"),
        ({"messages": [user([{"type": "tool_result", "tool_use_id": "x"}])]}, "unexpected `tool_use_id`"),
        ({"extra_body": {"temperature": 1}}, "temperature"),
        ({"extra_body": {"resumption": {}}}, "resumption: Extra inputs are not permitted"),
        ({"model": "gpt-5"}, "model: gpt-5"),
    ],
)
def test_refusals(emulator, changes, message):
    assert message in Chat(emulator, messages=[user("Go.")]).refusal(**changes)["message"]


@pytest.mark.parametrize(
    ("producer", "reader", "readable"),
    [
        ("opus-5-5", "fable-5-1", True),
        ("fable-5-1", "opus-5-5", False),
        ("fable-5-1", "mythos-5-1", True),
        ("fable-5-1", "fable-5-2", True),
        ("fable-5-2", "fable-5-1", False),
        ("haiku-5-5", "sonnet-5-5", True),
        ("haiku-5-5", "fable-5-1", False),
        ("opus-5", "sonnet-5-5", False),
        ("sonnet-5", "haiku-5-5", True),
        ("fable-5-1", "opus-5", False),
        ("fable-5-1", "future-9", False),
    ],
)
def test_who_reads_whom_and_switching_back_loses_nothing(emulator, producer, reader, readable):
    chat = started(emulator, model=f"claude-{producer}", thinking=behavior("error"))
    reply = chat.turn(model=f"claude-{reader}")
    assert reasons(reply) == (set() if readable else {("thinking_dropped", "model_binding_mismatch")})
    back = chat.turn("Back.")
    assert not {entry.path for entry in back.input_transformations} & {
        f"messages.{i}.content.0" for i in (1, 3, 5)
    }
    assert rules(emulator.report()) == []


def test_a_downgrade_hides_an_edit_and_an_unpublished_pair_is_unverifiable(emulator):
    chat = started(emulator, thinking=behavior("error"))
    assert reasons(chat.ask(model="claude-opus-5-5", system="X")) == {
        ("thinking_dropped", "model_binding_mismatch")
    }
    chat.ask(model="claude-opus-5-6")
    report = agreed_report(emulator)
    assert (rules(report, "note"), report["totals"]["blocks_unverifiable"]) == (["model-switch"], 3)


def test_each_key_is_an_account_unless_linked(emulate):
    emulator = emulate(linked_keys=[("test-key", "sibling")])
    bound, free = started(emulator, model="claude-sonnet-5-5"), started(emulator)
    bound.client = sdk(emulator, api_key="sibling")
    assert reasons(bound.ask()) == set()
    bound.client = free.client = sdk(emulator, api_key="stranger")
    assert reasons(free.ask()) == set()
    assert reasons(bound.ask(system="X", model=MODEL)) == {
        ("thinking_dropped", "organization_binding_mismatch")
    }
    assert rules(emulator.report(), "warning") == ["account-switch"]


def test_an_observer_does_not_let_a_changed_key_hide_an_edit(emulator):
    chat = started(emulator, model="claude-sonnet-5-5")
    chat.client = sdk(emulator, api_key="other")
    chat.ask(system="X")
    report = audit(emulator.record)
    assert (rules(report), rules(report, "warning")) == (["system-changed"], ["account-switch"])
    assert "other" not in emulator.record.read_text().replace("another", "")


def test_thinking_costs_tokens_unless_dropped_and_counting_runs_the_check(emulator):
    chat = started(emulator)

    def count(**changes):
        request = {name: value for name, value in chat.request.items() if name != "max_tokens"}
        return chat.client.beta.messages.count_tokens(**request | changes).input_tokens

    same_length = {"system": "You are a travel ASSISTANT."}
    whole, dropped = count(), count(thinking=behavior("drop_block"), **same_length)
    assert whole == chat.ask().usage.input_tokens
    with pytest.raises(anthropic.BadRequestError, match=MISMATCH):
        count(**same_length)
    strip_thinking(*chat.messages)
    assert dropped == count() < whole


def test_a_stream_has_the_documented_order(emulator):
    chat = started(emulator)
    events = [event.to_dict() for event in chat.ask(stream=True, system="X", thinking=behavior("drop_block"))]
    assert len(events[0]["message"]["input_transformations"]) == 3
    assert events[1]["content_block"] == {"type": "thinking", "thinking": "", "signature": ""}
    assert [event["delta"]["type"] for event in events[2:4]] == ["thinking_delta", "signature_delta"]
    assert [event["type"] for event in events[-3:]] == ["content_block_stop", "message_delta", "message_stop"]
    assert "input_transformations" not in events[-2]
    assert MISMATCH in chat.refusal(stream=True, system="X")["message"]


def test_models_and_bare_routes(emulator):
    client = sdk(emulator)
    ids = [model.id for model in client.models.list(limit=7)]
    assert MODEL in ids
    assert len(ids) == len(set(ids)) > 14
    assert client.models.retrieve(MODEL).id == MODEL
    body = {"model": MODEL, "max_tokens": 9, "messages": [user("Go.")]}
    response = post(emulator.url, body, ["unknown-beta"], path="/messages")
    assert response.json()["content"][0]["thinking"] == ""
    assert "anthropic-thinking-prefix-mismatch" not in response.headers
    assert (
        "does not support POST /v1/agents"
        in post(emulator.url, {}, path="/v1/agents").json()["error"]["message"]
    )


def test_threads(emulator):
    client = sdk(emulator)
    common = {"model": MODEL, "max_tokens": 99, "betas": [THREADS]}

    def go_on(previous, client=client, **changes):
        thread = {"type": "continue", "previous_message_id": previous}
        return client.beta.messages.create(
            **common | {"messages": [user("More.")], "thread": thread} | changes
        )

    def code(previous, **changes):
        with pytest.raises(anthropic.APIStatusError) as caught:
            go_on(previous, **changes)
        return caught.value.status_code, caught.value.body["error"].get("details", {}).get("error_code")

    first = client.beta.messages.create(
        **common, system="S", messages=[user("Go.")], thread={"type": "create"}
    )
    assert code(first.id, system="S") == (400, None)
    assert code(first.id, model="claude-opus-5-5") == (400, "thread_fingerprint_mismatch")
    assert code(first.id, client=sdk(emulator, api_key="other")) == (404, "thread_not_found")
    second = go_on(first.id)
    assert code(first.id) == (400, "thread_already_continued")
    assert code("msg_unknown") == (404, "thread_not_found")
    assert code("", thread={"type": "create"}, compaction={"type": "summarize"}) == (
        400,
        "thread_unsupported_request",
    )
    go_on(second.id)
    assert emulator.report().totals.blocks_checked == audit(emulator.record)["totals"]["blocks_checked"] > 0


def test_a_seed_repeats_a_run_and_nothing_repeats_within_one(emulate):
    runs = [started(emulate(seed=seed)).messages for seed in (5, 5, None, None)]
    assert runs[0] == runs[1]
    assert runs[2] != runs[3]
    chat = Chat(emulate(), messages=[user("Go.")])
    replies = [chat.ask() for _ in range(20)]
    assert len({value for r in replies for value in (r.id, r.content[0].signature, r.content[2].id)}) == 60


def test_scripted_replies_and_faults(emulate, tmp_path):
    script = tmp_path / "script.yaml"
    script.write_text(
        "replies:\n- when: later\n  text: no\n- status: 429\n- status: 529\n"
        "- {tool: trains, input: {city: Bern}}\n- cut_after: 3\n- {cut_after: 3, status: 529}\n- "
        "cut_after: 0\n"
    )
    emulator = emulate(script=script)
    chat = Chat(emulator, sdk(emulator, max_retries=2), messages=[user("Go.")])
    call = chat.ask().content[-1]
    assert (call.name, call.input) == ("trains", {"city": "Bern"})
    with pytest.raises((anthropic.APIConnectionError, httpx2.RemoteProtocolError)):
        list(chat.ask(stream=True))
    with pytest.raises(anthropic.APIStatusError, match="overloaded_error"):
        list(chat.ask(stream=True))
    with pytest.raises(anthropic.APIConnectionError):
        Chat(emulator, **chat.request).ask()
    assert chat.turn("And later?").content[-1].text == "no"
    assert [json.loads(line)["status"] for line in emulator.record.read_text().splitlines()][:3] == [
        429,
        529,
        200,
    ]


def test_a_python_script_sees_the_request(emulate):
    emulator = emulate(script=lambda request: Step(text=request["messages"][-1]["content"].upper()))
    assert Chat(emulator, tools=[tool("a")]).turn("echo").content[-1].text == "ECHO"
    assert "script failed" in Chat(emulator, messages=[user([text("x")])]).refusal()["message"]


def test_signatures_of_format_1_still_verify(emulator):
    request = json.loads((ROOT / "tests/formats/signatures-1.json").read_text())
    assert post(emulator.url, request, [CONTROLS, "compact-2026-09-04"]).json()["input_transformations"] == []
    assert emulator.report().totals.blocks_checked == 2


def test_a_conversation_that_ends_in_a_refusal_is_no_pass(emulator):
    chat = started(emulator)
    misplaced = [*chat.messages, {"role": "system", "content": "Be brief."}, user("Again.")]
    assert "must precede" in chat.refusal(messages=misplaced)["message"]
    assert emulator.report().verdict == "inconclusive"
    chat.turn()
    assert emulator.report().verdict == "pass"
    assert "top-level 'system'" in chat.refusal(messages=[misplaced[-2], *chat.messages[5:7]])["message"]
    assert (rules(emulator.report()), emulator.report().verdict) == ([], "inconclusive")


def test_a_running_call_takes_a_later_result(emulator):
    chat = Chat(emulator, messages=[user("Go.")])
    chat.step()
    chat.answer_calls()
    result = chat.messages[-1]["content"][0]
    result["status"] = "running"
    chat.turn()
    assert chat.turn(user([result | {"status": "completed"}])).input_transformations == []


def test_an_offer_to_upgrade_to_http_2_is_passed_over(emulator):
    headers = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": ""}
    body = {"model": MODEL, "max_tokens": 0, "messages": [user("Go.")]}
    assert (
        HTTP.request("POST", f"{emulator.url}/v1/messages", json=body, headers=headers).json()["content"]
        == []
    )
