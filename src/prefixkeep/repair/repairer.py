"""Takes a call through the repair, and learns from its answer. No fault of ours or of the store gets out."""

import logging
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import filterfalse
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from prefixkeep.changes.repair_rules import NO_RULES, RepairRules
from prefixkeep.changes.situation import Situation, left_alone
from prefixkeep.history.parse import Parser
from prefixkeep.history.tree import Tree
from prefixkeep.repair import choice as choices
from prefixkeep.repair.attempts import HEADER, Attempt
from prefixkeep.repair.drafts import Draft
from prefixkeep.repair.inputs import Readers, RepairInput
from prefixkeep.repair.learning import learn
from prefixkeep.repair.memory import DEFAULT_EXPIRY, Memory, StoreFault
from prefixkeep.repair.records import Scope, user_digest
from prefixkeep.repair.rounds import with_turns_joined
from prefixkeep.repair.withdrawals import left_behind, withdrawn
from prefixkeep.rules.canonical import Malformed
from prefixkeep.rules.judge import Recipient, Validity
from prefixkeep.rules.models import Models
from prefixkeep.support.memo import Memo
from prefixkeep.support.text import plural, printable
from prefixkeep.wire import errors
from prefixkeep.wire.accounts import account_label, second_credential
from prefixkeep.wire.call import Call, as_response
from prefixkeep.wire.exchange import Kind
from prefixkeep.wire.routes import Route, find_route, platform_of
from prefixkeep.wire.safe_errors import safe_error_text

log = logging.getLogger("prefixkeep")

DEFAULT_STORE = "sqlite:///prefixkeep-repair.db"
_PARSED_BYTES = 64 * 2**20
_COUNTED_BLOCKS = 50_000
_TOO_LONG = "prompt is too long"  # the API's own words


class RepairOptions(Struct, frozen=True):
    store: str | None = None  # without one, everything is kept in memory
    expiry: int = DEFAULT_EXPIRY
    rules: RepairRules = NO_RULES
    models: Models | None = None
    account: str | None = None  # a name that stands for every credential
    user_header: str | None = None
    share: float = 100  # the percentage of new conversations to repair
    logs_strips: bool = True


