"""Errors in a form that may be stored or shown.

A gateway may quote any part of a request in its error, and a key can look like anything. So an error
keeps only the words that the API's own errors are made of, and "…" stands for the rest.
"""

import re
from collections.abc import Collection
from typing import Any

from prefixkeep.support.regex import lazy_regex

_ELIDED, _KEY = "…", "[key]"
_FIELDS = ("type", "error", "errors", "message", "msg", "code", "status", "detail", "details", "error_code")
_ON_THINKING = lazy_regex("thinking|signature|block")
_WORDS = frozenset(
    re.findall(
        r"\S+",
        """
        a above accepted access account adaptive added addition after again against all allowed already also
        ambiguous an and another anthropic any api are argument array as assistant at authentication
        authorization auto available awaits bad balance base64 batch batches be bearer because bedrock been
        before behavior below beta between billing binding block blocks body bool boolean both bound budget
        but by bytes cache caching call calling calls can canceled cannot change changes characters choice
        citations clear code come compact compaction computer config conflict connection contacting contain
        content context continue continued continuing control conversation converse corresponding could
        count counting create created credentials credit custom data declared decode deep default defer
        deferred defined definition denied description detail details dictionary did differ different
        differs directive disabled display do document does download drop duplicate each earlier edits
        effort either empty emulator enable enabled encrypted end ended ending ephemeral equal error errored
        errors exceed exceeded exceeds except exception exhausted exist expected expired extra failed
        fallback fallbacks fault field fields file final fingerprint first flight float follow followed
        following for forbidden form format found foundry from gateway got greater has have header high
        holds id identifier ids if image immediately in incomplete initial inline input inputs instructions
        int integer internal invalid invoke is it item items its json key large last later latest least
        length less level levels limit list listing lists litellm loading loc long low made making malformed
        management many match max maximum may mb mcp media medium message messages metadata method minimum
        mismatch misplaced missing model modified more most msg must name named names needs nested never
        next no non none not nothing now null number object of omitted on once one only optional or original
        output overloaded param parameter params path pattern per permission permitted please position
        precede preceded precedes prefill prefix prefixkeep present previous programmatic prompt properties
        provided provider quota rate raw reason received redacted reference references remain removal remove
        reply request requests require required requires resource responding response result results
        resumption retry returned rewritten role s same schema scoped script scripted send sent sequences
        server servers service set setting should signature signed since size source starting status stay
        still stop stored str strategy stream streaming string such summarize summarized summary support
        supported supports system tag tags temperature text than that the there these they thinking this
        thread throttled throttling throughout timeout titles to token tokens too tool toolconfig tools
        toolset top trailing trigger truncated try ttl turn type unable unauthenticated unauthorized
        unavailable under unexpected unique unknown unresolved unsupported up updates upstream url use used
        user using valid validation value values version vertex was were when which whitespace window with
        within without x xhigh you your 1h 5m note order processed
        """,
    )
)
# Escapes come first: an error that a gateway has quoted as JSON is full of them.
_TOKEN = lazy_regex(r"(?P<escape>\\(?:[nrt]|u00(?:22|27|3c|3e|60)))|\w+(?:[-.+/~%@]+(?!messages\.\d)\w+)*")
_PARTS = lazy_regex(r"[-._]|(?<=[a-z])(?=[A-Z])")
_PUBLIC_NAME = lazy_regex(
    r"(?:[a-z]{1,20}_){1,4}(?:error|exception)|(?:litellm\.)?(?:[A-Z][a-z]{0,20}){1,6}(?:Error|Exception)"
    r"|(?:[a-z]+\.){0,2}claude(?:-[a-z]{1,10})?(?:-\d{1,2}){1,2}(?:-[a-z]{1,10})?(?:[-@]20\d{6})?(?:-v\d)?"
    r"|(?:[a-z]{1,20}-){1,6}20\d\d-\d\d-\d\d"
    r"|tool_addition/tool_removal|mid-conversation"
)
_NUMBER_IN_NAME = lazy_regex(r"\.\d{1,5}(?=\.|$)|_20\d{6}(?=\.|$)")  # an index, or a tool's version
_BEFORE_AMOUNT = lazy_regex(r"(?:least|most|than|between|and|size of|long:|>) $")
_AFTER_LABEL = lazy_regex(r"(?:bearer |key=|token=)$", re.IGNORECASE)
_ELISIONS = lazy_regex(rf"{_ELIDED}(?:[ :/?&=]*{_ELIDED})+")
_UNPRINTABLE = lazy_regex(rf"[^ -~\n{_ELIDED}]")


def safe_error_text(text: str, keys: Collection[str] = ()) -> str:
    """Masks all words but known ones. `keys`, the call's own credentials, go even if they look known."""

    def kept(token: re.Match[str]) -> str:
        word, before = token[0], text[max(token.start() - 10, 0) : token.start()]
        if word in keys and word.lower() not in _WORDS:
            return _KEY
        if token["escape"] or (_is_known(word) and not _AFTER_LABEL.search(before)):
            return word
        is_amount = word.isdecimal() and len(word) <= (7 if _BEFORE_AMOUNT.search(before) else 3)
        return word if is_amount else _ELIDED

    return _ELISIONS.sub(_ELIDED, _UNPRINTABLE.sub(" ", _TOKEN.sub(kept, text)))


def safe_error(body: Any, keys: Collection[str] = ()) -> Any:
    """Masks an error body of any shape. An unknown field stays only if it is about thinking."""
    if isinstance(body, str):
        return safe_error_text(body, keys)
    if isinstance(body, list):
        return [safe_error(item, keys) for item in body]
    if isinstance(body, dict):
        fields = {name: safe_error(value, keys) for name, value in body.items()}
        kept = {
            safe_error_text(name, keys): value
            for name, value in fields.items()
            if name.lower() in _FIELDS or _ON_THINKING.search(str(value))
        }
        return kept if kept or not body else {_ELIDED: _ELIDED}  # an empty error would count as none
    return _ELIDED if isinstance(body, int | float) and not 0 <= body < 1000 else body


def _is_known(word: str) -> bool:
    """Tells whether it is a listed word, a path made of such, or names an error, model or beta."""
    parts = _PARTS.split(_NUMBER_IN_NAME.sub("", word))
    return all(part.lower() in _WORDS for part in parts) or _PUBLIC_NAME.fullmatch(word) is not None
