"""One cause, however many requests repeat it, and the ways out of it."""

from enum import StrEnum

from msgspec import Struct

from prefixkeep.findings.catalog import Rule, Severity
from prefixkeep.findings.costs import Cost
from prefixkeep.rules.canonical import JSON
from prefixkeep.support.text import plural

ANY_VARIANT = "*"
UNSEEN_SITE = "?"  # the content that the block was made behind is not at hand


class State(StrEnum):
    """Only a new finding can fail a run."""

    NEW = "new"
    ACCEPTED = "accepted"  # by a baseline, or because its rule is ignored
    REPAIRED = "repaired"


class Action(StrEnum):
    APPEND = "append"  # send `paths` as the API first saw them, and add `append` at the end
    PUT_BACK = "put-back"  # send what was at `paths` where and as it was first sent
    SEND_AS_RETURNED = "send-as-returned"  # send the assistant turns at `paths` as the API gave them
    STRIP = "strip"  # send the new content, and from now on leave out the thinking at `paths`
    LEAVE_OUT = "leave-out"  # from now on leave out the blocks at `paths`
    DROP_BLOCK = "drop-block"  # send the new content, and let the API drop the invalid thinking
    COMPACT = "compact"  # let the API write the summary
    START_AFRESH = "start-afresh"  # send the summary alone, with no turn kept
    BY_HAND = "by-hand"  # a change to the program, which no machine can make


class Remedy(Struct):
    action: Action
    fix: str = ""
    append: JSON | None = None
    betas: list[str] = []  # what it needs
    paths: list[str] = []
    fields: JSON = {}  # to set on the request
    declare: list[JSON] = []  # tools to add to `tools`


class Excerpt(Struct, frozen=True):
    """One changed place. Its texts may span lines."""

    path: str
    before: str | None
    after: str | None


class Location(Struct, frozen=True):
    file: str
    line: int


class Finding(Struct, eq=False):
    rule: Rule
    severity: Severity
    source: str
    requests: list[int]
    path: str
    before: str | None = None  # these two are those of the first change
    after: str | None = None
    fix: str = ""  # this, `append` and `betas` are those of the first remedy
    title: str = ""
    detail: str | None = None
    effect: str = ""
    blocks: int = 0
    cost: Cost | None = None  # None where it is unknown
    inferred: bool = False
    append: JSON | None = None
    betas: list[str] = []
    other_paths: list[str] = []
    other_sources: list[str] = []
    model: str = ""
    app: str | None = None  # the same cause in another app is another finding
    recorded: str | None = None  # what the API itself answered
    state: State = State.NEW
    fingerprint: str = ""  # the same for the same cause in any run
    remedies: list[Remedy] = []  # best first
    changes: list[Excerpt] = []
    likely_sources: list[Location] = []
    needles: list[str] = []  # the fixed text around the change, best first, to search the source for
    conversations: int = 1
    first_seen: str | None = None
    last_seen: str | None = None
    reproduce: str | None = None  # a command that shows it alone
    condition: str | None = None  # when the edit shows, as far as the passes tell
    repairable: bool = False
    needs_rule: bool = False  # a repair rule that can be drafted would make it repairable
    appended: int = 0  # the characters that the repair appends for it, which have a limit
    newest_block: bytes = b""  # the newest block that it harms; a newer one means that the edit recurred
    framework: str | None = None  # the one that made the request, if it has cures of its own
    framework_fix: str | None = None
    sent_instead: str | None = None  # by the repair
    sites: dict[str, str] = {}  # maps the digest of each changed place to a digest of the change
    outcome: str = ""  # `effect`, without the count of blocks

    def advise(self, remedies: list[Remedy]) -> None:
        self.remedies = remedies
        self.fix, self.append, self.betas = remedies[0].fix, remedies[0].append, remedies[0].betas

    def word_effect(self, outcome: str) -> None:
        self.outcome = outcome
        self.effect = outcome.format(blocks=plural(self.blocks, "thinking block"))
