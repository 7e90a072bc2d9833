"""The model table: who runs the check, who reads whom, and what each model takes.

What we send or advise stays within the docs. Where the live API was seen to take more, an `accepts_`
method says so, and only the emulator goes by it.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from prefixkeep.rules.platforms import Platform
from prefixkeep.rules.prices import PUBLISHED, Prices
from prefixkeep.support.regex import lazy_regex

EFFORTS = ("low", "medium", "high", "xhigh", "max")
THINKING_OFF = ("disabled", "between_tools")

# Nothing is published for the models in neither list.
_EFFORT_ON_BEDROCK = frozenset(
    f"claude-{name}" for name in ("fable-5-1", "fable-5-2", "mythos-5-1", "mythos-5-2", "opus-5-5")
)
_NO_EFFORT_ON_BEDROCK = frozenset(f"claude-{name}" for name in ("opus-5", "sonnet-5-5", "haiku-5-5"))


class Model(Struct, frozen=True, forbid_unknown_fields=True):
    id: str
    checks: bool = False
    always_enforces: bool = False  # otherwise an unset behaviour depends on the account's age
    account_bound: bool | None = False
    thinking: tuple[str, ...] = ("adaptive",)
    thinks_unasked: bool = True
    forced_tool_choice: bool = True
    prefill: bool = False
    system_messages: bool = True
    heeds_reminders: bool = True  # a system message after every tool result
    message_effort: bool = False
    compaction: bool = True
    read_by_all: bool = False
    read_by: tuple[str, ...] | None = ()  # other readers on the Claude API; None: not published
    listed: bool = True
    bills_earlier_thinking: bool = True  # that of turns before the present one
    window: int = 1_000_000  # tokens of context
    cache_minimum: Annotated[int, Meta(ge=1)] | None = None  # these two are None where nothing is published
    prices: Prices | None = None

    def on(self, platform: Platform) -> "Model":
        """Returns the model as this platform serves it."""
        if self.id == "claude-mythos-5-1" and platform.is_bedrock:
            return replace(self, checks=False, always_enforces=False)
        return self

    def takes_message_effort(self, platform: Platform, thinking: object) -> bool:
        """Tells whether we may send an effort message, given the request's `thinking.type`."""
        offered = not platform.is_bedrock or self.id in _EFFORT_ON_BEDROCK
        return self.message_effort and offered and thinking not in THINKING_OFF

    def accepts_message_effort(self, platform: Platform) -> bool:
        return self.message_effort and not (platform.is_bedrock and self.id in _NO_EFFORT_ON_BEDROCK)

    def accepts_system_messages(self) -> bool:
        return self.system_messages or self.id == "claude-sonnet-5"

    def accepts_untyped_thinking(self) -> bool:
        """Tells whether `thinking` may hold `block_binding` and no `type`."""
        return self.id in ("claude-fable-5-1", "claude-opus-5-5")


def _checking(name: str, *read_by: str) -> Model:
    readers = tuple(f"claude-{reader}" for reader in read_by)
    return Model(
        f"claude-{name}", checks=True, forced_tool_choice=False, message_effort=True, read_by=readers
    )


def _base(name: str, *thinking: str) -> Model:
    return Model(
        f"claude-{name}", thinking=thinking, thinks_unasked=False, system_messages=False, read_by_all=True
    )


def _legacy(name: str) -> Model:
    return replace(_base(name, "enabled", "disabled"), prefill=True, compaction=False, window=200_000)


def _priced(model: Model) -> Model:
    minimum, prices = PUBLISHED.get(model.id, (None, None))
    return replace(model, cache_minimum=minimum, prices=prices)


_FABLE_5_2 = ("fable-5-2", "mythos-5-2")
_FABLE_5_1_UP = ("fable-5-1", "mythos-5-1", *_FABLE_5_2)
_FABLE_5_UP = tuple(f"claude-{name}" for name in ("fable-5", "mythos-5", *_FABLE_5_1_UP))

