"""What findings cost, the findings about the cache, and what the repair saves."""

import json
import random

import pytest
from helpers import (
    MODEL,
    Chat,
    audit,
    cli,
    eventually,
    lines,
    rules,
    sdk,
    serving,
    strip_thinking,
    text,
    tool,
    user,
    write_lines,
)
from test_cache import HOUR, LONG, MARKER, cached, marked
from test_proxy import metric, own

from prefixkeep import Repair

TOOLS = [tool(name) for name in ("weather", "trains", "boats")]


def by_hand(change=lambda request, step: None, *, steps=4, model="claude-opus-4-8", gap=10, name="a"):
    """A tool loop with made-up usage: 10,000 tokens and 1,000 more a step, read unless `change` says so."""
    messages, records = [user(f"Go, {name}.")], []
    for step in range(steps):
        request = {"model": model, "max_tokens": 9, "system": LONG, "tools": TOOLS, "cache_control": MARKER}
        request["messages"] = list(messages)
        total, read = 10_000 + 1000 * step, change(request, step)
        read = 0 if not step else total - 1000 if read is None else read
        written = total - read if request.get("cache_control") else 0
        usage = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
        call = {"type": "tool_use", "id": f"toolu_{name}_0000{step:04}", "name": "weather", "input": {}}
        response = {"type": "message", "id": "msg_01", "content": [call], "stop_reason": "tool_use"}
        response["usage"] = usage | {"input_tokens": total - read - written}
        time = "2026-12-31T09:{:02}:{:02}Z".format(*divmod(gap * step, 60))
        records.append({"request": request, "response": response, "status": 200, "time": time})
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": "Sunny."}
        messages += [{"role": "assistant", "content": [call]}, user([result])]
    return records


def rotate(request, step):
    request["tools"] = TOOLS[step % 3 :] + TOOLS[: step % 3]
    return 0


def clock(request, step):
    request["system"] = f"{LONG}\nStep {step}."
    return 0


def no_marker(request, step):
    del request["cache_control"]
    return 0


@pytest.fixture
def audited(tmp_path):
    return lambda records, *options: audit(write_lines(tmp_path / "a.jsonl", records), *options)


def costs(report):
    return [(each["rule"], each["path"], *each["cost"].values()) for each in report["findings"]]


def test_a_steady_client_wastes_nothing(audited, tmp_path):
    report = audited(by_hand())
    assert report["findings"] == []
    assert report["cache"] == {
        "read_tokens": 33_000,
        "written_tokens": 13_000,
        "uncached_tokens": 0,
        "wasted_usd": 0,
        "measured": True,
        "requests_without_usage": 0,
    }
    last = cli("audit", tmp_path / "a.jsonl").stdout.splitlines()[-1]
    assert last == "cache: 71% of the input was read from the cache, and the findings cost $0.00"


@pytest.mark.parametrize(("change", "path"), [(rotate, "tools"), (clock, "system")])
def test_a_change_on_every_request_is_one_finding_with_the_price_of_writing_again(audited, change, path):
    report = audited(by_hand(change))
    usd = pytest.approx(33_000 * (6.25 - 0.5) / 1e6)
    assert costs(report) == [("cache-broken", path, 33_000, usd, False)]
    assert report["findings"][0]["requests"] == [2, 3, 4]
    assert report["cache"]["wasted_usd"] == usd


def test_an_hour_and_a_long_prompt_have_their_own_prices(audited):
    records = by_hand(rotate, steps=2, model="claude-haiku-5-5", gap=600)
    for record in records:
        record["request"]["cache_control"] = HOUR
        record["response"]["usage"] |= {
            "cache_creation_input_tokens": 200_000,
            "cache_creation": {"ephemeral_1h_input_tokens": 200_000},
        }
    assert audited(records)["cache"]["wasted_usd"] == pytest.approx(0.2 * (1 - 0.05))


def test_an_entry_that_expired_and_a_miss_without_a_reason_are_nobodys(audited):
    assert audited(by_hand(rotate, gap=301))["findings"] == []
    assert audited(by_hand(lambda request, step: 0))["findings"] == []


