"""A cause: one independent reason for which blocks fail or are lost."""

from msgspec import Struct, field

from prefixkeep.changes.change import Change, How
from prefixkeep.diagnosis.places import Place
from prefixkeep.findings.catalog import Rule
from prefixkeep.findings.finding import UNSEEN_SITE
from prefixkeep.history.replies import Replies, Reply
from prefixkeep.rules.binding import Basis, Origin
from prefixkeep.rules.judge import Difference, Ruling
from prefixkeep.rules.prefix import Node

UNSEEN = [Place(UNSEEN_SITE)]


class Cause(Struct):
    rule: Rule
    path: str
    blocks: list[bytes] = []  # the ids of those that it harms
    part: Difference | None = None
    origin: Origin | None = None
    change: Change | None = None
    detail: str | None = None
    places: list[Place] = field(default_factory=lambda: [Place("")])
    fix: str | None = None  # where the rule's own does not fit
    oldest: Origin | None = None  # of the request's first block, whether or not that is harmed
    inferred: bool = False
    recorded: str | None = None  # what the API itself answered
    lasted: bool = False  # what is gone had stayed beyond its own turn
    not_claudes: list[str] = []  # the paths of blocks that Claude was not seen to make, if it is about one
    empty: bool = False  # the blocks that are lost had no text
    after_fallback: bool = False
    stripped: list[tuple[Node, Reply]] = []  # the turns that lack thinking, each with its reply
    latest: list["Cause"] = []  # what the newest failing block shows at the same place
    since_last_reply: bool = True  # it shows at the newest failing block, and not only at older ones

    @property
    def how(self) -> How:
        return self.change.how if self.change else How.PLAIN

    @property
    def role(self) -> str:
        return self.change.role if self.change else ""


def ids_of(rulings: list[Ruling]) -> list[bytes]:
    return [ruling.binding.id for ruling in rulings if ruling.binding]


def origin_of(ruling: Ruling, replies: Replies) -> Origin | None:
    return replies.origin(ruling.binding.id) if ruling.binding else None


def cause_of(
    rule: Rule, path: str, rulings: list[Ruling], replies: Replies, part: Difference | None = None
) -> Cause:
    """Returns a cause that harms the blocks of these rulings."""
    inferred = all(ruling.binding and ruling.binding.basis is not Basis.RESPONSE for ruling in rulings)
    origin = origin_of(rulings[0], replies) or origin_of(rulings[-1], replies)
    return Cause(rule, path, ids_of(rulings), part, origin, inferred=inferred)
