"""Which call a URL stands for, on the Claude API and on each cloud platform."""

from functools import lru_cache
from urllib.parse import unquote

from msgspec import Struct

from prefixkeep.rules.platforms import Platform
from prefixkeep.support.regex import lazy_regex
from prefixkeep.wire.dialects.bedrock import BEDROCK
from prefixkeep.wire.dialects.converse import CONVERSE, counts_converse
from prefixkeep.wire.dialects.messages import MESSAGES, Dialect
from prefixkeep.wire.exchange import Kind

_BEDROCK = lazy_regex(
    r"/model/(.{1,4096})/(invoke|invoke-with-response-stream|count-tokens|converse|converse-stream)$"
)
_VERTEX = lazy_regex(r"/publishers/anthropic/models/([^/]+):(rawPredict|streamRawPredict)$")
_MESSAGES = lazy_regex(r"/messages(/count_tokens|/batches)?$")
_OTHER_APIS = ("/chat/completions", "/responses", "/complete", "/api/chat")
_FOUNDRY = lazy_regex(r"\.azure\.com/|/foundry/|/anthropic(/v1)?/messages")
_BATCHES = lazy_regex(r"/messages/batches(/[^/]+(/cancel)?)?$")
_BATCH_RESULTS = lazy_regex(r"/messages/batches/([^/]+)/results$")


class Route(Struct, frozen=True):
    kind: Kind
    platform: Platform
    model: str | None = None  # where the URL names it
    stream: bool | None = None  # where the URL decides it
    dialect: Dialect = MESSAGES

    def carrying(self, sent: bytes) -> "Route":
        """Returns the route for this body, since on Bedrock's CountTokens only that shows the dialect."""
        if self.dialect is BEDROCK and self.kind is Kind.COUNT and counts_converse(sent):
            return converse_route(Kind.COUNT, self.model)
        return self


def converse_route(kind: Kind, model: str | None = None, stream: bool = False) -> Route:
    return Route(kind, Platform.CONVERSE, model, stream, CONVERSE)


@lru_cache(maxsize=256)
def find_route(url: str) -> Route | None:
    """`url` may be whole or just a path."""
    url = unquote(url[:2048].partition("?")[0]).rstrip("/")
    if match := _BEDROCK.search(url):
        model, action = match.groups()
        kind = Kind.COUNT if action == "count-tokens" else Kind.MESSAGE
        if action.startswith("converse"):
            return converse_route(kind, model, action.endswith("stream"))
        return Route(kind, Platform.BEDROCK, model, action.endswith("stream"), BEDROCK)
    if match := _VERTEX.search(url):
        if match[1] == "count-tokens":
            return Route(Kind.COUNT, Platform.VERTEX)
        return Route(Kind.MESSAGE, Platform.VERTEX, match[1], match[2] == "streamRawPredict")
    if match := _MESSAGES.search(url):
        kind = {None: Kind.MESSAGE, "/count_tokens": Kind.COUNT, "/batches": Kind.BATCH}[match[1]]
        if "bedrock-mantle" in url:
            return Route(kind, Platform.BEDROCK)
        return Route(kind, Platform.FOUNDRY if _FOUNDRY.search(url) else Platform.API)
    return None


@lru_cache(maxsize=256)
def platform_of(route: Route | None, model: str) -> Platform:
    """Bedrock Mantle and Foundry share a path, and a gateway's says nothing. Then the model's id decides."""
    platform = route.platform if route else Platform.API
    if platform in (Platform.BEDROCK, Platform.CONVERSE, Platform.VERTEX):
        return platform
    if "anthropic.claude" in model:
        return Platform.BEDROCK
    return Platform.VERTEX if "@" in model and platform is Platform.API else platform


def describes_batches(path: str) -> bool:
    return _BATCHES.search(path) is not None


@lru_cache(maxsize=256)
def batch_of_results(url: str) -> str | None:
    match = _BATCH_RESULTS.search(url.partition("?")[0])
    return match[1] if match else None


@lru_cache(maxsize=256)
def speaks_other_api(url: str) -> bool:
    return url.partition("?")[0].rstrip("/").endswith(_OTHER_APIS)
