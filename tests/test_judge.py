"""The judge, asked directly. A block goes by its signature: "a", "b", "c"."""

import pytest
from judging import History, assistant, call, redacted, result, system, text, thinking, tool, user

NO_CHECK = "claude-opus-4-8"
NEWER = "claude-fable-5-2"
ACCOUNT_BOUND = "claude-sonnet-5-5"
UNLISTED = "claude-opus-9"


def valid(*signatures):
    return dict.fromkeys(signatures, "valid")


def image(url, kind="image"):
    return {"type": kind, "source": {"type": "url", "url": url}}


# The prefix


def test_a_history_that_only_grows_is_valid():
    outcome = History().turn("a", "b", "c").judge()
    assert outcome.blocks == valid("a", "b", "c")
    assert (outcome.checked, outcome.inferred, outcome.unsure) == (3, 0, False)
    assert (outcome.failing, outcome.flaws, outcome.altered_summary) == ([], [], None)


@pytest.mark.parametrize(
    ("edits", "parts"),
    [
        (["system"], "system"),
        (["tools"], "tools"),
        (["messages"], "messages"),
        (["system", "tools"], "system, tools"),
        (["system", "tools", "messages"], "system, tools, messages"),
    ],
)
def test_a_mismatch_names_each_part_that_differs(edits, parts):
    history = History().turn("a")
    edited = {"system": "Sell trips.", "tools": [tool()], "messages": [user("Other."), history.messages[1]]}
    for part in edits:
        setattr(history, part, edited[part])
    outcome = history.judge()
    assert outcome.blocks == {"a": f"prefix: {parts}"}
    assert (outcome.failing, outcome.checked, outcome.unsure) == (["messages.1.content.0"], 1, False)


def test_an_edit_fails_the_blocks_after_it_and_none_before():
    history = History().turn("a", "b", "c")
    history.messages[2] = user("Other.")
    assert history.blocks() == {"a": "valid", "b": "prefix: messages", "c": "prefix: messages"}


def test_a_block_is_bound_to_what_precedes_it_in_its_own_message_and_not_to_what_follows():
    history = History(user("Go.")).reply(thinking("a"), "First.", thinking("b"), "Second.")
    history.messages[1]["content"][3] = text("Other.")
    assert history.blocks() == valid("a", "b")
    history.messages[1]["content"][1] = text("Other.")
    assert history.blocks() == {"a": "valid", "b": "prefix: messages"}
    assert history.judge().failing == ["messages.1.content.2"]


def test_undoing_an_edit_revives_the_older_blocks_and_fails_those_made_meanwhile():
    history = History(system="Old.").turn("a")
    history.system = "New."
    history.turn("b").system = "Old."
    assert history.blocks() == {"a": "valid", "b": "prefix: system"}


def test_strict_adds_a_difference_that_is_assumed_harmless_to_the_others():
    history = History(user("One.", "Two.")).reply(thinking("a"), "Done.")
    history.messages[:1], history.system = [user("One."), user("Two.")], "Other."
    assert history.blocks(strict=True) == {"a": "prefix: system, nuance"}


# The chain


@pytest.mark.parametrize(("gone", "kept"), [("a", "bc"), ("ab", "c"), ("c", "ab"), ("abc", "")])
def test_the_oldest_or_the_newest_thinking_may_be_left_out(gone, kept):
    assert History().turn("a", "b", "c").take_out(*gone).blocks() == valid(*kept)


def test_a_gap_fails_every_block_after_it():
    history = History().turn("a", "b", "c", "d").take_out("b")
    assert history.blocks() == {"a": "valid", "c": "prefix: chain", "d": "prefix: chain"}


def test_a_gap_that_is_let_through_fails_only_the_first_block_after_it():
    history = History().turn("a", "b", "c", "d").take_out("b")
    assert history.blocks(lets_through=True) == {"a": "valid", "c": "prefix: chain", "d": "valid"}


