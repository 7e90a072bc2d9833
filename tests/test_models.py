"""The model table against the published ones."""

import pytest
from judging import Model, Models, plain_id, reads, takes_message_effort

ADAPTIVE = {"adaptive"}
# With the setting unset, a failed check is a 400, depends on the account, or there is no check.
PUBLISHED = {
    "opus-5-6": ("400", None, ADAPTIVE),
    "sonnet-5-6": ("400", None, ADAPTIVE),
    "fable-5-2": ("400", True, ADAPTIVE),
    "mythos-5-2": ("400", True, ADAPTIVE),
    "mythos-5-1": ("400", False, ADAPTIVE),
    "fable-5-1": ("depends", False, ADAPTIVE),
    "opus-5-5": ("depends", False, ADAPTIVE),
    "sonnet-5-5": ("depends", True, {"adaptive", "between_tools"}),
    "haiku-5-5": ("depends", True, {"adaptive", "disabled"}),
    "fable-5": ("no check", False, ADAPTIVE),
    "mythos-5": ("no check", False, ADAPTIVE),
    "opus-5": ("no check", False, {"adaptive", "disabled"}),
    "sonnet-5": ("no check", False, {"adaptive", "disabled"}),
    "opus-4-8": ("no check", False, {"adaptive", "disabled"}),
    "opus-4-7": ("no check", False, {"adaptive", "disabled"}),
    "opus-4-6": ("no check", False, {"adaptive", "enabled", "disabled"}),
    "sonnet-4-6": ("no check", False, {"adaptive", "enabled", "disabled"}),
    "opus-4-5": ("no check", False, {"enabled", "disabled"}),
    "haiku-4-5": ("no check", False, {"enabled", "disabled"}),
}
BASE = [name for name in PUBLISHED if "-4-" in name or name == "sonnet-5"]
OTHER_READERS = {
    "haiku-5-5": {"sonnet-5-5", "opus-5-5", "fable-5-2"},
    "sonnet-5-5": {"opus-5-5", "fable-5-2"},
    "opus-5": {"opus-5-5", "fable-5", "fable-5-1", "fable-5-2"},
    "opus-5-5": {"fable-5-1", "fable-5-2"},
    "fable-5": {"fable-5-1", "fable-5-2"},
    "fable-5-1": {"fable-5-2"},
    "fable-5-2": set(),
    "mythos-preview": {"fable-5"},
}


def find(name):
    return Models().find(f"claude-{name}")


def as_fable(name):
    return name.replace("mythos-5", "fable-5")


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_model_checks_binds_and_thinks_as_published(name):
    model = find(name)
    unset = "no check" if not model.checks else "400" if model.always_enforces else "depends"
    assert (unset, model.account_bound, set(model.thinking)) == PUBLISHED[name]
    assert model.listed
    assert model.thinks_unasked is ("-4-" not in name)
    assert model.forced_tool_choice is (unset == "no check" or name == "haiku-5-5")
    assert model.prefill is name.endswith("-4-5")


@pytest.mark.parametrize("producer", [*OTHER_READERS, "mythos-5", "mythos-5-1", "mythos-5-2"])
def test_who_reads_whom_on_the_claude_api(producer):
    readers = OTHER_READERS[as_fable(producer)] | {as_fable(producer)}
    expected = {name: None if "5-6" in name else as_fable(name) in readers for name in PUBLISHED}
    assert {name: reads(name, producer) for name in PUBLISHED} == expected


@pytest.mark.parametrize("platform", ["api", "bedrock", "vertex", "foundry"])
def test_everyone_reads_their_own_blocks_and_those_of_the_base_models(platform):
    assert all(reads(reader, producer, platform) for reader in PUBLISHED for producer in [reader, *BASE])


@pytest.mark.parametrize(
    ("reader", "producer", "platform", "expected"),
    [
        ("fable-5-2", "opus-5-6", "api", None),
        ("fable-5-1", "opus-5-5", "vertex", False),
        ("mythos-5-1", "opus-5-5", "vertex", False),
        ("fable-5-2", "opus-5-5", "vertex", True),
        ("fable-5-1", "opus-5", "vertex", True),
        ("fable-5-1", "opus-5-5", "bedrock", True),
        ("opus-5-5", "fable-5-1", "bedrock", False),
        ("fable-5-2", "opus-5-5", "bedrock", None),
        ("fable-5-1", "opus-5-5", "foundry", None),
        ("opus-5-5", "fable-5-1", "foundry", None),
    ],
)
def test_pairs_that_depend_on_the_platform_or_are_not_published(reader, producer, platform, expected):
    assert reads(reader, producer, platform) is expected


@pytest.mark.parametrize(
    "name",
    [
        "claude-haiku-4-5-20251001",
        "claude-haiku-4-5@20251001",
        "claude-haiku-4-5-latest",
        "anthropic/claude-haiku-4.5",
        "global.anthropic.claude-haiku-4-5",
        "us.anthropic.claude-haiku-4-5-20251001-v1:0",
    ],
)
def test_a_platforms_name_for_a_model_finds_it(name):
    assert plain_id(name) == "claude-haiku-4-5"
    assert Models().find(name) == find("haiku-4-5")


@pytest.mark.parametrize("name", ["claude-opus-9", "my-deployment"])
def test_an_unknown_model_counts_as_checking(name):
    model = Models().find(name)
    assert (model.id, model.listed, model.checks, model.always_enforces) == (name, False, True, True)


@pytest.mark.parametrize("name", ["3-7-sonnet", "sonnet-4", "opus-4-1", "sonnet-4-5"])
def test_a_model_older_than_the_table_is_a_base_model(name):
    model = find(name)
    assert (model.id, model.listed, model.checks) == (f"claude-{name}", True, False)
    assert (set(model.thinking), model.prefill, model.compaction) == ({"enabled", "disabled"}, True, False)
    assert model.thinks_unasked is model.system_messages is False
    assert reads("fable-5-2", name)


def test_a_user_can_add_a_model_and_name_a_known_one():
    own = Model("claude-opus-9@ours", checks=True)
    models = Models([own], {"my-deployment": "claude-opus-5-5"})
    assert models.find(own.id) == own
    assert own in models.listed()
    assert models.find("my-deployment") == find("opus-5-5")


def test_effort_in_a_message_on_the_claude_api():
    takes = {name for name in PUBLISHED if "5-6" not in name and takes_message_effort(name)}
    assert takes == {name for name in PUBLISHED if name.endswith(("5-1", "5-2", "5-5"))} | {"opus-5"}