def test_real_usage_overrules_the_model(audited):
    assert audited(by_hand(lambda request, step: rotate(request, step) or None))["findings"] == []


def test_a_long_conversation_without_a_marker(audited):
    usd = pytest.approx(23_000 * (5 - 0.5) / 1e6)
    assert costs(audited(by_hand(no_marker))) == [("cache-unused", "messages", 23_000, usd, False)]
    assert audited(by_hand(no_marker, steps=2))["findings"] == []


def test_a_marker_beyond_the_lookback(audited):
    def add_blocks(request, step):
        request["messages"] += [user([text("More.")] * 20)] * step
        return 0

    [finding] = audited(by_hand(add_blocks, steps=2))["findings"]
    assert (finding["rule"], finding["path"]) == ("cache-unused", "messages.0.content.0")
    assert (finding["cost"]["tokens"], "keep a marker where" in finding["fix"]) == (10_000, True)


@pytest.mark.parametrize(
    "usage",
    [
        None,
        "much",
        {"input_tokens": 5},
        {"input_tokens": -1, "cache_read_input_tokens": 9, "cache_creation_input_tokens": 0},
        {"input_tokens": "5", "cache_read_input_tokens": True, "cache_creation_input_tokens": 1.5},
        {"input_tokens": 10**18, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 0},
    ],
)
def test_without_sound_usage_tokens_are_estimates_and_dollars_are_unknown(audited, usage):
    records = by_hand(rotate)
    for record in records:
        record["response"]["usage"] = usage
    report = audited(records)
    assert costs(report) == [("cache-broken", "tools", pytest.approx(3 * len(LONG) / 4, rel=0.1), None, True)]
    assert [report["cache"][name] for name in ("read_tokens", "wasted_usd", "measured")] == [
        None,
        None,
        False,
    ]


def test_without_times_or_prices_the_dollars_are_unknown(audited, tmp_path):
    untimed = [record | {"time": None} for record in by_hand(rotate)]
    unknown = by_hand(rotate, model="claude-novel-9")
    for records in (untimed, unknown):
        report = audited(records)
        assert costs(report) == [("cache-broken", "tools", 33_000, None, False)]
        assert report["cache"]["wasted_usd"] is None
    models, prices = tmp_path / "models.toml", "prices = {input = 2, write_5m = 3, write_1h = 4, read = 1}"
    models.write_text('[models.claude-novel-9]\nlike = "claude-opus-4-8"')
    assert audited(unknown, "--models", models)["cache"]["wasted_usd"] is None
    models.write_text(f"{models.read_text()}\n{prices}\n[models.claude-opus-4-8]\n{prices}")
    for records in (unknown, by_hand(rotate)):
        assert audited(records, "--models", models)["cache"]["wasted_usd"] == pytest.approx(0.066)


def test_litellms_usage_is_read(audited):
    def logged(record):
        request, usage = record["request"], record["response"]["usage"]
        return {
            "call_type": "anthropic_messages",
            "model": request["model"],
            "messages": [{"role": "system", "content": request["system"]}, *request["messages"]],
            "model_parameters": {"max_tokens": 9},
            "response": {"choices": [{"message": {}}], "usage": usage | {"prompt_tokens": 14_000}},
        }

    cache = audited(map(logged, by_hand(steps=2)))["cache"]
    assert [cache[f"{name}_tokens"] for name in ("read", "written", "uncached")] == [10_000, 11_000, 7000]


def test_usage_of_several_passes_gives_no_dollars(audited):
    records = by_hand(rotate)
    for record in records:
        record["response"]["usage"]["server_tool_use"] = {"web_search_requests": 1}
    report = audited(records)
    assert (report["cache"]["written_tokens"], report["cache"]["wasted_usd"]) == (46_000, None)


