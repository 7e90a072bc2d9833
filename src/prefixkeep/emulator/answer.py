"""What the emulator makes of a request."""

from msgspec import Struct, field

from prefixkeep.emulator.script import Step
from prefixkeep.rules.binding import BoundReply
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.judge import Judgement
from prefixkeep.wire.errors import ApiError


class Answer(Struct):
    judgement: Judgement | None = None
    error: ApiError | None = None
    message: JSON = {}
    opening: JSON = {}  # what `message_start` says differently
    bound: BoundReply | None = None
    step: Step = field(default_factory=Step)
    reply: JSON | None = None  # the message in the client's form
    events: list[JSON] | None = None  # the same for a client that streams, up to any cut
