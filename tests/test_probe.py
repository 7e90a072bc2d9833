"""`probe`, against the emulator only."""

import json

import pytest
from helpers import Chat, behavior, cli, lines, post, text, user
from servers import serve

from prefixkeep import Step


def probe(server, *options, **more):
    return cli(
        "probe", *options, env={"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": "SECRET-KEY"}, **more
    )


def outcomes(result):
    return {check["name"].split(" (")[0]: check["outcome"] for check in json.loads(result.stdout)["checks"]}


def test_it_shows_its_plan_and_asks_first(emulator):
    for answer in ("n\n", ""):
        result = probe(emulator, input=answer)
        assert (result.exit_code, f"This will send to {emulator.url}" in result.stderr) == (2, True)
    assert lines(emulator.record) == []
    assert probe(emulator, input="y\n").exit_code == 0
    assert "name the endpoint" in cli("probe", "--yes").stderr


def test_the_three_cases(cleanup, emulate):
    new, old = emulate(), emulate(old_account=True)

    def dropping(request, data):
        response = post(
            new.url,
            json.loads(data) | {"thinking": behavior("drop_block")},
            [request.headers["anthropic-beta"]],
        )
        request.answer(response.status, response.data)

    for server, case in ((new, "400: "), (old, "let through: "), (serve(cleanup, dropping), "dropped: ")):
        assert case in probe(server, "--yes").stdout


@pytest.mark.parametrize(("thoughtless", "exit_code"), [(2, 0), (3, 3)])
def test_it_tries_again_when_the_model_did_not_think(emulate, thoughtless, exit_code):
    result = probe(emulate(script=[{"content": [text("42")]}] * thoughtless), "--yes")
    assert (result.exit_code, "shows nothing" in result.stdout) == (exit_code, exit_code == 3)


def test_a_model_without_the_check_shows_nothing(emulator):
    for options in ((), ("--rules",)):
        assert probe(emulator, "--yes", "--model", "claude-opus-5", *options).exit_code == 3


@pytest.mark.parametrize("model", ["claude-opus-5-5", "claude-sonnet-5-5"])
def test_every_rule_agrees_with_the_emulator_mostly_by_counting(emulator, model):
    result = probe(emulator, "--yes", "--rules", "--model", model, "--format", "json")
    assert outcomes(result)["effort-thinking-off"] == ("pass" if "sonnet" in model else "skipped")
    assert (result.exit_code, set(outcomes(result).values())) == (0, {"pass", "skipped"})
    answered = [record for record in lines(emulator.record) if "content" in record["response"]]
    assert f"{len(answered)} requests" in result.stderr


def test_an_endpoint_that_disagrees_is_reported_without_secrets(emulate):
    emulator = emulate(strict=True)
    result = probe(emulator, "--yes", "--rules", "--format", "json")
    differing = {name for name, outcome in outcomes(result).items() if outcome == "fail"}
    assert differing == {
        *("thinking-text", "direct-caller", "same-role", "clear-at-never", "fallback-marker"),
        *("effort-level", "effort-behind-text", "effort-on-text"),
        *("clearing-beta", "per-turn-control", "untyped-thinking"),
    }
    assert result.exit_code == 1
    assert not any(secret in result.stdout for secret in ("SECRET-KEY", "prefixkeepEmulator", emulator.url))


def test_replay_asks_for_the_endpoints_verdict(emulate):
    recorded = emulate(old_account=True)
    chat = Chat(recorded)
    chat.turn("Go.")
    chat.messages.append(user("More."))
    chat.ask(system="X")
    del chat.messages[1]["content"][2]["caller"]
    chat.ask()
    agreeing = probe(emulate(), "--yes", "--replay", recorded.record)
    assert agreeing.exit_code == 0
    assert "request 4  refused at messages.1.content.0, as prefixkeep says" in agreeing.stdout
    strict = probe(emulate(strict=True), "--yes", "--replay", recorded.record, "--format", "json")
    assert outcomes(strict) == {
        "request 2": "pass",
        "request 3": "pass",
        "request 4": "pass",
        "request 5": "fail",
    }


def test_a_refused_key_is_not_printed(cleanup):
    server = serve(
        cleanup, lambda request, _: request.answer(401, b'{"error": {"message": "bad key SECRET-KEY"}}')
    )
    result = probe(server, "--yes")
    assert (result.exit_code, "401: bad key [key]" in result.stderr) == (2, True)


@pytest.mark.parametrize("status", [200, 404])
def test_an_answer_that_is_no_verdict_is_no_pass(cleanup, emulator, status):
    Chat(emulator).turn("Go.")
    server = serve(cleanup, lambda request, _: request.answer(status, b"<html>Sign in</html>"))
    assert probe(server, "--yes", "--replay", emulator.record).exit_code == 3


@pytest.mark.parametrize(
    ("reads", "expected"),
    [
        (lambda words: words[-1:], ["pass", "pass", "pass"]),
        (lambda words: words, ["pass", "pass", "fail"]),
        (lambda words: [], ["fail", "fail", "unknown"]),
    ],
    ids=["the current part", "cleared parts too", "no part"],
)
def test_it_asks_whether_the_model_reads_a_moved_part(emulate, reads, expected):
    def model(request):
        parts = [each["content"][0]["text"] for each in request["messages"] if each["role"] == "system"]
        assert "word of the day" not in json.dumps(request.get("system"))
        return Step(text=" ".join(["I read:", *reads(parts)]))

    found = outcomes(probe(emulate(script=model), "--repair", "--yes", "--format", "json"))
    assert [found[name] for name in ("after a user turn", "after a tool result", "once cleared")] == expected
