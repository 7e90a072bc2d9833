"""Takes a call through the plan, and learns from its answer. No fault of ours or of the store gets out."""

import logging
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import filterfalse
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from prefixkeep.diagnosis.remedies import not_repaired
from prefixkeep.findings.repairs import Outcome
from prefixkeep.history.body import Body, decode_json
from prefixkeep.history.parse import Parser
from prefixkeep.repair import plan as plans
from prefixkeep.repair.drafts import Reading
from prefixkeep.repair.learning import learn
from prefixkeep.repair.memory import DEFAULT_EXPIRY, Memory, StoreFault
from prefixkeep.repair.paths import Numbering
from prefixkeep.repair.plan import Plan, Question
from prefixkeep.repair.recognition import Known
from prefixkeep.repair.rounds import Rounds, plain_keys
from prefixkeep.rules.canonical import Malformed
from prefixkeep.rules.judge import Recipient, Validity
from prefixkeep.rules.models import Models
from prefixkeep.support.memo import Memo
from prefixkeep.support.regex import lazy_regex
from prefixkeep.support.text import plural
from prefixkeep.wire import errors
from prefixkeep.wire.accounts import second_credential
from prefixkeep.wire.call import Call, as_response
from prefixkeep.wire.exchange import Kind
from prefixkeep.wire.routes import Route, find_route, platform_of

log = logging.getLogger("prefixkeep")

DEFAULT_STORE = "sqlite:///prefixkeep-repair.db"
SWITCH = "x-prefixkeep-repair"
_COUNTED_BLOCKS = 50_000
_ABOUT_APPENDS = lazy_regex(r"role\W+system|tool_addition|tool_removal|anthropic.beta|beta flag")


class Attempt(Struct):
    """One call on its way: what to send, and what is needed to learn from the answer."""

    call: Call
    body: bytes  # to send
    betas: list[str] = []  # to add to the header
    outcome: Outcome = field(default_factory=Outcome)
    route: Route | None = None
    question: Question | None = None
    plan: Plan | None = None
    learns: bool = False
    may_retry: bool = False

    @property
    def owner(self) -> str:
        """Whose replies it may be given."""
        return self.call.account + second_credential(self.call.headers)

    @property
    def numbering(self) -> Numbering | None:
        if not (self.plan and self.question and self.plan.draft.changed):
            return None
        return Numbering(self.plan.draft.sent(), self.question.request.tail.path())

    def renumbered(self, status: int, body: bytes) -> bytes:
        """A whole response, with the client's own paths in it."""
        numbering = self.numbering if status >= 400 or b"input_transformations" in body else None
        if numbering is None:
            return body
        return numbering.in_error(body) if status >= 400 else numbering.in_message(body)


