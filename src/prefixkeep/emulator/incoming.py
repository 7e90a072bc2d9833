"""A request as it reached the emulator, whichever platform's route it took."""

from msgspec import Struct

from prefixkeep.history.body import Body
from prefixkeep.history.parse import Parser
from prefixkeep.rules.platforms import Platform
from prefixkeep.wire.betas import split_betas
from prefixkeep.wire.call import Call
from prefixkeep.wire.dialects.messages import Dialect
from prefixkeep.wire.errors import ApiError, unsupported
from prefixkeep.wire.exchange import Kind
from prefixkeep.wire.paths import Paths
from prefixkeep.wire.routes import Route, platform_of


class Incoming(Struct):
    call: Call
    sent: bytes  # the body in the client's own form
    raw: bytes  # the Messages body, out of any envelope
    body: Body
    kind: Kind
    platform: Platform
    model: str
    betas: frozenset[str]
    version: str
    stream: bool
    dialect: Dialect
    paths: Paths
    strict: bool  # go by the docs where the live API was seen to take more


def read_incoming(parser: Parser, call: Call, route: Route, strict: bool) -> Incoming:
    sent, dialect, kind = call.request, route.dialect, route.kind
    assert isinstance(sent, bytes)
    if dialect.is_other_vendor(route.model or ""):
        raise unsupported("models other than Claude")
    raw, paths = dialect.read_request(sent, kind)
    body = parser.decode(raw)
    model = route.model or body.model or ""
    platform = platform_of(route, model)
    if platform is not route.platform and route.platform is Platform.API:  # a cloud's id means nothing here
        raise ApiError(f"model: {model}", 404)
    on_vertex = platform is Platform.VERTEX
    in_body = dialect.betas_in_body or on_vertex
    version = body.anthropic_version if in_body else "".join(call.header_lines("anthropic-version")[:1])
    if version is None:
        raise ApiError("anthropic_version: Field required")
    if body.stream and kind is Kind.BATCH:
        raise ApiError("stream: streaming is not supported in a batch")
    lines = body.anthropic_beta if dialect.betas_in_body else call.header_lines("anthropic-beta")
    betas = split_betas(lines[:1] if on_vertex else lines) if lines else frozenset()
    stream = bool(body.stream if route.stream is None else route.stream) and kind is Kind.MESSAGE
    return Incoming(
        call, sent, raw, body, kind, platform, model, betas, version, stream, dialect, paths, strict
    )