@pytest.mark.parametrize("gone", ["ab", "a", "b"])
def test_thinking_put_back_fails_the_blocks_made_without_it(gone):
    history = History().turn("a", "b")
    whole = [dict(message) for message in history.messages]
    history.take_out(*gone).turn("c").messages[:4] = whole
    assert history.blocks() == valid("a", "b") | {"c": "prefix: chain"}


def test_thinking_put_back_fails_each_later_block_also_where_it_is_let_through():
    history = History().turn("a")
    whole = dict(history.messages[1])
    history.take_out("a").add(user("Go.")).reply(thinking("b"), "One.", thinking("c"), "Two.")
    history.messages[1] = whole
    assert history.blocks(lets_through=True) == {"a": "valid", "b": "prefix: chain", "c": "prefix: chain"}


def test_a_block_made_during_a_drop_is_valid_with_the_stale_ones_and_without():
    history = History().turn("a", "b")
    history.messages[2] = user("Other.")
    assert history.turn("c").blocks() == {"a": "valid", "b": "prefix: messages", "c": "valid"}
    assert history.take_out("b").blocks() == valid("a", "c")


def test_a_block_made_behind_a_mismatch_that_was_let_through_follows_that_mismatch():
    history = History().turn("a", "b")
    history.messages[2] = user("Other.")
    history.turn("c", lets_through=True)
    assert history.blocks(lets_through=True)["c"] == "valid"
    assert history.blocks()["c"] == "prefix: chain"


def foreign_block_opens_a_turn():
    """Block "b" matches its own binding, and stands behind a stranger in the same turn."""
    history = History(user("Go.")).reply("Looking.", thinking("b"), "Done.").turn("c")
    history.known |= History().turn("x").known
    history.messages[1]["content"].insert(0, thinking("x"))
    return history


def test_a_failing_block_takes_the_later_thinking_of_its_turn_and_of_no_other():
    history = foreign_block_opens_a_turn()
    assert history.blocks() == {"x": "prefix: messages", "b": "prefix: turn", "c": "valid"}


def test_neighbouring_assistant_messages_are_one_turn():
    history = foreign_block_opens_a_turn()
    blocks = history.messages[1]["content"]
    history.messages[1:2] = [assistant(*blocks[:2]), assistant(*blocks[2:])]
    assert history.blocks() == {"x": "prefix: messages", "b": "prefix: turn", "c": "valid"}


def test_where_mismatches_are_let_through_each_block_of_a_turn_is_judged_alone():
    history = History().turn("a", "b").add(user("Go.")).reply(thinking("c"), thinking("d"), "Done.")
    history.take_out("b")
    assert history.blocks(lets_through=True) == {"a": "valid", "c": "prefix: chain", "d": "valid"}


# Damage to a block itself


def test_adjacent_blocks_sent_whole_have_no_flaw():
    run = thinking("a"), redacted("b"), thinking("c")
    outcome = History(user("Go.")).reply(*run, "Next.", thinking("d"), thinking("e"), "Done.").judge()
    assert (outcome.blocks, outcome.flaws) == (valid(*"abcde"), [])


@pytest.mark.parametrize(
    ("sent", "broken"),
    [("a", "a"), ("b", "b"), ("c", "c"), ("ab", "b"), ("bc", "b"), ("ac", "ac"), ("acb", "acb"), ("", "")],
)
def test_adjacent_blocks_are_kept_all_or_none_and_in_order(sent, broken):
    history = History(user("Go.")).reply(*map(thinking, "abc"), "Done.")
    history.messages[1] = assistant(*map(thinking, sent), "Done.")
    assert history.judge().flaws == [("run", signature) for signature in broken]


def test_content_between_adjacent_blocks_breaks_their_run():
    history = History(user("Go.")).reply(thinking("a"), thinking("b"), "Done.")
    history.messages[1] = assistant(thinking("a"), "Done.", thinking("b"))
    assert history.judge().flaws == [("run", "a"), ("run", "b")]


