"""The SDK's requests as calls. Middleware sees them before a cloud client has rewritten them."""

from typing import Any

import anthropic
import httpx2
import msgspec

from prefixkeep.middleware.clients import platform_behind
from prefixkeep.rules.platforms import Platform
from prefixkeep.support.json_values import as_plain
from prefixkeep.wire.call import Call
from prefixkeep.wire.routes import batch_of_results, find_route


def call_of(request: anthropic.APIRequest, client: Any) -> Call | None:
    """Returns the request as a call, or None unless it is for Messages, a batch or a batch's results."""
    posted = request.method.upper() == "POST" and find_route(request.path) is not None
    if not (posted or batch_of_results(request.path)):
        return None
    headers = [(name.lower(), value) for name, value in request.headers.items() if isinstance(value, str)]
    body = msgspec.json.encode(request.json, enc_hook=as_plain) if posted else b""
    call = Call.sent(request.path, headers, body)
    platform = platform_behind(client)
    call.platform = None if platform is Platform.API else platform
    return call


def as_sent(call: Call, response: httpx2.Response) -> Call:
    """Returns the call with the address, the credentials and the body that really went out."""
    request = response.request
    if find_route(str(request.url)) is None:
        return call
    sent = Call.sent(str(request.url), request.headers.multi_items(), request.content)
    sent.time = call.time
    return sent
