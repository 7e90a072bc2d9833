"""Traffic of several apps behind one gateway."""

import pytest
from helpers import MODEL, Chat, audit, cli, eventually, lines, sdk, serving, write_lines


def edit_once(chat):
    chat.turn("Go.")
    chat.turn("More.", system="Another prompt.")


@pytest.fixture
def records(emulate):
    """Three conversations of six requests each, with the same edit."""
    emulator = emulate(old_account=True)
    for _ in range(3):
        edit_once(Chat(emulator, betas=[], metadata={"user_id": "end-user-7"}))
    return lines(emulator.record)


def apps_of(report):
    errors = [each for each in report["findings"] if each["severity"] == "error"]
    return sorted((each["app"] or "", each["conversations"]) for each in errors)


def test_without_a_name_there_is_no_app_and_no_end_user(records, tmp_path):
    capture = write_lines(tmp_path / "a.jsonl", records)
    assert apps_of(audit(capture)) == [("", 3)]
    assert "end-user-7" not in cli("audit", capture, "--format", "json").stdout


@pytest.mark.parametrize("step", [1, -1])
def test_a_field_names_the_app_and_each_app_gets_its_own_finding(records, tmp_path, step):
    named = [each | {"tags": {"team": "shop" if at < 12 else "mail"}} for at, each in enumerate(records)]
    capture = write_lines(tmp_path / "a.jsonl", named[::step])
    report = audit(capture, "--app-field", "tags.team")
    assert apps_of(report) == [("mail", 1), ("shop", 2)]
    assert "a.jsonl, app mail, request" in cli("audit", capture, "--app-field", "tags.team").stdout


def test_a_field_that_no_record_has_is_an_error(records, tmp_path):
    report = audit(write_lines(tmp_path / "a.jsonl", records), "--app-field", "tags.team")
    assert [each["source"] for each in report["problems"]] == ["--app-field"]


def test_a_credential_cannot_name_an_app():
    assert "credential" in cli("audit", "-", "--app-field", "headers.x-api-key").stderr
    refused = cli("proxy", "--upstream", "http://127.0.0.1:1", "--app-header", "Authorization")
    assert "credential" in refused.stderr


def test_litellm_names_the_team_or_else_the_key(records, tmp_path):
    aliases = [{"user_api_key_team_alias": "shop", "user_api_key_alias": "k"}, {"user_api_key_alias": "mail"}]
    logged = [
        {
            "call_type": "anthropic_messages",
            "model": MODEL,
            "messages": [
                {"role": "system", "content": each["request"]["system"]},
                *each["request"]["messages"],
            ],
            "model_parameters": {"max_tokens": 1024, "tools": each["request"]["tools"]},
            "response": each["response"],
            "metadata": aliases[at >= 12],
        }
        for at, each in enumerate(records)
    ]
    assert apps_of(audit(write_lines(tmp_path / "a.jsonl", logged))) == [("mail", 1), ("shop", 2)]


def test_the_proxy_takes_the_app_from_a_header_into_its_log_and_capture(emulate, tmp_path):
    capture, log = tmp_path / "a.jsonl", tmp_path / "log"
    options = ("--upstream", emulate(old_account=True).url, "--app-header", "X-App", "--record", capture)
    with serving("proxy", *options, log=log) as proxy:
        for app in ("shop", "mail"):
            edit_once(Chat(proxy, sdk(proxy, default_headers={"x-app": app}), betas=[]))
        eventually(lambda: len(lines(capture)) == 12)
    assert all(app in log.read_text() for app in ("shop", "mail"))
    assert apps_of(audit(capture)) == [("mail", 1), ("shop", 1)]
