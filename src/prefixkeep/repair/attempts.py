"""One call on its way: what to send for it, and what to tell its caller."""

from functools import partial
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from prefixkeep.findings.repairs import Outcome
from prefixkeep.history.body import decode_json
from prefixkeep.repair.answers import AnswerRewriter, StreamRewriter
from prefixkeep.repair.drafts import Draft
from prefixkeep.repair.inputs import RepairInput
from prefixkeep.repair.records import StoredReply
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.prefix import Slot
from prefixkeep.wire.betas import BINDING_CONTROLS, split_betas
from prefixkeep.wire.call import Call
from prefixkeep.wire.dialects.converse import CONVERSE
from prefixkeep.wire.routes import Route

HEADER = "x-prefixkeep-repair"


class Attempt(Struct):
    call: Call
    route: Route | None = None
    outcome: Outcome = field(default_factory=Outcome)
    given: RepairInput | None = None
    choice: Draft | None = None
    learns: bool = False
    may_retry: bool = False
    refused: list[str] = []  # the additions that the API has refused in this conversation
    obsolete: list[StoredReply] = []  # they hold what the client has taken out
    obsolete_if_answered: list[StoredReply] = []
    missing: list[Slot] = []  # the client's thinking that is not sent

    @property
    def draft(self) -> Draft | None:
        """The choice, or None if the request goes out as the client sent it."""
        return self.choice if self.choice and self.choice.changed else None

    @property
    def is_off(self) -> bool:
        return "off" in (value.strip().lower() for value in self.call.header_lines(HEADER))

    @property
    def betas(self) -> tuple[str, ...]:
        """The betas to add to the request's header."""
        in_body = self.route is not None and self.route.dialect.betas_in_body
        return self.draft.totals.betas if self.draft and not in_body else ()

    @property
    def headers(self) -> list[tuple[str, str]]:
        """The headers to add to the answer."""
        if not (self.missing and self.choice):
            return []
        return [(HEADER, f"stripped={len(self.missing)}, sent={self.choice.judgement.replayed}")]

    def body(self) -> bytes:
        """Returns what to send. Every field that the draft does not set stays as the client wrote it."""
        sent, draft, route = self.call.request, self.draft, self.route
        assert isinstance(sent, bytes)
        if not (draft and route):
            return sent
        body = route.dialect.rewrite(sent, route.kind, partial(self._rewritten, draft))
        if route.dialect.betas_in_body:
            for beta in draft.totals.betas:
                body = route.dialect.with_beta(body, route.kind, route.model or "", beta)
        return body

    def json(self, own: JSON) -> JSON:
        """Returns the same as `body`, for a request that has not been encoded yet."""
        if (draft := self.draft) is None:
            return own
        messages = list(own["messages"])
        sent = [piece.message.data if piece.raw else messages[piece.place or 0] for piece in draft.sent()]
        return _with_fields(own, draft, sent)

    def answer(self, status: int, body: bytes) -> bytes:
        if (rewriter := self._rewriter()) is None:
            return body
        return rewriter.error(body) if status >= 400 else rewriter.message(body)

    def stream(self, content_type: str, content_encoding: str) -> StreamRewriter | None:
        rewriter = None if content_encoding else self._rewriter()
        return StreamRewriter(rewriter, content_type) if rewriter else None

    def _rewriter(self) -> AnswerRewriter | None:
        if not (self.draft and self.given):
            return None
        betas = [*self.call.header_lines("anthropic-beta"), *(self.given.situation.body.anthropic_beta or ())]
        dropped = self.missing if self.missing and BINDING_CONTROLS in split_betas(betas) else []
        return AnswerRewriter(self.draft, self.given.situation.transcript, dropped)

    def _rewritten(self, draft: Draft, sent: bytes) -> bytes:
        assert self.given and self.route
        if self.route.dialect is CONVERSE:
            pieces = [(each.place or 0, each.message.data if each.raw else None) for each in draft.sent()]
            return CONVERSE.with_turns(sent, pieces)
        shortcuts = self.given.readers.parser.shortcuts
        fields, _ = shortcuts.decode_messages(sent, _fields_and_messages, lambda decoded: decoded[1])
        return msgspec.json.encode(_with_fields(fields, draft, list(map(draft.raw, draft.sent()))))


def _with_fields(own: JSON, draft: Draft, messages: list[Any]) -> JSON:
    fields = own | draft.fields | {"messages": messages}
    return {name: value for name, value in fields.items() if name not in draft.fields or value}


def _fields_and_messages(sent: bytes) -> tuple[JSON, list[Raw]]:
    fields: JSON = decode_json(sent, dict[str, Raw])
    return fields, decode_json(fields["messages"], list[Raw])