def test_a_user_message_between_adjacent_blocks_breaks_their_run():
    history = History(user("Go.")).reply(thinking("a"), thinking("b"), "Done.")
    history.messages[1:] = [assistant(thinking("a")), user(" "), assistant(thinking("b"), "Done.")]
    assert history.judge().flaws == [("run", "a"), ("run", "b")]


def test_a_run_may_span_neighbouring_messages():
    history = History(user("Go.")).reply(thinking("a"), thinking("b"), "Done.")
    history.messages[1:] = [assistant(thinking("a")), assistant(thinking("b"), "Done.")]
    assert history.judge().flaws == []


def test_halves_of_two_runs_do_not_make_a_whole():
    history = History(user("Go.")).reply(thinking("a"), thinking("b"), "Done.")
    history.messages.pop()
    history.reply(thinking("x"), thinking("y"), "Done.")
    history.messages[1] = assistant(thinking("a"), thinking("y"), "Done.")
    assert set(history.judge().flaws) == {("run", "a"), ("run", "y")}


def test_an_unknown_neighbour_is_not_taken_for_a_broken_run():
    history = History(user("Go.")).reply(thinking("a"), thinking("b"), "Done.")
    del history.known["b"]
    assert history.judge().flaws == []


def test_blocks_that_were_never_adjacent_are_no_run():
    history = History(user("Go.")).reply(thinking("a"), "First.", thinking("b"), "Second.")
    assert history.take_out("a").judge().flaws == []


@pytest.mark.parametrize(("made", "sent"), [(thinking, redacted), (redacted, thinking)])
def test_a_block_sent_as_the_other_type_of_thinking_has_a_bad_signature(made, sent):
    history = History(user("Go.")).reply(made("a"), "Done.")
    history.messages[1]["content"][0] = sent("a")
    assert history.judge().flaws == [("signature", "a")]


@pytest.mark.parametrize("signature", ["", None, 7])
def test_a_signature_that_is_known_to_be_bad_is_a_flaw(signature):
    assert History(user("Go."), assistant(thinking(signature))).judge().flaws == [("signature", "")]


@pytest.mark.parametrize(
    ("made", "sent", "flaws"),
    [("Hm.", "Ha.", [("text", "a")]), ("Hm.", "", [("text", "a")]), ("", "Ha.", []), (None, "Ha.", [])],
)
def test_edited_thinking_text_is_a_flaw_unless_it_was_omitted_and_never_a_mismatch(made, sent, flaws):
    history = History(user("Go.")).reply(thinking("a", made), "Done.").turn("b")
    history.messages[1]["content"][0]["thinking"] = sent
    assert (history.blocks(), history.judge().flaws) == (valid("a", "b"), flaws)


# Models and accounts


def test_a_block_from_a_model_without_the_check_survives_an_edit_and_is_not_counted():
    history = History().turn("a", model=NO_CHECK)
    history.system = "Other."
    outcome = history.judge()
    assert (outcome.blocks, outcome.checked, outcome.unsure) == ({"a": "unchecked"}, 0, False)


def test_a_block_from_a_model_without_the_check_is_not_in_the_chain():
    history = History().turn("a").turn("b", model=NO_CHECK).turn("c")
    assert history.blocks() == {"a": "valid", "b": "unchecked", "c": "valid"}
    assert history.take_out("b").blocks() == valid("a", "c")


def test_switching_away_and_back_loses_nothing():
    history = History().turn("a").turn("b", model=NEWER)
    assert history.blocks() == {"a": "valid", "b": "model"}
    assert history.turn("c").blocks(model=NEWER) == valid("a", "b", "c")


def test_a_block_has_one_reason_the_organization_then_the_model_then_the_prefix():
    history = History(model=ACCOUNT_BOUND).turn("a")
    history.system = "Other."
    assert history.blocks(model=NO_CHECK, account="theirs") == {"a": "organization"}
    assert history.blocks(model=NO_CHECK) == {"a": "model"}
    assert history.blocks() == {"a": "prefix: system"}
    dropped = history.judge(model=NO_CHECK)
    assert (dropped.failing, dropped.checked, dropped.unsure) == ([], 0, False)


