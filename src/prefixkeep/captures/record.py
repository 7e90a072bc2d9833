"""What a capture may hold of a call: its content whole, and of the envelope only what an audit needs."""

from contextlib import suppress
from typing import Any
from urllib.parse import quote

import msgspec

from prefixkeep.captures.formats.recorders import CAPTURE_VERSION
from prefixkeep.findings.frameworks import product_in
from prefixkeep.history.body import decode_json
from prefixkeep.rules.canonical import JSON, Malformed
from prefixkeep.rules.platforms import Platform
from prefixkeep.support.regex import lazy_regex
from prefixkeep.wire.betas import split_betas
from prefixkeep.wire.call import Call
from prefixkeep.wire.credentials import is_content, without_credentials
from prefixkeep.wire.exchange import Kind
from prefixkeep.wire.routes import batch_of_results, find_route, speaks_other_api
from prefixkeep.wire.safe_errors import safe_error

_KEY_HEADER = lazy_regex("authorization|key|token")
_ANSWER_FIELDS = ("content", "input_tokens", "inputTokens", "output", "choices")
_BATCH_FIELDS = ("type", "id", "processing_status")  # `results_url` can hold the upstream's path
_ENDINGS = {Kind.MESSAGE: "", Kind.COUNT: "/count_tokens", Kind.BATCH: "/batches"}
_BASES = {Platform.BEDROCK: "/bedrock-mantle/anthropic", Platform.FOUNDRY: "/foundry/anthropic"}
_URL = lazy_regex(r"([a-zA-Z][a-zA-Z0-9+]*://)(?:[^/?#]*@)?([^/?#]*)")


def record_of(call: Call) -> JSON:
    betas = ",".join(sorted(split_betas(call.header_lines("anthropic-beta"))))
    headers = {"anthropic-beta": betas, "user-agent": product_in(call.user_agent)}
    keys = {value.rpartition(" ")[2] for name, value in call.headers if _KEY_HEADER.search(name)}
    request = _stored_request(call)
    record = {
        "version": CAPTURE_VERSION,
        "request": request,
        "response": _stored_response(call.response, call.status, keys),
        "status": call.status,
        "headers": {name: value for name, value in headers.items() if value} or None,
        "path": _stored_path(call.url, has_body=bool(request)),
        "time": call.time,
        "account": call.account or None,
        "app": call.app or None,
    }
    return {name: value for name, value in record.items() if value is not None}


def _stored_request(call: Call) -> JSON:
    """Returns the body to store. One that is no JSON object is left out, since it could hold anything."""
    if not isinstance(call.request, bytes):
        return {}
    route = find_route(call.url)
    if route and route.kind is Kind.COUNT:  # Bedrock's has an envelope
        with suppress(Malformed):
            dialect = route.carrying(call.request).dialect
            stored: JSON = decode_json(
                dialect.rewrite(
                    call.request, route.kind, lambda body: msgspec.json.encode(_stored_body(body))
                )
            )
            return stored
    return _stored_body(call.request)


def _stored_body(data: bytes) -> JSON:
    with suppress(Malformed):
        if isinstance(body := decode_json(data), dict):
            stored: JSON = _with_bare_urls(without_credentials(body))
            return stored
    return {}


def _with_bare_urls(value: Any) -> Any:
    """Cuts each URL down to its host, since MCP servers and gateways put their secret in the rest."""
    if isinstance(value, list):
        return [_with_bare_urls(item) for item in value]
    if not isinstance(value, dict):
        return value
    stored = {}
    for name, item in value.items():
        if isinstance(item, str) and name.lower().endswith(("url", "base", "endpoint")):
            stored[name] = "".join(url.groups()) if (url := _URL.match(item)) else ""
        else:
            stored[name] = item if is_content(name) else _with_bare_urls(item)
    return stored


def _stored_response(response: Any, status: int | None, keys: set[str]) -> Any:
    """Whatever is not known to be an answer counts as an error: some gateways send those with status 200."""
    if (status or 0) >= 400:
        return safe_error(response, keys)
    if isinstance(response, list):
        return [_stored_response(item, status, keys) for item in response]
    if not isinstance(response, dict) or response.get("type") == "error":
        return safe_error(response, keys)
    if response.get("type") == "message_batch":
        return {name: response[name] for name in _BATCH_FIELDS if name in response}
    if "custom_id" in response and isinstance(result := response.get("result"), dict):
        outcome = {name: _stored_response(value, None, keys) for name, value in result.items()}
        return {"custom_id": response["custom_id"], "result": outcome}
    if response.get("type") == "message" or any(name in response for name in _ANSWER_FIELDS):
        answer = {name: response[name] for name in _ANSWER_FIELDS if name in response}
        # A gateway may add its own settings to an answer, keys and all.
        envelope = _with_bare_urls(without_credentials(response | dict.fromkeys(answer)))
        error = {"error": safe_error(response["error"], keys)} if "error" in response else {}
        return envelope | answer | error
    return safe_error(response, keys)


def _stored_path(url: str, has_body: bool) -> str:
    """Returns the plainest path with the same meaning, since the upstream's own may hold its token."""
    if batch := batch_of_results(url):
        return f"/v1/messages/batches/{batch}/results"
    route = find_route(url)
    if route is None:
        return _other_ending(url)
    if path := route.dialect.path(route.model or "", route.kind, bool(route.stream)):
        return path
    if route.platform is Platform.VERTEX:
        model = quote(route.model or "count-tokens", "@", errors="replace")
        return f"/publishers/anthropic/models/{model}:{'streamRawPredict' if route.stream else 'rawPredict'}"
    # Without a body, only the path tells an audit that the call was for Claude.
    base = "/anthropic" if "/anthropic/" in url or not has_body else ""
    return f"{_BASES.get(route.platform, base)}/v1/messages{_ENDINGS[route.kind]}"


def _other_ending(url: str) -> str:
    steps = url.partition("?")[0].rstrip("/").split("/")
    endings = ("/" + "/".join(steps[-count:]) for count in (1, 2))
    return next(filter(speaks_other_api, endings), "")
