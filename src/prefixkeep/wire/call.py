"""An HTTP call as it was seen or recorded, before it is known to be a Messages exchange."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

import msgspec
from msgspec import Struct

from prefixkeep.history.body import MAX_REQUEST_BYTES, Body, decode_json
from prefixkeep.history.parse import Request
from prefixkeep.rules.canonical import JSON, Malformed
from prefixkeep.rules.content import read_message
from prefixkeep.rules.platforms import Platform
from prefixkeep.rules.prefix import ROOT, Node, extend
from prefixkeep.support.compression import decompress_body
from prefixkeep.support.json_values import dict_or_empty, list_or_empty
from prefixkeep.wire.accounts import account_of
from prefixkeep.wire.errors import Complaint, about_thinking, status_of
from prefixkeep.wire.exchange import Kind, known_transformations
from prefixkeep.wire.framing import read_response

_MAX_APP_NAME = 100


class Call(Struct):
    """An HTTP call as it was seen or recorded. Its URL may be missing or redacted."""

    request: Body | bytes
    response: Any = None
    status: int | None = None
    url: str = ""
    time: str | None = None
    account: str = ""
    headers: Sequence[tuple[str, str]] = ()  # of the request, with names in lower case
    platform: Platform | None = None  # where it is known although the URL does not show it
    parsed: tuple[Body, Request] | None = None  # where the repair has already read it
    app: str = ""  # the program that made it, where the user has said what names that
    user_agent: str = ""

    @classmethod
    def sent(cls, url: str, headers: Sequence[tuple[str, str]], body: bytes) -> "Call":
        """Returns a call that is being made now."""
        call = cls(body, url=url, time=now(), account=account_of(url, headers), headers=headers)
        call.user_agent = dict(headers).get("user-agent", "")
        return call

    def answered(self, status: int | None, body: bytes, content_encoding: str = "") -> None:
        self.status = status
        self.response = read_response(decompress_body(body, 2 * MAX_REQUEST_BYTES, content_encoding))

    def header_lines(self, name: str) -> list[str]:
        return [value for own, value in self.headers if own == name]


def encoded(body: Any) -> bytes:
    """Returns a body as JSON text, unless it is bytes already."""
    return body if isinstance(body, bytes) else msgspec.json.encode(body)


def app_name(value: object) -> str:
    """Returns a header's or a field's value as an app's name. Clients choose it, so its length is limited."""
    return str(value).strip()[:_MAX_APP_NAME] if type(value) in (str, int) else ""


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


class Unchecked(StrEnum):
    """Why a request could hide an edit."""

    OTHER_API = (
        "they reach Claude through another API's format, such as OpenAI's chat format; "
        "record behind the gateway, with `prefixkeep proxy --record`"
    )
    BODY_ELSEWHERE = "their body is in an S3 object that is not in the audited folder; copy it there"
    ABRIDGED = "the log has shortened, redacted or left out a part of them"
    UNPAIRED = "their response cannot be matched to a request; log both in one record, or with one `id`"
    SYSTEM_NOT_LOGGED = (
        "the log has no system prompt, and LiteLLM before 1.115 leaves out one that is a list of blocks; "
        "record with `prefixkeep proxy --record`"
    )
    MAYBE_STRIPPED = (
        "they replay no thinking, and LiteLLM logs just its retry without thinking after a 400 for an edit"
    )
    PI_WITHOUT_SYSTEM = (
        "this pi session lacks their system prompt, which older releases of pi did not store; "
        "record the requests with `prefixkeep proxy --record`"
    )
    TRANSCRIPT = (
        "only the API's own drops are read from a Claude Code transcript or `stream-json` output; "
        "record the requests with `prefixkeep proxy --record`"
    )
    NO_BODY = "their body was not recorded"
    MALFORMED = "they are malformed"
    THREAD = "they continue a thread whose start was not seen"
    MISSED = "they were forwarded, but the observer could not read them or was behind"
    UNVERIFIABLE = "their newest thinking block is unverifiable"
    CACHE = "the request that they go on from was not found, so their use of the cache was not checked"
    REFUSED = "refused as invalid, so what the conversation would have gone on to do was not seen"


class Unread(Struct):
    """A call to Claude whose request we cannot make out."""

    reason: Unchecked
    call: Call
    model: str = ""
    kind: Kind = Kind.MESSAGE
    source: str = ""
    index: int = 0  # 0 for a call in another API's format, since only Messages calls are numbered

    @property
    def status(self) -> int | None:
        return status_of(self.call.status, self.call.response)

    @property
    def time(self) -> str | None:
        return self.call.time

    @property
    def app(self) -> str:
        return self.call.app

    @property
    def complaint(self) -> Complaint | None:
        return about_thinking(self.call.response) if (self.status or 0) >= 400 else None

    @property
    def transformations(self) -> list[JSON] | None:
        return known_transformations(as_response(self.call.response))

    def body(self) -> Any:
        """Returns the request as plain JSON, or None if it is not even that."""
        with suppress(Malformed):
            return decode_json(encoded(self.call.request))
        return None

    def history(self) -> tuple[list[Node], list[Node]]:
        """Returns the messages before the first that cannot be read, and the readable ones behind it."""
        before: list[Node] = []
        behind: list[Node] = []
        node, found = ROOT, before
        for message in list_or_empty(dict_or_empty(self.body()).get("messages")):
            try:
                found.append(node := extend(node, read_message(message)))
            except Malformed:
                found = behind
        return before, behind


def as_response(response: Any) -> JSON | None:
    """Returns a response as an object. Google wraps an error in a list, and gateways send bare text."""
    if isinstance(response, dict):
        return response
    return {"error": response} if response and isinstance(response, list | str) else None