def test_a_block_that_is_set_aside_keeps_its_model_and_the_edit_that_this_hides():
    history = History().turn("a", basis="first_appearance").turn("b", model=NO_CHECK).turn("c", model=NEWER)
    assert history.judge().set_aside == {"a": ("claude-fable-5-1", []), "c": (NEWER, [])}
    history.system = "Other."
    assert history.judge().set_aside["c"] == (NEWER, ["system"])


@pytest.mark.parametrize(
    ("maker", "reason"), [({"model": "claude-opus-5-5"}, "model"), ({"account": "theirs"}, "organization")]
)
def test_a_mismatch_that_is_dropped_for_its_model_or_account_never_joins_the_chain(maker, reason):
    history = History(model=ACCOUNT_BOUND, lets_through=True).turn("a").turn("b", **maker)
    history.messages[2] = user("Other.")
    assert history.turn("c").blocks() == {"a": "valid", "b": reason, "c": "valid"}
    assert history.take_out("b").blocks() == valid("a", "c")


def test_only_the_blocks_of_an_account_bound_model_are_dropped_for_another_account():
    history = History().turn("a").turn("b", model=NEWER).turn("c", model=NEWER, account="theirs")
    assert history.blocks(model=NEWER) == {"a": "valid", "b": "valid", "c": "organization"}
    assert history.blocks(model=NEWER, account="theirs") == {"a": "valid", "b": "organization", "c": "valid"}


def test_a_changed_key_hides_no_edit_from_one_who_cannot_tell_accounts_apart():
    history = History(model=ACCOUNT_BOUND, knows_accounts=False).turn("a")
    history.system = "Other."
    assert history.blocks(account="another key") == {"a": "prefix: system"}


# Not knowing


def test_an_unknown_signature_is_unverifiable_where_the_reader_runs_the_check():
    history = History().turn("a")
    del history.known["a"]
    outcome = history.judge()
    assert (outcome.blocks, outcome.checked, outcome.unsure) == ({"a": "unverifiable: signature"}, 0, True)
    assert history.blocks(model=NO_CHECK) == {"a": "unchecked"}
    assert not history.judge(model=NO_CHECK).unsure


def test_a_block_is_valid_behind_the_unknown_block_that_it_was_made_behind():
    history = History().turn("a")
    del history.known["a"]
    assert history.turn("b", "c").blocks() == {"a": "unverifiable: signature"} | valid("b", "c")


def test_a_block_behind_an_unknown_one_that_may_not_be_in_the_chain_is_unverifiable():
    history = History().turn("a").turn("b", model=NO_CHECK).turn("c")
    del history.known["b"]
    assert history.blocks() == {
        "a": "valid",
        "b": "unverifiable: signature",
        "c": "unverifiable: chain",
    }


def test_leaving_out_an_unknown_block_may_or_may_not_be_a_gap():
    history = History().turn("a", "b")
    del history.known["b"]
    assert history.turn("c").take_out("b").blocks() == {"a": "valid", "c": "unverifiable: chain"}


@pytest.mark.parametrize("one_reply", [False, True])
def test_an_unknown_block_hides_no_gap_between_known_ones(one_reply):
    history = History().turn("a")
    del history.known["a"]
    if one_reply:
        history.add(user("Go.")).reply(thinking("b"), "One.", thinking("c"), "Two.", thinking("d"), "Three.")
    else:
        history.turn("b", "c", "d")
    assert history.take_out("c").blocks()["d"] == "prefix: chain"


def test_an_unknown_block_has_the_id_and_the_chain_that_its_binding_would_give():
    history = History().turn("a", "b", "c")
    ids = history.judge().ids
    history.known.clear()
    outcome = history.judge()
    assert outcome.ids == ids
    assert outcome.chains == {"a": (b"", 0), "b": (ids["a"], 1), "c": (ids["b"], 2)}


