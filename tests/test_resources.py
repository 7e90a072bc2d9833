"""Files, URLs, batches and server-side fallback."""

import anthropic
import pytest
from helpers import CONTROLS, MISMATCH, MODEL, Chat, agreed_report, audit, behavior, rules, sdk, text, user
from servers import serve

FALLBACK = "server-side-fallback-2026-07-01"


@pytest.fixture
def site(cleanup):
    """Starts web servers whose `.body` a test can change."""

    def handle(request, _):
        server = request.server
        server.hits += 1
        request.answer(302 if server.redirect else 200, server.body, [("location", server.redirect)])

    def start():
        server = serve(cleanup, handle)
        server.body, server.hits, server.redirect, server.host = (
            b"one",
            0,
            "",
            f"127.0.0.1:{server.server_port}",
        )
        return server

    return start


def showing(emulator, **source):
    chat = Chat(emulator, tools=[])
    chat.turn(user([text("Look."), {"type": "image", "source": source}]))
    chat.messages.append(user("More."))
    return chat


def test_a_named_hosts_url_counts_by_its_bytes(emulate, site):
    server = site()
    emulator = emulate(fetch_from=["127.0.0.1"])
    source = {"type": "url", "url": f"http://{server.host}/a.png?token=1"}
    chat = showing(emulator, **source)
    chat.messages[0]["content"][1]["source"]["url"] += "2"
    assert chat.dropped() == []
    assert emulator.report().verdict == "pass"
    server.body = b"two"
    assert chat.refusal()["message"].endswith("first at `messages.0.content.1`.")
    assert rules(emulator.report()) == ["media-changed"]
    assert "file_id" in emulator.report().findings[0].fix


def test_any_other_url_is_not_fetched_and_raises_no_alarm(emulator, site):
    server = site()
    chat = showing(emulator, type="url", url=f"http://{server.host}/a.png?token=1")
    chat.messages[0]["content"][1]["source"]["url"] += "2"
    assert chat.dropped() == []
    report = agreed_report(emulator)
    assert (report["verdict"], report["totals"]["blocks_unverifiable"], server.hits) == ("inconclusive", 1, 0)
    assert chat.dropped(system="X") == [1]


def test_fetching_follows_no_redirect_elsewhere_and_has_a_size_limit(emulate, site):
    named, other = site(), site()
    image = {"type": "image", "source": {"type": "url", "url": f"http://{named.host}/"}}
    chat = Chat(emulate(fetch_from=[named.host]), messages=[user([image])])
    named.redirect = f"http://{other.host}/"
    assert "redirects to a host that was not named" in chat.refusal()["message"]
    assert other.hits == 0
    named.redirect, named.body = "", bytes(33 * 2**20)
    assert "more than 32 MB" in chat.refusal()["message"]


def test_files(emulator):
    files = sdk(emulator).beta.files
    first, second = (files.upload(file=("a.png", data, "image/png")) for data in (b"one", b"two"))
    assert (first.filename, first.mime_type, first.size_bytes) == ("a.png", "image/png", 3)
    assert {file.id for file in files.list(limit=1)} == {first.id, second.id}
    assert files.download(first.id).read() == b"one"
    chat = showing(emulator, type="file", file_id=first.id)
    assert chat.dropped() == []
    assert agreed_report(emulator)["verdict"] == "pass"
    chat.messages[0]["content"][1]["source"]["file_id"] = second.id
    assert chat.dropped() == [1]
    files.delete(second.id)
    assert chat.refusal()["status"] == 404
    with pytest.raises(anthropic.NotFoundError):
        sdk(emulator, api_key="other").beta.files.retrieve_metadata(first.id)


