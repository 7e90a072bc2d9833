"""Checks, copies and merges the request parameters that a user passes."""

import msgspec

from prefixkeep.conversation.errors import ConversationError
from prefixkeep.conversation.state import detached
from prefixkeep.history.body import malformed
from prefixkeep.rules.canonical import JSON
from prefixkeep.wire.betas import split_betas

# These go to the SDK as they are, and are never stored: they may hold credentials.
_CALL_OPTIONS = ("extra_headers", "extra_query", "timeout")
_REFUSED = {
    "system": "`system` is frozen; use instruct()",
    "tools": "`tools` is frozen; use add_tool() or remove_tool()",
    "messages": "the conversation holds the messages; use send() or from_messages()",
    "model": "use switch_model() to change the model",
    "stream": "use stream() to stream",
    "compaction": "use compact() to compact",
    "thread": "a conversation holds its own history, so it cannot use `thread`",
    "output_format": "a class cannot be stored; give its schema in `output_config.format`",
}


class _Read(msgspec.Struct):
    """The parameters that the conversation itself looks into."""

    betas: list[str] = []
    thinking: JSON = {}
    output_config: JSON = {}
    context_management: JSON = {}
    mcp_servers: list[JSON] = []
    extra_body: JSON = {}


def split(given: JSON) -> tuple[JSON, JSON]:
    """Returns a copy of the request's parameters, and apart from them the SDK's options."""
    given = {k: v for k, v in given.items() if v is not None and type(v).__name__ not in ("NotGiven", "Omit")}
    for name in (*given, *given.get("extra_body", ())):
        if name in _REFUSED:
            raise ConversationError(_REFUSED[name])
    options = {name: given.pop(name) for name in _CALL_OPTIONS if name in given}
    params: JSON = detached(given)
    # In `extra_body` these would replace what the conversation sets.
    for name in _Read.__struct_fields__:
        if name in params.get("extra_body", ()):
            params[name] = params["extra_body"].pop(name)
    try:
        msgspec.convert(params, _Read)
    except msgspec.ValidationError as error:
        raise ConversationError(str(malformed(error))) from None
    headers = options["extra_headers"] = dict(options.get("extra_headers", {}))
    if lines := [headers.pop(name) for name in list(headers) if name.lower() == "anthropic-beta"]:
        params["betas"] = sorted(split_betas([*lines, *params.get("betas", ())]))
    return params, options


def merged(standing: JSON, given: JSON) -> JSON:
    """Lays `given` over `standing`. Betas, headers, extra fields and MCP servers add up."""
    result = standing | given
    for name in standing.keys() & given.keys():
        if name == "betas":
            result[name] = sorted({*standing[name], *given[name]})
        elif name in ("extra_headers", "extra_query", "extra_body"):
            result[name] = {**standing[name], **given[name]}
        elif name == "mcp_servers":
            servers = {server.get("name"): server for server in (*standing[name], *given[name])}
            result[name] = list(servers.values())
    return result