def test_a_known_block_keeps_its_id_after_an_edit():
    history = History().turn("a")
    ids, history.system = history.judge().ids, "Other."
    assert history.judge().ids == ids


def test_an_unknown_block_hides_no_edit():
    history = History().turn("a", "b")
    del history.known["a"]
    history.system = "Other."
    assert history.blocks()["b"] == "prefix: system"


def test_a_binding_inferred_from_an_earlier_request_is_checked_and_counted_as_inferred():
    outcome = History().turn("a", "b", basis="earlier_request").turn("c").judge()
    assert (outcome.blocks, outcome.checked, outcome.inferred) == (valid("a", "b", "c"), 3, 2)


def test_a_binding_taken_from_a_first_appearance_can_show_an_edit_but_not_that_there_is_none():
    history = History().turn("a", basis="first_appearance")
    assert history.blocks() == {"a": "unverifiable: earlier"}
    history.system = "Other."
    assert history.blocks() == {"a": "prefix: system"}


def test_an_unpublished_pair_of_models_is_unverifiable():
    assert History().turn("a").blocks(model="claude-opus-5-6") == {"a": "unverifiable: pair"}


def test_who_reads_whom_depends_on_the_platform():
    history = History().turn("a", model="claude-opus-5-5")
    assert (history.blocks(), history.blocks(platform="vertex")) == (valid("a"), {"a": "model"})


def test_an_unlisted_model_is_unverifiable_as_the_maker_or_the_reader():
    assert History().turn("a", model=UNLISTED).blocks() == {"a": "unverifiable: model"}
    assert History().turn("a").blocks(model=UNLISTED) == {"a": "unverifiable: model"}


def test_an_unlisted_model_may_be_assumed_to_check_and_to_read_only_its_own_blocks():
    history = History(assumes_unlisted=True).turn("a").turn("b", model=UNLISTED)
    assert history.blocks(model=UNLISTED) == {"a": "model", "b": "valid"}


# URLs and MCP servers


@pytest.mark.parametrize("kind", ["image", "document"])
def test_a_url_counts_by_its_bytes(kind):
    history = History(user(image("old", kind))).reply(thinking("a"), "Done.", fetched={"old": b"cat"})
    assert history.blocks(fetched={"old": b"dog"}) == {"a": "prefix: media"}
    history.messages[0] = user(image("new", kind))
    assert history.blocks(fetched={"new": b"cat"}) == valid("a")


@pytest.mark.parametrize(("then", "now"), [({}, {}), ({"old": b"cat"}, {}), ({}, {"new": b"cat"})])
def test_a_changed_url_with_unknown_bytes_is_unverifiable(then, now):
    history = History(user(image("old"))).reply(thinking("a"), "Done.", fetched=then)
    history.messages[0] = user(image("new"))
    assert history.blocks(fetched=now) == {"a": "unverifiable: url"}
    history.system = "Other."
    assert history.blocks(fetched=now) == {"a": "prefix: system"}


def test_an_unchanged_url_with_unknown_bytes_is_valid():
    assert History(user(image("same"))).reply(thinking("a"), "Done.").blocks() == valid("a")


def test_the_first_url_that_is_known_to_have_changed_is_named():
    urls = ["unknown then", "unknown now", "same", "changed", "changed too"]
    history = History(user(*map(image, urls)))
    history.reply(thinking("a"), "Done.", fetched=dict.fromkeys(urls[1:], b"cat")).system = "Other."
    outcome = history.judge(fetched=dict.fromkeys([urls[0], *urls[3:]], b"dog") | {"same": b"cat"})
    assert (outcome.blocks, outcome.changed_urls) == (
        {"a": "prefix: system, media"},
        ["messages.0.content.3"],
    )


@pytest.mark.parametrize(
    "holder",
    [result([image("u")]), {"type": "document", "source": {"type": "content", "content": [image("u")]}}],
)
def test_a_url_counts_at_any_depth(holder):
    history = History(user(holder)).reply(thinking("a"), "Done.", fetched={"u": b"cat"})
    assert history.blocks(fetched={"u": b"dog"}) == {"a": "prefix: media"}