class Repairer:
    def __init__(self, options: RepairOptions) -> None:
        """Raises `ValueError` for a store's URL that can never work."""
        self._options, self._models = options, options.models or Models()
        self._memory = _open_memory(options.store, options.expiry)
        self._stripped: Memo[int, bool] = Memo(_COUNTED_BLOCKS)  # those that have been counted
        self._passed_over: Memo[bytes, bool] = Memo(_COUNTED_BLOCKS)  # histories outside the share
        self._last_fault, self._told_of_share = "", False
        self._readers = Readers.over(Parser(Tree(_PARSED_BYTES)))
        self._lock = threading.Lock()  # for the readers; never held while the store is asked

    def check_store(self) -> None:
        """Deletes what has expired, and raises `StoreFault` if the store cannot be used now."""
        self._memory.purge()
        self._memory.check()

    def close(self) -> None:
        self._memory.close()

    def prepare(self, call: Call) -> Attempt:
        assert isinstance(call.request, bytes)
        route = find_route(call.url)
        attempt = Attempt(call, route and route.carrying(call.request))
        if attempt.route:
            with self._contained(attempt):
                self._prepare(attempt, attempt.route, call.request)
        return attempt

    def body(self, attempt: Attempt) -> bytes:
        with self._contained(attempt), self._lock:
            return attempt.body()
        attempt.choice, attempt.missing, attempt.outcome.changed = None, [], False
        return attempt.body()

    def retry(self, attempt: Attempt) -> bool:
        """Tells whether to send the answered `attempt` once more, and prepares it for that."""
        given, route = attempt.given, attempt.route
        if attempt.call.status not in (400, 413) or not (attempt.may_retry and given and route):
            return False
        attempt.may_retry = False
        with self._contained(attempt), self._lock:
            response = as_response(route.dialect.read_reply(attempt.call.response)) or {}
            if (second := _second_choice(attempt, given, response)) is None:
                return False
            reason = errors.error_message(response)
            if attempt.draft and attempt.call.status == 400 and _TOO_LONG not in reason:
                tried = attempt.draft.new_additions or attempt.draft.totals.additions
                attempt.refused += [] if errors.about_thinking(response) else sorted(tried)
            if not attempt.is_off:
                attempt.obsolete_if_answered = left_behind(given, None)
                attempt.learns |= self._options.share == 100 and not attempt.outcome.untouched
            self._adopt(attempt, second)
            attempt.outcome.retried_after = response
            if not attempt.outcome.outside_share:
                log.warning(
                    "repair: the API refused a request, so the client's is sent without invalid thinking: %s",
                    printable(safe_error_text(reason[:1000])) or f"status {attempt.call.status}",
                )
            elif not self._told_of_share:  # it happens on every request behind an edit
                self._told_of_share = True
                log.warning(
                    "repair: requests outside the share that get the 400 are retried without thinking"
                )
            return True
        return False

    def finish(self, attempt: Attempt) -> None:
        """Stores the reply. Call it before the client has all of it, since a request may follow at once."""
        choice, call, route = attempt.choice, attempt.call, attempt.route
        if not (choice and route):
            return
        given = choice.given
        self._count(attempt, choice)
        if route.kind is not Kind.MESSAGE:
            return
        with self._contained(attempt):
            if attempt.learns and call.status == 200:
                with self._lock:
                    learnt = learn(choice, route.dialect.read_reply(call.response))
                if learnt:
                    learnt[0].refused = attempt.refused
                    self._memory.add(learnt[0], given.known.scope, learnt[1])
        with self._contained(attempt):
            if obsolete := attempt.obsolete + (attempt.obsolete_if_answered if call.status == 200 else []):
                self._memory.erase(obsolete)
        with self._contained(attempt):
            sent = choice.base.request if choice.base else None
            # An output filter may have redacted the reply that it goes on from.
            if choice.base and sent and given.rounds[sent.end].digests.visible != sent.reply_digests.visible:
                self._memory.erase_text(choice.base)

    @contextmanager
    def _contained(self, attempt: Attempt) -> Iterator[None]:
        try:
            yield
        except Malformed:  # the API will say what is wrong with it
            pass
        except Exception as error:  # the text of any other could quote a conversation
            of_store = isinstance(error, StoreFault)
            cause = str(error) if of_store else f"a fault of its own ({type(error).__name__})"
            attempt.outcome.faults.append("store" if of_store else "internal")
            if cause != self._last_fault:
                log.warning("repair: %s; requests may go out as the client sent them", cause)
            self._last_fault = cause

    def _prepare(self, attempt: Attempt, route: Route, sent: bytes) -> None:
        outcome = attempt.outcome
        outcome.untouched = left_alone(route.kind)
        if outcome.untouched:  # its body is no Messages request
            return
        with self._lock:
            given = attempt.given = self._read(attempt.call, route, sent)
        attempt.may_retry = not given.request.continues
        outcome.untouched = left_alone(route.kind, bool(given.situation.body.thread))
        if outcome.untouched:
            return
        given = attempt.given = self._with_replies(given)
        with self._lock:
            newest = given.known.newest_in(given.rounds)
            if newest and newest.refused:
                attempt.refused = list(newest.refused)
                given.situation.refused = newest.refused
            if attempt.is_off or not given.situation.model.checks:
                outcome.untouched = f"`{HEADER}: off`" if attempt.is_off else ""
                choice = choices.untouched(given)
                attempt.obsolete = withdrawn(given)
                attempt.learns = not attempt.is_off and (newest is not None or self._options.share == 100)
            else:
                choice = choices.choose(given)
                attempt.learns = bool(newest or choice.base) or self._takes_new(given)
                attempt.obsolete = left_behind(given, choice.base)
                if not attempt.learns:
                    choice, outcome.outside_share = choices.untouched(given), True
            self._adopt(attempt, choice)

    def _read(self, call: Call, route: Route, sent: bytes) -> RepairInput:
        """Returns the request with no replies known yet."""
        parser, options = self._readers.parser, self._options
        body = parser.decode(route.dialect.read_request(sent, route.kind)[0])
        request = parser.parse(body)
        call.parsed = (body, request)
        name = route.model or body.model or ""
        platform = call.platform or platform_of(route, name)
        account = account_label(options.account or "")
        user = next(iter(call.header_lines((options.user_header or "").lower())), None)
        user = user or (body.metadata or {}).get("user_id") or ""
        scope = Scope(account or call.account + second_credential(call.headers), user_digest(str(user)))
        model = self._models.find(name).on(platform)
        recipient = Recipient(model, self._models, platform, account or call.account, False)
        situation = Situation(body, parser.as_sent(request), recipient, options.rules)
        rounds = self._readers.rounds.ending_in(request.tail).path()
        return RepairInput(request, rounds, situation, self._memory.known(scope), self._readers)

    def _with_replies(self, given: RepairInput) -> RepairInput:
        scope, last, summary = given.known.scope, given.rounds[-1], given.situation.transcript.summary_block
        known = self._memory.load(scope, last, summary.signature or "" if summary else "")
        with self._lock:
            whole = with_turns_joined(last, scope, known.newest_in)
        if whole is last:
            return replace(given, known=known)
        # With each reply that the client has split in one piece again, those without a mark have other keys.
        return replace(given, known=self._memory.load(scope, whole), rounds=whole.path())

    def _takes_new(self, given: RepairInput) -> bool:
        """Tells whether it is in the share. Drawing on every request would take all long conversations."""
        share, rounds = self._options.share, given.rounds
        if share in (0, 100) or any(each.marks for each in rounds):
            return share == 100
        # Turns without a mark are made-up examples, unless we have seen the request that they answer.
        is_new = not any(self._passed_over.get(each.history) for each in rounds[:-1])
        if is_new and random.uniform(0, 100) < share:
            return True
        self._passed_over.put(rounds[-1].history, True)
        return False

    def _adopt(self, attempt: Attempt, choice: Draft) -> None:
        attempt.choice, attempt.missing, outcome = choice, [], attempt.outcome
        outcome.missing = outcome.restored = frozenset()
        if choice.totals.thinking_differs and attempt.given:
            own = attempt.given.situation.transcript.slots
            sent = frozenset([slot.signature for slot in choice.judgement.transcript.slots])
            attempt.missing = [slot for slot in own if slot.signature not in sent]
            outcome.missing = frozenset([slot.signature for slot in attempt.missing])
            outcome.restored = sent.difference([slot.signature for slot in own])

    def _count(self, attempt: Attempt, draft: Draft) -> None:
        outcome, newest = attempt.outcome, draft.judgement.newest_checkable
        outcome.changed, outcome.appends = draft.changed, draft.appends
        outcome.sent = draft.judgement.transcript if draft.changed else None
        outcome.checked = draft.judgement.checked
        outcome.newest_checked = newest is not None and newest.validity is Validity.VALID
        outcome.newly_missing = frozenset(draft.stripped)
        if not draft.stripped or (outcome.retried_after and attempt.call.status != 200):
            return
        with self._lock:
            new = list(filterfalse(self._stripped.get, map(hash, draft.stripped)))
            for key in new:
                self._stripped.put(key, True)
        outcome.stripped = len(new)
        if new and self._options.logs_strips and not outcome.outside_share:
            blocks = plural(len(new), "thinking block")
            log.warning("repair: %s stripped, since what they were made behind is gone", blocks)


def _second_choice(attempt: Attempt, given: RepairInput, response: Any) -> Draft | None:
    """Returns what to send after a refusal. None: the client's own request would fare no better."""
    complaint, draft = errors.about_thinking(response), attempt.draft
    is_mismatch = complaint is not None and complaint.fault is errors.Fault.PREFIX
    if attempt.is_off:
        is_ours = is_mismatch and any(reply.repaired for reply in given.certain_replies())
        second = choices.afresh(given, strips_unknown=False) if is_ours else None
        return second if second and second.changed else None
    if is_mismatch or (complaint and draft):
        # Rules may begin only if it was the client's own request that failed, since this is the last try.
        return choices.without_thinking(given, with_rules=attempt.learns and draft is None)
    if draft is None or not (draft.base or draft.totals.additions):
        return None
    return choices.afresh(given, strips_unknown=True)


def _open_memory(url: str | None, expiry: int) -> Memory:
    if url is None:
        return Memory(None, expiry)
    from prefixkeep.repair.store import RepairStore
    from prefixkeep.support.sql import DatabaseError

    try:
        return Memory(RepairStore(url), expiry)
    except DatabaseError as error:
        raise ValueError(str(error)) from None