class Repairer:
    def __init__(
        self,
        store: str | None,
        *,
        expiry: int = DEFAULT_EXPIRY,
        keep: Iterable[str] = (),
        models: Models | None = None,
    ) -> None:
        """Raises `ValueError` for a pattern or a URL that can never work. Without a store it uses memory."""
        try:
            self._keep = [re.compile(pattern) for pattern in keep]
        except re.error as error:
            raise ValueError(f"{error.pattern!r} is not a regular expression: {error}") from None
        self._memory = _open_memory(store, expiry)
        self._models = models or Models()
        self._parser = Parser()
        self._rounds = Rounds(self._parser)
        self._kept: Memo[int, bool] = Memo(_COUNTED_BLOCKS)  # these two have been counted
        self._stripped: Memo[int, bool] = Memo(_COUNTED_BLOCKS)
        self._lock = threading.Lock()  # for the readers; never held while the store is asked
        self._last_fault = ""

    def check_store(self) -> None:
        """Raises `StoreFault` if it cannot be used now."""
        self._memory.purge()

    def close(self) -> None:
        self._memory.close()

    def prepare(self, call: Call) -> Attempt:
        assert isinstance(call.request, bytes)
        attempt = Attempt(call, call.request, route=find_route(call.url))
        with self._contained(attempt):
            self._prepare(attempt)
        return attempt

    def retry(self, attempt: Attempt, status: int, response: Any) -> bool:
        """Whether to send `attempt` once more, now without thinking: an earlier repair may be the cause."""
        question, plan = attempt.question, attempt.plan
        if status < 400 or not (attempt.may_retry and question):
            return False
        numbering = attempt.numbering
        complaint, text = errors.about_thinking(response), errors.error_message(as_response(response))
        appended = status == 400 and plan is not None and plan.draft.has_appends
        our_fault = appended and numbering and (numbering.is_ours(text) or _ABOUT_APPENDS.search(text))
        if not (our_fault or (complaint and (complaint.fault is errors.Fault.PREFIX or numbering))):
            return False
        attempt.may_retry = False
        with self._contained(attempt), self._lock:
            bare = plans.afresh(question, without_thinking=True)
            bare.obsolete = plans.everything(question)
            self._adopt(attempt, bare)
            attempt.outcome.retried_after, attempt.outcome.loses = as_response(response) or {}, True
            log.warning("repair: the API refused a request, so it is sent once more without its thinking")
            return True
        return False

    def finish(self, attempt: Attempt, status: int | None, response: Any) -> None:
        """To be called before the client has the whole answer, since its next request may follow at once."""
        question, plan = attempt.question, attempt.plan
        self._count(attempt)
        if not (question and plan and attempt.learns):
            return
        with self._contained(attempt):
            with self._lock:
                learnt = learn(question, plan, response) if status == 200 else None
            if learnt:
                self._memory.add(learnt[0], attempt.owner, learnt[1], plan.chain)
        with self._contained(attempt):
            if plan.obsolete:
                self._memory.erase(plan.obsolete)
            if plan.base and plan.rewrites_base:
                self._memory.erase_text(plan.base)

    @contextmanager
    def _contained(self, attempt: Attempt) -> Iterator[None]:
        try:
            yield
        except Malformed:  # the API will say what is wrong with it
            pass
        except Exception as error:  # the text of any other could quote a conversation
            cause = (
                str(error)
                if isinstance(error, StoreFault)
                else f"a fault of its own ({type(error).__name__})"
            )
            attempt.outcome.faults.append("store" if isinstance(error, StoreFault) else "internal")
            if cause != self._last_fault:
                log.warning("repair: %s; requests may go out as the client sent them", cause)
            self._last_fault = cause

    def _prepare(self, attempt: Attempt) -> None:
        call, route, outcome = attempt.call, attempt.route, attempt.outcome
        if route is None:
            return
        outcome.untouched = not_repaired(route.kind, route.carrying(attempt.body).platform)
        if outcome.untouched:  # its body is no Messages request
            return
        with self._lock:
            body = self._parser.decode(route.dialect.read_request(attempt.body, route.kind)[0])
            question = attempt.question = self._question(call, route, body)
        is_off = "off" in (value.strip().lower() for value in call.header_lines(SWITCH))
        attempt.may_retry = not (is_off or question.request.continues)
        outcome.untouched = not_repaired(route.kind, route.platform, bool(body.thread))
        if outcome.untouched:
            return
        question = attempt.question = self._knowing(question, attempt.owner)
        whole = question if is_off else self._rejoined(question, attempt.owner)
        with self._lock:
            if is_off:
                plan = plans.untouched(question)
                plan.obsolete, outcome.untouched = plans.everything(question), f"`{SWITCH}: off`"
            elif not question.recipient.model.checks:
                plan = plans.untouched(question)
                plan.obsolete = plans.withdrawn(whole)
            else:
                attempt.question = whole
                plan = plans.plan(whole)
            self._adopt(attempt, plan)
        attempt.learns = route.kind is Kind.MESSAGE

    def _question(self, call: Call, route: Route, body: Body) -> Question:
        name = route.model or body.model or ""
        platform = call.platform or platform_of(route, name)
        recipient = Recipient(
            self._models.find(name).on(platform), self._models, platform, call.account, False
        )
        request = self._parser.parse(body)
        unmarked = request.markers[0].message if request.markers else request.tail.index + 1
        history = self._rounds.of(body.messages or [], self._parser.as_sent(request).nodes, unmarked)
        reading = Reading(self._parser, self._rounds, Known({}, {}, {}))
        return Question(body, request, *history, recipient, self._keep, reading)

    def _knowing(self, question: Question, owner: str) -> Question:
        """With the replies that it may hold."""
        rounds, plain = question.rounds, question.plain_keys
        keys = [key for each in rounds for key in each.read.keys]
        keys += [key for each, key in zip(rounds[1:], plain[1:], strict=False) if not each.read.keys]
        marks = rounds[-1].read.keys
        known = self._memory.known(owner, marks or plain[-2:-1], keys, is_marked=bool(marks))
        return question._replace(reading=Reading(self._parser, self._rounds, known))

    def _rejoined(self, question: Question, owner: str) -> Question:
        """With each reply that the client has split in one piece again."""
        if not any(map(attrgetter("interleaved"), question.known.by_id.values())):
            return question
        with self._lock:
            rounds = self._rounds.rejoined(question.rounds, question.known.first_in_turn)
        if len(rounds) == len(question.rounds):
            return question
        # Its replies without a mark have other keys now.
        return self._knowing(question._replace(rounds=rounds, plain_keys=plain_keys(rounds)), owner)

    def _adopt(self, attempt: Attempt, plan: Plan) -> None:
        assert attempt.route is not None and isinstance(attempt.call.request, bytes)
        draft, route, body, betas = plan.draft, attempt.route, attempt.call.request, plan.draft.betas
        if draft.changed:
            body = route.dialect.rewrite(body, route.kind, partial(_with_prefix, self._parser, draft.body))
        if route.dialect.betas_in_body:
            for beta in betas:
                body = route.dialect.with_beta(body, route.kind, route.model or "", beta)
        attempt.plan, attempt.body, attempt.betas = plan, body, [] if route.dialect.betas_in_body else betas

    def _count(self, attempt: Attempt) -> None:
        if (plan := attempt.plan) is None:
            return
        outcome, judgement, newest = attempt.outcome, plan.judgement, plan.judgement.newest_checkable
        outcome.changed, outcome.appends = plan.draft.changed, plan.draft.appends
        outcome.sent = frozenset([ruling.slot.signature for ruling in judgement.rulings])
        outcome.checked = judgement.checked
        outcome.newest_checked = newest is not None and newest.validity is Validity.VALID
        outcome.loses |= bool(plan.draft.stripped)
        outcome.left_out = frozenset(plan.draft.stripped)
        if not outcome.changed:
            return
        with self._lock:
            outcome.kept = _first_times(self._kept, outcome.sent)
            outcome.stripped = _first_times(self._stripped, plan.draft.stripped)
        if outcome.stripped:
            log.warning(
                "repair: %s stripped, since what they were made behind is gone",
                plural(outcome.stripped, "thinking block"),
            )
        log.info("repair: %d thinking blocks kept, %d stripped", len(outcome.sent), len(plan.draft.stripped))


