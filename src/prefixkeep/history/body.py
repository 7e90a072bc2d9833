"""Decodes the body of a request, and words each fault as the API words it."""

import re
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct, field

from prefixkeep.rules.canonical import JSON, MAX_NESTING, Malformed

T = TypeVar("T")

MAX_REQUEST_BYTES = 32 * 2**20
NULL = Raw(b"null")


class Body(Struct):
    """The fields of a Messages request that we act on. The three of the prefix stay unparsed."""

    messages: list[Raw] | None = None
    system: Raw = NULL
    tools: Raw = NULL
    model: str | None = None
    max_tokens: float | None = None
    stream: bool | None = None
    thinking: JSON | None = None
    tool_choice: JSON | None = None
    output_config: JSON | None = None
    output_format: JSON | None = None
    thread: JSON | None = None
    compaction: JSON | None = None
    context_management: JSON | None = None
    fallbacks: list[JSON] | str | None = None
    mcp_servers: list[JSON] | None = None
    stop_sequences: list[str] | None = None
    cache_control: JSON | None = None
    metadata: JSON | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: float | None = None
    resumption: Any = None
    speed: Any = None
    anthropic_beta: list[str] | None = None
    anthropic_version: str | None = None
    # A recorded body may be decoded before it is known to be Bedrock Converse's.
    additional_fields: Any = field(default=None, name="additionalModelRequestFields")
    inference_config: Any = field(default=None, name="inferenceConfig")
    tool_config: Any = field(default=None, name="toolConfig")
    prompt_variables: Any = field(default=None, name="promptVariables")
    model_id: Any = field(default=None, name="modelId")


class _FamiliarBody(Body, forbid_unknown_fields=True):
    pass


_decode_any = msgspec.json.Decoder().decode
_decode_familiar = msgspec.json.Decoder(_FamiliarBody).decode


def decode_body(data: bytes) -> Body:
    try:
        return _decode_familiar(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        decode_json(data)  # an unknown field would be skipped unread, broken or not
        return decode_json(data, Body)


def decode_json(data: bytes | str | Raw, shape: type[T] | Any = Any) -> T | Any:
    try:
        return _decode_any(data) if shape is Any else msgspec.json.decode(data, type=shape)
    except msgspec.ValidationError as error:
        raise malformed(error) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Malformed("", f"The request body is not valid JSON: {error}") from None
    except RecursionError:
        raise Malformed("", f"The request body is nested more than {MAX_NESTING} levels deep") from None


def malformed(error: msgspec.ValidationError, within: str = "") -> Malformed:
    """Words a msgspec error as the API would: `messages.0.role: Field required`."""
    problem, _, place = str(error).partition(" - at `$")
    steps = [within, *re.findall(r"[^.\[\]`]+", place)]
    if named := re.fullmatch(r"Object (missing required|contains unknown) field `(.*)`", problem, re.DOTALL):
        steps.append(named[2])
        problem = "Field required" if named[1] == "missing required" else "Extra inputs are not permitted"
    return Malformed(".".join(step for step in steps if step), problem)