def test_every_format_fails_on_it_and_no_content_hides_the_text(tmp_path):
    path = write_lines(tmp_path / "a.jsonl", by_hand(clock))
    for name in ("text", "json", "junit", "sarif", "html"):
        shown, bare = (
            cli("audit", path, "--check-cache", "--format", name, *more) for more in ([], ["--no-content"])
        )
        assert (shown.exit_code, "Step " in shown.stdout, "Step " in bare.stdout) == (1, True, False)
        assert name != "junit" or "<failure" in shown.stdout


def test_only_check_cache_fails_on_it_and_passes_traffic_without_thinking(audited):
    traffic = (by_hand(), by_hand(rotate), by_hand(no_marker), by_hand() + by_hand(name="b")[2:])
    assert [audited(each)["exit_code"] for each in traffic] == [3, 3, 3, 3]
    assert [audited(each, "--check-cache")["exit_code"] for each in traffic] == [0, 1, 1, 3]
    assert audited(traffic[1], "--check-cache", "--ignore", "cache-broken")["exit_code"] == 0


def test_two_users_with_one_opening_and_prompts_of_their_own_break_nothing(audited):
    def own_prompt(prompt, read):
        return lambda request, step: request.update(system=prompt + LONG) or read

    one, other = by_hand(own_prompt("Ann. ", 0), steps=2), by_hand(own_prompt("Bob. ", 0), steps=2)
    records = json.loads(json.dumps([one[0], other[0], one[1], other[1]]).replace("toolu_a_00000000", "t1"))
    assert audited(records)["findings"] == []


def test_the_dearest_comes_first_and_each_app_has_its_row(audited):
    apps = {"cheap": by_hand(rotate, steps=2), "steady": by_hand(name="b"), "dear": by_hand(clock, name="c")}
    records = [record | {"app": app} for app, each in apps.items() for record in each]
    report = audited(records + by_hand(name="d"))
    assert [finding["app"] for finding in report["findings"]] == ["dear", "cheap"]
    assert [tuple(row.values()) for row in report["apps"]] == [
        ("dear", 4, 0, pytest.approx(0.18975)),
        ("cheap", 2, 0, pytest.approx(0.0575)),
        (None, 4, 0, 0),
        ("steady", 4, 0, 0),
    ]


def converse(server, change=lambda step: {}, client=None, turns=3, **fields):
    """Holds a conversation with the emulator, and returns each request's usage."""
    chat = Chat(server, client, **{"system": LONG, "tools": TOOLS, "cache_control": MARKER} | fields)
    usages = []
    for step in range(3 * turns):
        chat.answer_calls() if step % 3 else chat.messages.append(user(f"Turn {step}."))
        usages.append(chat.step(**change(step)).usage)
    return usages


def rotating(step):
    return {"tools": TOOLS[step % 3 :] + TOOLS[: step % 3]}


def ticking(step):
    return {"system": f"{LONG}\nThe time is 09:{step:02}."}


def test_under_the_emulator_a_steady_client_wastes_nothing_and_rotating_tools_are_one_note(emulate):
    steady, rotated = emulate(), emulate()
    converse(steady), converse(rotated, rotating)
    report = audit(steady.record)
    assert (report["findings"], report["cache"]["wasted_usd"], report["cache"]["measured"]) == ([], 0, False)
    report = audit(rotated.record)
    [finding] = report["findings"]
    assert (report["exit_code"], finding["rule"], finding["cost"]["estimated"]) == (0, "cache-broken", True)
    assert (finding["before"], finding["after"]) == ("weather, trains, boats", "trains, boats, weather")
    assert rotated.report().findings[0].cost.usd == finding["cost"]["usd"] > 0
    assert cli("audit", rotated.record).stdout.endswith(" (estimated)\n")


def test_an_edit_gets_the_cost_and_is_no_second_finding(emulate):
    emulator = emulate(keep_going=True)
    tokens = sum(map(cached, converse(emulator, ticking)[:-1]))
    usd = pytest.approx(tokens * (12.5 - 0.25) / 1e6)
    assert costs(audit(emulator.record)) == [("system-changed", "system", tokens, usd, True)]