_ROWS = (
    replace(_checking("opus-5-6"), always_enforces=True, account_bound=None, read_by=None),
    replace(_checking("sonnet-5-6"), always_enforces=True, account_bound=None, read_by=None),
    replace(_checking("fable-5-2", *_FABLE_5_2), always_enforces=True, account_bound=True),
    replace(_checking("mythos-5-2", *_FABLE_5_2), always_enforces=True, account_bound=True),
    _checking("fable-5-1", *_FABLE_5_1_UP),
    replace(_checking("mythos-5-1", *_FABLE_5_1_UP), always_enforces=True),
    _checking("opus-5-5", *_FABLE_5_1_UP),
    replace(
        _checking("sonnet-5-5", "opus-5-5", *_FABLE_5_2),
        account_bound=True,
        thinking=("adaptive", "between_tools"),
        heeds_reminders=False,
    ),
    replace(
        _checking("haiku-5-5", "sonnet-5-5", "opus-5-5", *_FABLE_5_2),
        account_bound=True,
        thinking=("adaptive", "disabled"),
        forced_tool_choice=True,
    ),
    Model("claude-fable-5", read_by=_FABLE_5_UP),
    Model("claude-mythos-5", read_by=_FABLE_5_UP),
    Model("claude-mythos-preview", read_by=_FABLE_5_UP[:2], system_messages=False),
    Model(
        "claude-opus-5",
        thinking=("adaptive", "disabled"),
        message_effort=True,
        read_by=("claude-opus-5-5", *_FABLE_5_UP),
    ),
    replace(_base("sonnet-5", "adaptive", "disabled"), thinks_unasked=True),
    replace(_base("opus-4-8", "adaptive", "disabled"), system_messages=True),
    _base("opus-4-7", "adaptive", "disabled"),
    _base("opus-4-6", "adaptive", "enabled", "disabled"),
    _base("sonnet-4-6", "adaptive", "enabled", "disabled"),
    _legacy("opus-4-5"),
    replace(_legacy("haiku-4-5"), bills_earlier_thinking=False),
)
TABLE = tuple(map(_priced, _ROWS))

_DECORATED = lazy_regex(r"(claude-[a-z0-9.-]+?)(?:[-@]\d{8})?(?:-v\d+(?::\w+)*)?(?:-latest|@\w+|\[\w+\])?$")
_BEFORE_4_6 = lazy_regex(r"claude-(?:instant|v?[123]\b|4-|(?:opus|sonnet|haiku)-4(?:-[0-5])?$)")


@lru_cache(maxsize=256)
def plain_id(name: str) -> str:
    """`us.anthropic.claude-haiku-4-5-20251001-v1:0` is `claude-haiku-4-5`."""
    match = _DECORATED.search(name[-256:])
    return match[1].replace(".", "-") if match else name


class Models:
    """The built-in table, plus a user's models and their names for known ones."""

    def __init__(self, added: Iterable[Model] = (), aliases: dict[str, str] | None = None) -> None:
        self._by_id = {model.id: model for model in (*TABLE, *added)}
        self._aliases = aliases or {}

    def listed(self) -> list[Model]:
        return list(self._by_id.values())

    def find(self, name: str) -> Model:
        """A model that the table lacks comes back like the newest one, with `listed` false."""
        if known := self._by_id.get(name):
            return known
        model_id = plain_id(self._aliases.get(name, name))
        if known := self._by_id.get(model_id):
            return known
        if _BEFORE_4_6.match(model_id):
            return _priced(replace(_legacy(""), id=model_id, bills_earlier_thinking=False))
        return replace(TABLE[0], id=model_id, listed=False)


def reads(reader: Model, producer: Model, platform: Platform) -> bool | None:
    """Tells whether `reader` can read the thinking of `producer`, or None if that is not published."""
    if reader.id == producer.id or producer.read_by_all:
        return True
    if producer.read_by is not None and reader.id in producer.read_by:
        if platform is Platform.FOUNDRY or (platform.is_bedrock and reader.id.endswith("-5-2")):
            return None
        return not (
            platform is Platform.VERTEX and producer.id == "claude-opus-5-5" and reader.id.endswith("-5-1")
        )
    if producer.read_by is None or reader.read_by is None or platform is Platform.FOUNDRY:
        return None
    return False