def test_batches(emulator):
    chat = Chat(emulator)
    chat.turn("Go.")
    params = {name: value for name, value in chat.request.items() if name != "betas"}
    params["messages"].append(user("More."))
    items = {"kept": {}, "unset": {"system": "X"}, "error": {"system": "X", "thinking": behavior("error")}}
    requests = [{"custom_id": name, "params": params | changes} for name, changes in items.items()]
    batches = chat.client.beta.messages.batches
    batch = batches.create(requests=requests, betas=[CONTROLS])
    assert (batch.processing_status, batch.request_counts.processing) == ("in_progress", 3)
    assert batches.retrieve(batch.id).request_counts.errored == 1
    results = {line.custom_id: line.result for line in batches.results(batch.id)}
    assert results["kept"].message.input_transformations == []
    assert {entry.type for entry in results["unset"].message.input_transformations} == {"thinking_dropped"}
    assert MISMATCH in results["error"].error.error.message
    assert agreed_report(emulator)["findings"][0]["requests"] == [5, 6]

    second = batches.create(requests=requests[:1])
    assert batches.cancel(second.id).processing_status == "canceling"
    assert [line.result.type for line in batches.results(second.id)] == ["canceled"]
    assert {each.id for each in batches.list(limit=1)} == {batch.id, second.id}


@pytest.fixture
def falling(emulator):
    chat = Chat(emulator, betas=[CONTROLS, FALLBACK], fallbacks=[{"model": "claude-opus-5-5"}])
    chat.turn("Go.")
    chat.messages.append(user("More."))
    return chat


def test_a_mid_stream_fallback_reports_for_the_serving_model_at_the_end(emulator, falling):
    emulator.script.add({"fallback": "mid_stream"})
    events = list(falling.ask(stream=True))
    assert (events[0].message.model, events[0].message.input_transformations) == (MODEL, [])
    assert [entry.reason for entry in events[-2].input_transformations] == ["model_binding_mismatch"] * 3
    assert events[-2].usage.iterations[-1].type == "fallback_message"


@pytest.mark.parametrize("kind", ["mid_stream", "before_output", "sticky"])
def test_echoing_a_fallback_turn_by_the_rule_is_no_edit(emulator, falling, kind):
    emulator.script.add({"fallback": kind})
    assert falling.step().model == "claude-opus-5-5"
    content = falling.messages[-1]["content"]
    kinds = [block["type"] for block in content]
    assert ("fallback" in kinds) == (kind != "sticky")
    if kind == "mid_stream":
        assert kinds[:4] == ["thinking", "text", "tool_use", "fallback"]
        del content[2], content[0]
    falling.answer_calls()
    assert falling.turn(thinking=behavior("error")).input_transformations == []
    report = agreed_report(emulator)
    assert (rules(report), rules(report, "warning")) == ([], [])


def test_echoing_a_fallback_turn_verbatim_is_named(emulator, falling):
    emulator.script.add({"fallback": "mid_stream"})
    falling.step()
    falling.answer_calls()
    assert MISMATCH in falling.refusal()["message"]
    finding, drop = agreed_report(emulator)["findings"]
    assert (finding["rule"], drop["rule"]) == ("assistant-turn-changed", "model-switch")
    assert "before the last `fallback` block" in finding["fix"]


def test_without_fallbacks_the_model_just_refuses(emulator):
    emulator.script.add({"fallback": "before_output"})
    chat = Chat(emulator, messages=[user("Go.")])
    assert chat.ask().stop_reason == "refusal"
    assert "server-side-fallback" in chat.refusal(fallbacks="default")["message"]
    assert audit(emulator.record)["verdict"] == "inconclusive"


def test_a_fallback_is_validated_and_its_overrides_apply(emulator, falling):
    for fallback in (
        {"model": "gpt-4"},
        {"model": MODEL, "unknown": 1},
        {"model": MODEL, "thinking": {"type": "disabled"}},
    ):
        assert falling.refusal(fallbacks=[fallback])["status"] in (400, 404)
    emulator.script.add({"fallback": "sticky"})
    reply = falling.ask(fallbacks=[{"model": "claude-opus-4-8", "thinking": {"type": "adaptive"}}])
    assert (reply.model, reply.content[0].type) == ("claude-opus-4-8", "thinking")