def _first_times(counted: Memo[int, bool], signatures: Iterable[str]) -> int:
    new = list(filterfalse(counted.get, map(hash, signatures)))
    for key in new:
        counted.put(key, True)
    return len(new)


def _open_memory(url: str | None, expiry: int) -> Memory:
    if url is None:
        return Memory(None, expiry)
    from prefixkeep.repair.store import Store
    from prefixkeep.support.sql import DatabaseError

    try:
        return Memory(Store(url), expiry)
    except DatabaseError as error:
        raise ValueError(str(error)) from None


def _with_prefix(parser: Parser, prefix: Body, sent: bytes) -> bytes:
    """Every other field, known or not, stays as the client wrote it."""
    fields, _ = parser.known_messages.decode(sent, _fields_and_messages, lambda decoded: decoded[1])
    for name, value in (("system", prefix.system), ("tools", prefix.tools)):
        if value != Raw(b"null"):
            fields[name] = value
        else:
            fields.pop(name, None)
    return msgspec.json.encode(fields | {"messages": prefix.messages})


def _fields_and_messages(sent: bytes) -> tuple[dict[str, Any], list[Raw]]:
    fields: dict[str, Any] = decode_json(sent, dict[str, Raw])
    return fields, decode_json(fields["messages"], list[Raw])
