"""Each remedy is applied to the letter, and has to keep to the five rules of a safe one."""

import json
import random
from copy import deepcopy

import anthropic
import pytest
from helpers import CONTROLS, Chat, as_message, audit, behavior, rules, sdk, strip_thinking, text, tool, user
from prompts import KEEPING, TAKING_BACK, in_force, prompt, rendered

CLIENTS = {
    "api": sdk,
    "vertex": lambda server: anthropic.AnthropicVertex(
        region="global", project_id="p", access_token="t", base_url=f"{server.url}/v1", max_retries=0
    ),
}


def block(request, message, index=0):
    return request["messages"][message]["content"][index]


# Whatever holds "secret" is the user's, and an edit that removes it does so on purpose.
EDITS = {
    "tool added": lambda r: r["tools"].append(tool("hotels")),
    "tool removed": lambda r: r["tools"].pop(),
    "tool reworded": lambda r: r["tools"][1].update(description="Other."),
    "tool redacted": lambda r: r["tools"][0].update(description="Uses the key [redacted]."),
    "no tools": lambda r: r.pop("tools"),
    "label in a message": lambda r: block(r, 0).update(text="Branch: dev"),
    "message redacted": lambda r: block(r, 0, 1).update(text="My pin is [redacted]."),
    "message taken out": lambda r: r["messages"][0]["content"].pop(),
    "context vanishes": lambda r: r["messages"][4]["content"].pop(),
    "text inserted": lambda r: r["messages"][4]["content"].append(text("User words.")),
    "result redacted": lambda r: block(r, 2).update(content="[REDACTED]"),
    "result cleared": lambda r: block(r, 2).update(content="[cleared]"),
    "turn reordered": lambda r: (
        r["messages"][5]["content"].reverse() or r["messages"][5]["content"].append(text("x"))
    ),
    "gap": lambda r: strip_thinking(r["messages"][3]),
    "window": lambda r: r["messages"].__delitem__(slice(4)),
    "summary": lambda r: r["messages"].__setitem__(slice(4), [user("So far.")]),
}


def applied(remedy, first, edited, chat):
    """The next request of a client that does as it is told."""
    request = deepcopy(edited) | remedy.fields
    request["betas"] = [*request["betas"], *remedy.betas]
    if remedy.action in ("append", "put-back", "send-as-returned"):
        part = remedy.paths[0].partition(".")[0]
        request[part] = deepcopy(first[part])
        request["tools"] = [*request.get("tools", []), *remedy.declare]
        request["messages"] += [remedy.append] if remedy.append else []
    elif remedy.action in ("strip", "leave-out"):
        for path in reversed(remedy.paths):
            del request["messages"][int(path.split(".")[1])]["content"][int(path.split(".")[3])]
    elif remedy.action == "start-afresh":
        request["messages"] = [user("So far."), request["messages"][-1]]
    elif remedy.action == "compact":
        summary = chat.ask(**request | {"messages": first["messages"][:4]})
        del request["compaction"]
        request["messages"] = [as_message(summary), *first["messages"][4:]]
    return request


def system_texts(request):
    return [
        m["content"] for m in request["messages"] if m["role"] == "system" and isinstance(m["content"], str)
    ]


@pytest.mark.parametrize("seed", range(90))
def test_each_remedy_is_safe_and_leaves_no_finding(emulate, seed):
    rng, sections = random.Random(seed), prompt()
    emulator, connect = emulate(seed=seed, tool_rounds=1), CLIENTS[rng.choice(list(CLIENTS))]
    tools = [tool("weather", description="Uses the key secret-key."), tool("trains")]
    chat = Chat(emulator, connect(emulator), system=rendered(sections), tools=tools)
    chat.turn(user([text("Branch: main"), text("My pin is secret-pin.")]))
    chat.turn(user([text("Go on."), text("User words: the page is open.")]))
    chat.messages.append(user("More."))
    first, edited = chat.request, deepcopy(chat.request)
    name = list(EDITS)[seed] if seed < len(EDITS) else rng.choice([None, None, *EDITS])
    if name:
        EDITS[name](edited)
    else:
        for change in rng.sample([*KEEPING.values(), *TAKING_BACK.values()], rng.randint(1, 3)):
            change(sections, rng)
        edited["system"] = rendered(sections)
    Chat(emulator, chat.client, **edited).refusal(tools=edited.get("tools", []))
    [finding] = [each for each in emulator.report().findings if each.severity == "error"]
    assert (finding.fix, finding.append) == (finding.remedies[0].fix, finding.remedies[0].append)

    for rank, remedy in enumerate(finding.remedies):
        if remedy.action == "by-hand":
            continue
        fresh = emulate()
        chat.client = connect(fresh)
        request = applied(remedy, first, edited, chat)
        chat.client.beta.messages.create(**{"thinking": behavior("error")} | request)
        assert fresh.report().findings == [] or remedy.action == "drop-block"
        assert "User words" not in json.dumps([request["system"], system_texts(request)])
        if rank == 0 and remedy.action != "compact" and name != "no tools":
            for secret in ("secret-card", "secret-key", "secret-pin", "You may share"):
                assert secret in json.dumps(edited) or secret not in json.dumps(request)
        if not name:
            said = [remedy.append["content"]] if remedy.append else []
            assert in_force(request["system"], said) == rendered(sections)
        if remedy.append and rank == 0:
            assert json.JSONDecoder().raw_decode(remedy.fix.partition("and append ")[2])[0] == remedy.append


