"""A Converse request as the Messages request that Bedrock makes of it."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct

from prefixkeep.history.body import Body, decode_json
from prefixkeep.rules.canonical import JSON, Malformed, as_blocks, encode
from prefixkeep.rules.content import require
from prefixkeep.support.regex import lazy_regex
from prefixkeep.wire.dialects.converse_content import (
    as_object,
    is_block,
    member,
    read_block,
    read_list,
    renamed,
)
from prefixkeep.wire.paths import Paths

_DEFAULTS = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 4096}
_PLAINLY_MESSAGES = lazy_regex(rb'{\s*(?:"role"\s*:\s*"\w+"\s*,\s*)?"content"\s*:\s*(?:"|\[\s*{\s*"type")')
_MOVED = {
    "tools": "toolConfig.tools",
    "tool_choice": "toolConfig.toolChoice",
    "max_tokens": "inferenceConfig.maxTokens",
    **{
        name: f"additionalModelRequestFields.{name}"
        for name in ("thinking", "anthropic_beta", "output_config", "context_management")
    },
}


class _Message(Struct):
    role: str
    content: list[Any]


class _ToolConfig(Struct, rename="camel"):
    tools: Annotated[list[Any], Meta(min_length=1)] | None = None
    tool_choice: JSON | None = None


class _Request(Struct, rename="camel"):
    messages: list[_Message] | None = None
    system: list[Any] | None = None
    tool_config: _ToolConfig | None = None
    inference_config: JSON | None = None
    output_config: JSON | None = None
    additional_model_request_fields: JSON | None = None
    prompt_variables: JSON | None = None
    model_id: str | None = None


def read_request(sent: bytes) -> tuple[bytes, Paths]:
    request = decode_json(sent, _Request)
    extra = renamed(request.additional_model_request_fields or {}, reasoning_config="thinking")
    config = request.tool_config or _ToolConfig()
    skipped: dict[str, list[int]] = {}

    messages = []
    for index, message in enumerate(request.messages or ()):
        at = f"messages.{index}.content"
        content, cache_points = read_list(message.content, at, read_block)
        messages.append({"role": message.role, "content": content})
        if cache_points:
            skipped[at] = cache_points
    system, skipped["system"] = read_list(request.system or [], "system", read_block)
    tools, skipped["tools"] = read_list(config.tools or [], "toolConfig.tools", _read_tool)
    if request.prompt_variables:  # they fill in a stored prompt, which we do not see
        system.append({"type": "text", "text": encode(request.prompt_variables).decode()})

    inference = renamed(
        request.inference_config or {}, maxTokens="max_tokens", topP="top_p", stopSequences="stop_sequences"
    )
    body = _DEFAULTS | inference | extra | {"model": request.model_id, "messages": messages}
    # Anthropic's own tools, such as the text editor, can only be declared among the additional fields.
    body["tools"] = tools + _extra_list(extra.get("tools"), "tools") or None
    body["system"] = system + _extra_list(as_blocks(extra.get("system")), "system") or None
    if config.tool_choice:
        kind, choice = member(config.tool_choice)
        body["tool_choice"] = as_object(choice, f"toolConfig.toolChoice.{kind}") | {"type": kind}
    if request.output_config:
        body["output_config"] = _output_config(request.output_config, extra.get("output_config") or {})
    only_extra_tools = {"tools": "additionalModelRequestFields.tools"} if body["tools"] and not tools else {}
    return msgspec.json.encode(body), Paths(_MOVED | only_extra_tools, skipped)


def _extra_list(value: Any, name: str) -> list[JSON]:
    if not isinstance(value, list | None):
        raise Malformed(f"additionalModelRequestFields.{name}", "Input should be a valid list")
    return value or []


def _read_tool(name: str, value: Any) -> JSON:
    tool = dict(as_object(value, name))
    require(tool, "name", name)
    if name != "toolSpec":
        return tool | {"type": name}
    schema = as_object(tool.pop("inputSchema", None), "toolSpec.inputSchema")
    return tool | {"input_schema": schema.get("json")}


def _output_config(own: JSON, extra: Any) -> JSON:
    config = as_object(extra, "additionalModelRequestFields.output_config") | renamed(own)
    match config.pop("textFormat", None):
        case {"structure": {"jsonSchema": {"schema": str(schema)}}}:
            try:
                config["format"] = {"type": "json_schema", "schema": decode_json(schema)}
            except Malformed:
                at = "outputConfig.textFormat.structure.jsonSchema.schema"
                raise Malformed(at, "Input should be valid JSON") from None
    return config


class _Outline(Struct):
    content: list[dict[str, Raw]] | str | None = None


def looks_like_converse(body: Body) -> bool:
    """Tells whether a body has a field of Converse's, or only blocks without a `type`."""
    if body.inference_config is not None or body.additional_fields is not None or body.tool_config:
        return True
    try:
        return bool(body.messages) and all(map(_has_untyped_blocks, body.messages or ()))
    except Malformed:
        return False


def _has_untyped_blocks(message: Raw) -> bool:
    if _PLAINLY_MESSAGES.match(message):  # spares reading a first message that may be large
        return False
    content = decode_json(bytes(message), _Outline).content
    return isinstance(content, list) and all(
        "type" not in block and any(map(is_block, block)) for block in content
    )
