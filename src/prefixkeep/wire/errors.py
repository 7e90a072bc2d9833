"""The API's error shape, and the texts that clients match on."""

import re
from enum import Enum
from typing import NamedTuple

from prefixkeep.rules.canonical import JSON, Malformed, encode
from prefixkeep.rules.judge import Difference, Judgement
from prefixkeep.rules.prefix import Node, Slot, folded_path
from prefixkeep.support.regex import lazy_regex
from prefixkeep.wire.betas import BINDING_CONTROLS

BAD_SIGNATURE = "Invalid `signature` in `thinking` block"
DIFFERENT_CONVERSATION = "The block is bound to a different conversation"
PREFIX_MISMATCH = (
    f"{BAD_SIGNATURE}. {DIFFERENT_CONVERSATION}. "
    'Remove the block, or set `thinking.block_binding.prefix_mismatch_behavior` to "drop_block".'
)
NEEDS_HEADER = f"That setting requires the `{BINDING_CONTROLS}` value in the `anthropic-beta` header."
CANNOT_BE_MODIFIED = (
    "`thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified. "
    "These blocks must remain as they were in the original response."
)
SYSTEM_DIFFERS = "The `system` prompt differs from the one this block was created with."
TOOLS_DIFFER = "The `tools` list differs from the one this block was created with."
SYSTEM_AND_TOOLS_DIFFER = (
    "The `system` prompt and the `tools` list both differ from when this block was created."
)
TOOLS_AND_MESSAGES_DIFFER = (
    "The `tools` list and the earlier `messages` both differ from when this block was created."
)
ALL_DIFFER = (
    "The `system` prompt, the `tools` list and the earlier `messages` all differ from when this block was "
    "created."
)
CONTENT_DIFFERS = "Content before this block differs from when it was created, first at `{}`."
CONTENT_REWRITTEN = "Content before this block was rewritten since it was created, first at `{}`."
CONTENT_INSERTED = (  # only the middle of this sentence, and its path, have been reported
    "This request has content before this block that was not present when it was created, first at `{}`."
)
CONTENT_MISSING = (
    "Content that preceded this block when it was created is missing from this request, starting at `{}`."
)
PREDECESSOR_MISSING = (
    "The `thinking` block that preceded this one when it was created is missing from this request."
)
NO_LONGER_FIRST = (
    "This block was created as the first `thinking` block after its prompt, but another one now precedes it."
)
_DIFFERENCES = (
    *(SYSTEM_DIFFERS, TOOLS_DIFFER, SYSTEM_AND_TOOLS_DIFFER, TOOLS_AND_MESSAGES_DIFFER, ALL_DIFFER),
    *(CONTENT_DIFFERS, CONTENT_REWRITTEN, CONTENT_INSERTED, CONTENT_MISSING),
    *(PREDECESSOR_MISSING, NO_LONGER_FIRST),
)
UNKNOWN_TOOL = "tool_addition/tool_removal references unknown tool"
EXTRA_INPUT = "Extra inputs are not permitted"

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    405: "invalid_request_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
INVALID = (400, 413)  # the statuses of a request that would be refused however often it was sent
FINAL = (*INVALID, 404)  # and that of one whose model, route or file does not exist
_SERVER_FAULTS = ("api_error", "timeout_error", "billing_error")


class Fault(Enum):
    PREFIX = "prefix"
    SIGNATURE = "signature"
    MODIFIED = "modified"


class Complaint(NamedTuple):
    """A refusal that is about thinking. It holds nothing of the response but a path and our own words."""

    fault: Fault
    path: str
    phrase: str
    differs: str = ""  # the sentence in which a prefix 400 says what is not as it was


# The prefix 400 begins like the signature 400, so it comes first.
_COMPLAINTS = {
    DIFFERENT_CONVERSATION: Fault.PREFIX,
    BAD_SIGNATURE: Fault.SIGNATURE,
    "Invalid `data` in `redacted_thinking` block": Fault.SIGNATURE,
    "Invalid `signature` in `compaction` block": Fault.SIGNATURE,
    "does not match its `signature`": Fault.SIGNATURE,
    "thinking.signature: Field required": Fault.SIGNATURE,
    "redacted_thinking.data: Field required": Fault.SIGNATURE,
    "blocks in the latest assistant message cannot be modified": Fault.MODIFIED,
}
# How the API's other 400s begin: with a field of the request, or in known words.
_STRAY_RESULT = lazy_regex(r"messages\.(\d{1,9})\.content\.\d+: unexpected `tool_use_id`")
_OTHER_CAUSE = lazy_regex(
    r"(?:The model returned the following errors: )?`?(?:"
    r"(?:messages|system|tools|tool_choice|thinking|model|max_tokens|temperature|top_[pk]|stop_sequences"
    r"|metadata|output_config|context_management|compaction|fallbacks|resumption|thread|mcp_servers)"
    r"(?:\.[\w…]+)*(?::|` ) ?[`'\w]"
    r"|prompt is too long|Input is too long|Your credit balance is too low|A maximum of \d+ blocks"
    r"|This model does not support|At least one tool must|The tool(?:Config|Result|Use) |Expected toolResult"
    r"|[\w`'./ -]+ (?:requires anthropic-beta|is not supported on this model|is not available on)"
    r")"
)