def test_an_edit_that_is_sent_again_without_thinking_keeps_its_cost(emulator):
    chat = Chat(emulator, system=LONG, cache_control=MARKER)
    before = cached(chat.turn("Go.").usage)
    chat.messages.append(user("More. " * 500))
    chat.refusal(system=f"New. {LONG}")
    strip_thinking(*chat.messages)
    chat.step(system=f"New. {LONG}")
    found = {each["rule"]: each["cost"]["tokens"] for each in audit(emulator.record)["findings"]}
    assert found == {"system-changed": before, "error-hidden": 0}


def test_a_message_that_goes_is_not_taken_for_the_thinking_behind_it(emulator):
    chat = Chat(emulator, model="claude-opus-4-8", thinking={"type": "adaptive"}, tools=[])
    for step in range(3):
        chat.messages.append(user(LONG))
        state = user([text(f"State {step}.") | {"cache_control": MARKER}])
        reply = chat.ask(messages=[*chat.messages, state])
        chat.messages.append({"role": "assistant", "content": reply.to_dict()["content"]})
    [finding] = audit(emulator.record)["findings"]
    assert (finding["detail"], finding["before"]) == ("an earlier message changed", "State 0.")


def test_a_summary_by_the_api_breaks_nothing(emulator):
    chat = Chat(emulator, system=LONG, cache_control=MARKER, betas=["compact-2026-09-04"])
    chat.turn("Go.")
    summary = chat.ask(compaction={"type": "summarize"}).to_dict()["content"]
    chat.turn("More.")
    chat.messages[:6] = [{"role": "assistant", "content": summary}]
    chat.turn("Again.")
    assert audit(emulator.record)["findings"] == []


def mixed_traffic(emulator):
    for number, change in enumerate((ticking, rotating, lambda step: {})):
        converse(emulator, change, sdk(emulator, api_key=f"key-{number}"))
    changes = (rotate, clock, no_marker)
    made = [record for n in range(30) for record in by_hand(changes[n % 3], name=f"n{n}")]
    return [record | {"app": record["request"]["model"]} for record in lines(emulator.record) + made]


def figures(report):
    found = [(each["app"], each["rule"], len(each["requests"]), each["cost"]) for each in report["findings"]]
    return report["cache"], report["apps"], found


def test_the_figures_are_the_same_in_any_order_with_jobs_and_on_a_cluster(emulate, tmp_path, monkeypatch):
    from test_fleet import local_cluster

    records = mixed_traffic(emulate(keep_going=True))
    path = write_lines(tmp_path / "a.jsonl", records)
    expected = figures(audit(path))
    assert len(expected[2]) == 5
    monkeypatch.setattr("prefixkeep.logs.join._BUNDLE_BYTES", 50_000)
    monkeypatch.setattr("prefixkeep.logs.parts._SMALLEST_BYTES", 300_000)
    assert figures(audit(path, "--jobs", 2)) == expected
    random.Random(1).shuffle(records)
    write_lines(path, records)
    assert figures(audit(path)) == figures(audit(path, "--jobs", 2)) == expected
    with local_cluster(tmp_path / "dask", n_workers=1) as cluster:
        assert figures(audit(path, "--scheduler", cluster.scheduler_address)) == expected


def test_the_proxy_counts_wasted_tokens_by_app_and_bounds_the_label(emulator):
    with serving("proxy", "--upstream", emulator.url, "--app-header", "x-app") as proxy:
        usages = converse(proxy, rotating, sdk(proxy, default_headers={"x-app": "shop"}), turns=1)
        client = sdk(proxy)
        for number in range(55):
            client.messages.create(
                model=MODEL, max_tokens=9, messages=[user("Hi.")], extra_headers={"x-app": f"app-{number}"}
            )
        eventually(lambda: metric(proxy, "requests") == 58)
        assert (
            metric(proxy, "wasted_tokens")
            == metric(proxy, "wasted_tokens", app="shop")
            == sum(map(cached, usages[:2]))
        )
        assert metric(proxy, "input_tokens", app="shop", cache="written") == sum(map(cached, usages))
        assert metric(proxy, "findings", app="shop", rule="cache-broken") == 1
        assert metric(proxy, "input_tokens", app="other") > metric(proxy, "input_tokens", app="app-54") == 0
        assert 'id="apps"' in own(proxy, "report").data.decode()