TOOLSET = {"type": "mcp_toolset", "mcp_server_name": "maps"}
DEFERRED_TOOLSET = TOOLSET | {"default_config": {"defer_loading": True}}
LISTING = {"type": "mcp_tool_listing", "mcp_server_name": "maps", "tools": []}
ONE_LIST, ANOTHER_LIST = {"mcp:maps": b"one"}, {"mcp:maps": b"another"}


def added(what):
    return system({"type": "tool_addition", "tool": what})


@pytest.mark.parametrize(
    ("tools", "messages"),
    [
        ([TOOLSET], []),
        ([], [added({"type": "tool_definition", "definition": TOOLSET})]),
        ([DEFERRED_TOOLSET], [added({"type": "mcp_toolset_reference", "server_name": "maps"})]),
    ],
)
def test_the_tool_list_that_an_mcp_server_answers_is_part_of_the_prefix(tools, messages):
    history = History(user("Go."), *messages, tools=tools).reply(thinking("a"), "Done.", fetched=ONE_LIST)
    assert history.blocks(fetched=ONE_LIST) == valid("a")
    assert history.blocks(fetched=ANOTHER_LIST) == {"a": "prefix: listing"}
    assert history.blocks() == {"a": "unverifiable: listing"}


def test_a_tool_list_that_was_not_seen_when_the_block_was_made_is_unverifiable():
    assert History(tools=[TOOLSET]).turn("a").blocks(fetched=ONE_LIST) == {"a": "unverifiable: listing"}


@pytest.mark.parametrize(
    ("toolset", "lead"), [(TOOLSET, [LISTING]), (TOOLSET | {"tools": []}, []), (DEFERRED_TOOLSET, [])]
)
def test_a_tool_list_that_is_pinned_or_not_loaded_does_not_depend_on_the_server(toolset, lead):
    history = History(user("Go."), tools=[toolset]).reply(*lead, thinking("a"), "Done.", fetched=ONE_LIST)
    assert history.blocks(fetched=ANOTHER_LIST) == valid("a")


# Fallbacks


def fallback(model):
    return {"type": "fallback", "from": {"model": "claude-fable-5-1"}, "to": {"model": model}}


def test_what_a_declining_model_began_is_not_sent_back():
    asked, unanswered = (call(id, type="server_tool_use") for id in ("asked", "unanswered"))
    answer = {"type": "web_search_tool_result", "tool_use_id": "asked", "content": []}
    begun = [thinking("a"), redacted("b"), {"type": "connector_text"}, call(), unanswered]
    kept = [text("Well."), asked, answer, fallback(NO_CHECK)]
    last = [fallback(NEWER), thinking("d"), call()]
    history = History(user("Go.")).reply(*begun, *kept, thinking("c"), *last)
    assert history.messages[1] == assistant(*kept, *last)
    assert history.blocks(model=NEWER) == valid("d")


def test_thinking_after_a_fallback_marker_belongs_to_the_model_that_it_names():
    history = History(user("Go.")).reply(fallback(NO_CHECK), thinking("a"), "Done.")
    assert history.blocks() == {"a": "unchecked"}


@pytest.mark.parametrize("target", [None, {}])
def test_a_fallback_marker_that_names_no_model_changes_none(target):
    history = History(user("Go.")).reply({"type": "fallback", "to": target}, thinking("a"), "Done.")
    assert history.blocks() == valid("a")


def test_thinking_from_before_a_fallback_marker_may_not_be_sent_back():
    reply = thinking("a"), "Well.", fallback(NEWER), thinking("b"), "Done."
    history = History(user("Go.")).reply(*reply)
    history.messages[1] = assistant(*reply)
    assert history.blocks(model=NEWER) == {"a": "valid", "b": "prefix: chain"}