def finding_for(emulate, *systems, **request):
    chat = Chat(emulator := emulate(keep_going=True), tools=[], **request)
    for system in systems:
        chat.turn("Go.", system=system)
    return [finding for finding in emulator.report().findings if finding.severity == "error"]


@pytest.mark.parametrize(
    ("old", "new", "appends"),
    [
        ("It is Monday, 3 March, 9:41 AM.", "It is Tuesday, 1 April, 1:05 PM.", True),
        ("Be brief. Mode: plan.", "Be brief. Mode: act.", False),
        ("You may refund", "You may refund only with approval", True),
        ("You may refund.", "You may not refund.", False),
        ("Role: may refund", "Role: may read", False),
        ("Password: hunter2", "Password: ********", False),
        ("Password: hunter2", "Password: <hidden>", False),
        ("Card 4111 1111", "Card 0000 0000", False),
        ("Allowed:\n- refunds\n\nForbidden:\n- gifts", "Allowed:\n\nForbidden:\n- refunds\n- gifts", False),
        ("- refunds", "Never do these:\n- refunds", True),
        ("Number 123-45-6789", "Number ###-##-6789", False),
        ("Ids: 11, 12, 13", "Ids: 11, 13", False),
    ],
)
def test_only_a_new_value_or_new_text_is_appended(emulate, old, new, appends):
    [finding] = finding_for(emulate, old, new)
    assert finding.remedies[0].action == ("append" if appends else "strip")


def test_the_diff_and_the_remedy_are_those_of_the_same_request(emulate):
    [finding] = finding_for(emulate, *(f"Today is 2026-01-0{day}." for day in range(1, 5)))
    assert (finding.before, finding.after, finding.requests) == (
        "Today is 2026-01-01.",
        "Today is 2026-01-02.",
        [2, 3, 4],
    )
    assert in_force(finding.before, [finding.append["content"]]) == finding.after


def test_a_later_change_of_value_does_not_hide_a_withdrawal(emulate):
    for finding in finding_for(emulate, "Refund freely.\nDay 1", "Day 2", "Day 3"):
        assert finding.append is None


def test_a_long_message_is_not_cut_off(emulate):
    [finding] = finding_for(emulate, "Base. " * 2000, "Base. " * 2000 + "\n" + "Extra. " * 400)
    assert "{" not in finding.fix
    assert finding.append["content"].count("Extra.") == 400


def test_no_remedy_advises_what_the_client_does(emulator):
    chat = Chat(emulator, tools=[], betas=[CONTROLS], thinking=behavior("drop_block"))
    for question in "abc":
        chat.turn(question)
    del chat.messages[:2]
    chat.turn("d")
    assert "drop-block" not in [remedy.action for remedy in emulator.report().findings[0].remedies]


@pytest.mark.parametrize(("display", "advised"), [("omitted", True), ("summarized", False)])
def test_showing_the_thinking_is_advised_where_it_was_empty(emulator, display, advised):
    chat = Chat(emulator, tools=[], thinking={"type": "adaptive", "display": display})
    chat.turn("a")
    strip_thinking(*chat.messages)
    chat.turn("b")
    assert any("summarized" in remedy.fix for remedy in emulator.report().findings[0].remedies) == advised


def test_a_restored_block_is_left_out_again(emulate, emulator):
    chat = Chat(emulator, tools=[])
    for question in "ab":
        chat.turn(question)
    oldest = chat.messages[1]["content"].pop(0)
    chat.turn("c")
    chat.messages[1]["content"].insert(0, oldest)
    chat.messages.append(user("d"))
    chat.refusal()
    assert emulator.report().findings[0].remedies[0].paths == ["messages.1.content.0"]
    assert rules(audit(emulator.record)) == ["thinking-restored"]
