"""The SDK's requests as calls. Middleware sees them before a cloud client has rewritten them."""

import anthropic
import httpx2
import msgspec

from prefixkeep.rules.platforms import Platform, platform_of_client
from prefixkeep.wire.call import Call
from prefixkeep.wire.routes import batch_of_results, find_route, platform_of


class Calls:
    def __init__(self) -> None:
        self._platforms: dict[str, Platform] = {}  # by `User-Agent`, where a response has shown it

    def before(self, request: anthropic.APIRequest) -> Call | None:
        """None unless it is a Messages call, a batch, or a batch's results."""
        posted = request.method.upper() == "POST" and find_route(request.path) is not None
        if not (posted or batch_of_results(request.path)):
            return None
        headers = [(name.lower(), value) for name, value in request.headers.items() if isinstance(value, str)]
        call = Call.sent(request.path, headers, msgspec.json.encode(request.json) if posted else b"")
        agent = dict(headers).get("user-agent", "")
        platform = self._platforms.get(agent) or platform_of_client(agent)
        call.platform = None if platform is Platform.API else platform
        return call

    def as_sent(self, call: Call, response: httpx2.Response) -> Call:
        """With the address, the credentials and the body that really went out."""
        request = response.request
        route = find_route(str(request.url))
        if route is None:
            return call
        self._platforms[request.headers.get("user-agent", "")] = platform_of(route, "")
        sent = Call.sent(str(request.url), request.headers.multi_items(), request.content)
        sent.time = call.time
        return sent