class ApiError(Exception):
    def __init__(self, message: str, status: int = 400, code: str | None = None) -> None:
        super().__init__(message)
        self.message, self.status, self.code = message, status, code

    @classmethod
    def of(cls, fault: "ApiError | Malformed") -> "ApiError":
        return fault if isinstance(fault, ApiError) else cls(str(fault))

    def body(self, request_id: str | None = None) -> JSON:
        error: JSON = {"type": ERROR_TYPES.get(self.status, "api_error"), "message": self.message}
        if self.code:
            error["details"] = {"error_code": self.code}
        return {"type": "error", "error": error, "request_id": request_id}


def unsupported(what: str, status: int = 400) -> ApiError:
    return ApiError(f"prefixkeep's emulator does not support {what}", status)


def error_message(response: JSON | None) -> str:
    """Returns the text of an error body, in the Claude API's shape or in Bedrock's."""
    error = (response or {}).get("error", response)
    return str(error.get("message") or "") if isinstance(error, dict) else str(error or "")


def status_of(status: int | None, response: object) -> int | None:
    """Returns the status, taking it from the error's type where a stream, batch or log gives none."""
    if (status or 0) >= 400 or not isinstance(response, dict) or not response:
        return status
    error = response.get("error")
    if response.get("type") != "error" and (not error or "content" in response):
        return status or 200
    kind = error.get("type") if isinstance(error, dict) else None
    known = [number for number, name in ERROR_TYPES.items() if name == kind]
    return known[0] if known else 500 if kind in _SERVER_FAULTS else 400


def about_thinking(response: object) -> Complaint | None:
    """Returns what an error says about thinking, however a gateway has wrapped or quoted it."""
    text = encode(response).decode()
    for phrase, kind in _COMPLAINTS.items():
        if phrase in text:
            return Complaint(kind, path_in(text), phrase, _what_differs(text))
    return None


def _what_differs(text: str) -> str:
    """Returns a known sentence only, since a gateway may have added anything to the error."""
    for sentence in _DIFFERENCES:
        opening, placeholder, _ = sentence.partition("{}")
        _, found, rest = text.partition(opening)
        if found and not placeholder:
            return sentence
        if found and (path := re.match(r"messages(?:\.\d{1,9}(?:\.content\.\d{1,9})?)?", rest)):
            return sentence.format(path[0])
    return ""


def names_other_cause(message: str, judgement: Judgement) -> bool:
    """Tells whether a 400 says, in the API's words, that it is not about the request's thinking blocks."""
    if UNKNOWN_TOOL in message:  # which is the edit's own doing, if the tool has left `tools`
        return not any(Difference.TOOLS in ruling.parts for ruling in judgement.failing)
    if (stray := _STRAY_RESULT.match(message)) and judgement.failing:
        # So is a result without its call, if a window has cut between them, before the thinking that fails.
        first = judgement.failing[0]
        return not (Difference.MESSAGES in first.parts and int(stray[1]) < first.slot.message)
    slots = [ruling.slot for ruling in judgement.failing[:1]] + [slot for _, slot in judgement.flaws[:1]]
    blamed = [error_path(judgement.transcript.nodes, slot) for slot in slots]
    return bool(_OTHER_CAUSE.match(message)) and "signature" not in message and path_in(message) not in blamed


def path_in(message: str) -> str:
    """Returns the block that a 400 names."""
    match = re.search(r"messages\.\d+\.content\.\d+(?=[:.])", message)
    return match[0] if match else "messages"


def mismatch_path(judgement: Judgement) -> str | None:
    """Returns the path that a prefix 400 names, if any block fails."""
    failing = judgement.failing
    return error_path(judgement.transcript.nodes, failing[0].slot) if failing else None


def error_path(nodes: list[Node], slot: Slot) -> str:
    """Returns the path as a 400 gives it, with system messages and same-role neighbours folded."""
    return folded_path(nodes[slot.message], slot.block.index)