def test_a_fallback_marker_is_not_part_of_the_prompt():
    history = History(user("Go.")).reply(fallback(NEWER), thinking("a"), "Done.")
    del history.messages[1]["content"][0]
    assert history.blocks(model=NEWER) == valid("a")


# Threshold compaction

THRESHOLD = {"type": "compaction", "content": "So far."}


def compacted_at_a_threshold(**request):
    history = History(**request).turn("a").add(user("Go."))
    return history.reply(thinking("b"), "Well.", THRESHOLD, thinking("c"), "Done.").turn("d")


def test_nothing_before_the_last_threshold_block_is_judged_or_bound():
    history = compacted_at_a_threshold()
    history.messages[0] = user("Other.")
    assert history.blocks(strict=True) == valid("c", "d")
    history.messages[:4] = [assistant(*history.messages[3]["content"][2:])]
    assert history.blocks(strict=True) == valid("c", "d")


def test_the_system_prompt_and_the_threshold_block_itself_stay_bound():
    history = compacted_at_a_threshold()
    history.system, history.messages[3]["content"][2]["content"] = "Other.", "Other."
    assert history.blocks()["c"] == "prefix: system, messages"


def test_a_threshold_block_restarts_the_chain():
    history = History().turn("a").add(user("Go.")).reply(THRESHOLD, thinking("c"), "Done.")
    history.known |= History().add(assistant(THRESHOLD)).reply(thinking("x")).known
    history.messages[3]["content"].insert(1, thinking("x"))
    assert history.blocks() == {"x": "valid", "c": "prefix: chain"}


def test_thinking_from_before_a_threshold_block_is_no_predecessor_after_it():
    history = History().turn("a").add(user("Go.")).reply(THRESHOLD, thinking("c"), "Done.")
    history.messages[3]["content"].insert(1, thinking("a"))
    assert history.blocks(lets_through=True) == {"a": "prefix: messages", "c": "prefix: chain"}


def test_thinking_before_a_threshold_block_is_bound_too():
    history = History().turn("a").add(user("Go.")).reply(thinking("b"), "Well.", THRESHOLD, "Done.")
    del history.messages[3]["content"][2:]
    assert history.blocks() == valid("a", "b")


def test_a_threshold_block_restarts_the_references_to_deferred_tools():
    history = History(user("Go."), added({"type": "tool_reference", "name": "weather"}))
    history.tools = [tool(defer_loading=True)]
    history.reply(THRESHOLD, thinking("a"), "Done.").tools = []
    assert history.blocks() == valid("a")


def test_a_threshold_block_without_content_restarts_nothing():
    history = (
        History().turn("a").add(user("Go.")).reply(THRESHOLD | {"content": None}, thinking("b"), "Done.")
    )
    assert history.blocks() == valid("a", "b")


# Compaction on demand


def test_kept_turns_hold_behind_a_signed_summary_of_what_preceded_them():
    outcome = History().turn("a", "b").compact("s", 2).turn("c").judge(strict=True)
    assert (outcome.blocks, outcome.altered_summary) == (valid("b", "c"), None)


def test_a_summary_may_open_the_first_kept_message():
    history = History().turn("a", "b").compact("s", 2)
    summary, question = history.messages[:2]
    history.messages[:2] = [user(*summary["content"], *question["content"])]
    assert history.blocks() == valid("b")


def test_a_summary_counts_only_in_the_first_place():
    history = History().turn("a", "b").compact("s", 2)
    history.messages.insert(1, history.messages[0])
    assert history.blocks() == {"b": "prefix: messages"}


def test_kept_turns_must_follow_the_summarized_range_directly():
    history = History().turn("a", "b", "c").compact("s", 2)
    del history.messages[1:3]
    assert history.blocks() == {"c": "prefix: messages"}


def test_a_summary_by_a_model_without_the_check_keeps_no_thinking():
    history = History().turn("a", "b").compact("s", 2, model=NO_CHECK).turn("c")
    assert history.blocks() == {"b": "prefix: summary", "c": "valid"}


