"""What the prose of a request gives away: that it asks for a summary, or that a tool has failed.

These are guesses. They steer made-up replies, describe what a run reached, and choose between two names for
an edit. No verdict rests on them.
"""

from prefixkeep.rules.canonical import JSON
from prefixkeep.support.regex import lazy_regex

_ENDS = 2000  # an instruction stands before or after the transcript that it is about
_HISTORY = r"(?:conversation|transcript|history|session|discussion|dialog(?:ue)?|chat|messages above|so far)"
_MAKE = r"\b(?:write|create|provide|produce|generate|give me|make|update)"
_ASKS_FOR_SUMMARY = lazy_regex(
    rf"\b(?:summari[sz]es?|condense|compress|recap) (?:[\w']+ ){{0,4}}{_HISTORY}"
    rf"|{_MAKE} (?:[\w,-]+ ){{0,5}}summary of (?:[\w']+ ){{0,4}}{_HISTORY}"
    rf"|{_MAKE} (?:[\w,-]+ ){{0,4}}(?:continuation|checkpoint|hand-?off|context|{_HISTORY}) summary"
    rf"|\bextract (?:[\w/,-]+ ){{0,8}}from (?:the|this|our) {_HISTORY}"
    rf"|{_HISTORY} to summari[sz]e"
)
_SUMMARY = lazy_regex(r"(?i)\bsummary\b")
_KEY_WORDS = ("summar", "condense", "compress", "recap", "extract")
_ERROR = lazy_regex(
    r"\W*(?:"
    r"(?:tool[ _])?(?:use_|call )?(?:error|exception|failure|fatal)"
    r"(?:[:>!]|$| (?:\w+ing|in|on|while|from|code)\b)"
    r"|error[\"']: *(?!null|none|false|\"\"|''|0)\S"
    r"|[\w.]+(?:error|exception)[:(]|traceback \(most|an? (?:\w+ )?(?:error|exception) (?:has )?occurred"
    r"|(?:failed|unable) to |(?:we |i )?(?:cannot|can't|could not) |(?:invalid|unknown) \w+|no such "
    r"|\d+ validation errors? |permission denied"
    r"|(?:\S+ ){1,4}(?:not found|does not exist|is not (?:a )?valid)"
    r")"
)


def ends_of(text: str) -> str:
    return text if len(text) <= 2 * _ENDS else f"{text[:_ENDS]}\n{text[-_ENDS:]}"


def asks_for_summary(text: str) -> bool:
    text = ends_of(text).lower()
    return any(map(text.__contains__, _KEY_WORDS)) and bool(_ASKS_FOR_SUMMARY.search(text))


def mentions_summary(text: str) -> bool:
    return bool(_SUMMARY.search(text))


def result_text(result: JSON) -> str:
    """Returns the first text of a `tool_result` block."""
    content = result.get("content")
    if isinstance(content, list):
        content = next((part["text"] for part in content if isinstance(part, dict) and "text" in part), "")
    return content if isinstance(content, str) else ""


def has_failed(result: JSON) -> bool:
    """Says whether a result is an error. Many frameworks send one as ordinary text, so that counts too."""
    return result.get("is_error") is True or bool(_ERROR.match(result_text(result)[:120].lower()))