RULES = """version = 1
[[part]]
in = "system"
from = "Mode:"
[[part]]
in = "user"
from = "<env>"
through = "</env>"
[[trailing_message]]
from = "State:"
[tool_results]
cleared = "[cleared]"
"""


def no_rule(request, step):
    request["system"] = ticking(step)["system"]


def system_part(request, step):
    request["system"] = f"{LONG}\nOne.\nTwo.\nThree.\nMode: step {step}"


def user_part(request, step):
    request["messages"][0] = user(f"Turn 0. <env>Wind: {step}</env>")


def trailing_message(request, step):
    request["messages"].append({"role": "system", "content": [text(f"State: step {step}")]})


def cleared_results(request, step):
    results = [each["content"][0] for each in request["messages"][2::2] if isinstance(each["content"], list)]
    for result in results[:2] if step >= 5 else ():
        result["content"] = "[cleared]"


def through_repair(emulator, tmp_path, edit, marks="last block"):
    (tmp_path / "repair.toml").write_text(RULES)
    repair = Repair(store=None, rules=tmp_path / "repair.toml")
    chat, usages = Chat(emulator, sdk(emulator, middleware=[repair]), system=LONG), []
    for step in range(9):
        chat.answer_calls() if step % 3 else chat.messages.append(user(f"Turn {step}."))
        request = json.loads(json.dumps(chat.request))
        edit(request, step)
        last = request["messages"][-1]
        if marks == "top level":
            request["cache_control"] = MARKER
        elif marks:
            last["content"] = [
                marked(last["content"][0] if isinstance(last["content"], list) else text(last["content"]))
            ]
        usages.append(chat.step(**request).usage)
    return usages, repair.report()


@pytest.mark.parametrize("marks", ["last block", "top level"])
@pytest.mark.parametrize("edit", [no_rule, system_part, user_part, trailing_message, cleared_results])
def test_behind_the_repair_the_history_is_still_read_from_the_cache(emulator, tmp_path, edit, marks):
    usages, report = through_repair(emulator, tmp_path, edit, marks)
    missed = [
        step for step in range(1, 9) if usages[step].cache_read_input_tokens != cached(usages[step - 1])
    ]
    assert missed == ([5] if edit is cleared_results else [])  # clearing costs the API's own miss, once
    assert {finding.state for finding in report.findings} == {"repaired"}
    assert rules(report, "note") == []
    if (
        edit is not cleared_results
    ):  # without the repair, each request would have written the one before again
        written_again = sum(map(cached, usages[:-1])) * (12.5 - 0.25) / 1e6
        assert report.repairs.saved_usd == pytest.approx(written_again, rel=0.1)


def test_the_savings_are_what_the_same_client_pays_more_without_the_repair(emulate):
    def dollars(usage):
        read, written = usage.cache_read_input_tokens, usage.cache_creation_input_tokens
        return (0.25 * read + 12.5 * written + 10 * usage.input_tokens) / 1e6

    for change in (ticking, rotating):  # the second comes back to its older entries
        plain, behind, repair = emulate(keep_going=True), emulate(), Repair(store=None)
        without = sum(map(dollars, converse(plain, change)))
        paid = sum(map(dollars, converse(behind, change, sdk(behind, middleware=[repair]))))
        assert repair.report().repairs.saved_usd == pytest.approx(without - paid, rel=0.05)
        assert rules(repair.report(), "note") == []


def test_without_markers_the_repair_only_adds_input(emulator, tmp_path):
    _, report = through_repair(emulator, tmp_path, no_rule, marks=None)
    assert -0.05 < report.repairs.saved_usd < 0