@pytest.mark.parametrize("first_kept", [user("And?"), system("Be brief.")])
def test_the_first_kept_message_is_no_system_message_and_has_another_role_than_the_last_summarized(
    first_kept,
):
    history = History(user("Go."), first_kept).reply(thinking("a"), "Done.").compact("s", 1)
    assert history.blocks() == {"a": "prefix: summary"}


def test_the_first_kept_message_may_be_the_assistants():
    assert History().turn("a").compact("s", 1).blocks() == valid("a")


@pytest.mark.parametrize(("part", "other"), [("system", "Other."), ("tools", [tool()])])
def test_kept_thinking_needs_the_same_system_and_tools_on_the_compaction_request_and_after(part, other):
    history = History().turn("a", "b")
    own = getattr(history, part)
    setattr(history, part, other)
    assert history.compact("s", 2).blocks() == {"b": f"prefix: {part}"}
    setattr(history, part, own)
    assert history.blocks() == {"b": "prefix: summary"}


def test_thinking_holds_through_several_summaries():
    history = History().turn("a", "b", "c").compact("s", 2).turn("d").compact("t", 3)
    assert history.blocks() == valid("c", "d")


def test_a_later_summary_does_not_revive_what_an_earlier_one_lost():
    history = History().turn("a", "b", "c").compact("s", 2, model=NO_CHECK).turn("d").compact("t", 3)
    assert history.blocks() == {"c": "prefix: summary", "d": "valid"}
    history = History(user("Go.")).turn("a", "b").compact("s", 1).turn("c").compact("t", 3)
    assert history.blocks() == {"b": "prefix: summary", "c": "valid"}


def test_a_summary_carries_the_references_to_deferred_tools():
    history = History(user("Go."), added({"type": "tool_reference", "name": "weather"}), assistant("Done."))
    history.tools = [tool(defer_loading=True)]
    assert history.turn("a").compact("s", 3).blocks() == valid("a")
    history.tools = []
    assert history.blocks() == {"a": "prefix: tools"}


def test_a_url_that_was_summarized_no_longer_counts_and_a_kept_one_does():
    history = History(user(image("gone")), assistant("Seen."), user(image("kept")))
    history.reply(thinking("a"), "Done.", fetched={"gone": b"cat", "kept": b"dog"}).compact("s", 2)
    assert history.blocks(fetched={"kept": b"dog"}) == valid("a")
    assert history.blocks(fetched={"kept": b"cat"}) == {"a": "prefix: media"}


@pytest.mark.parametrize("field", ["content", "tool_changes"])
def test_an_edit_to_a_signed_summary_is_named(field):
    history = History().turn("a").compact("s", 2, tool_changes=[{"type": "tool_removal"}])
    assert history.judge().altered_summary is None
    history.messages[0]["content"][0][field] = "Other."
    assert history.judge().altered_summary == field


def test_behind_a_summary_that_was_not_seen_only_later_blocks_can_be_verified():
    history = History().turn("a", "b").compact("s", 2)
    del history.known["s"]
    outcome = history.turn("c").judge()
    assert (outcome.blocks, outcome.altered_summary) == ({"b": "unverifiable: summary", "c": "valid"}, None)
    history.system, history.tools = "Other.", [tool()]
    assert history.blocks()["b"] == "prefix: system, tools"


def test_a_summary_that_was_not_seen_may_have_referred_to_any_deferred_tool():
    history = History(user("Go."), added({"type": "tool_reference", "name": "weather"}), assistant("Done."))
    history.tools = [tool(defer_loading=True)]
    del history.turn("a").compact("s", 3).known["s"]
    assert history.blocks() == {"a": "unverifiable: summary"}


def test_a_block_made_before_its_summary_was_seen_stays_unverifiable():
    history = History().turn("a").compact("s", 2)
    record = history.known.pop("s")
    history.turn("b").known["s"] = record
    assert history.blocks() == {"b": "unverifiable: summary"}
