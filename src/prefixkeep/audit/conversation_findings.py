"""The findings of one conversation. A cause that later requests repeat stays one finding."""

from collections.abc import Collection

from msgspec.structs import replace

from prefixkeep.changes.repair_rules import RepairRules
from prefixkeep.diagnosis.advice import Adviser, describe, outcome
from prefixkeep.diagnosis.cache_causes import Miss
from prefixkeep.diagnosis.causes import Cause
from prefixkeep.diagnosis.places import Place
from prefixkeep.findings import merging
from prefixkeep.findings.catalog import RULES, Rule, Severity
from prefixkeep.findings.finding import ANY_VARIANT, UNSEEN_SITE, Action, Finding, Remedy
from prefixkeep.findings.fingerprint import joined_variant, members, short_digest
from prefixkeep.findings.frameworks import name_cure, product_in
from prefixkeep.history.cache_points import Level
from prefixkeep.rules.judge import Difference, Judgement
from prefixkeep.wire.call import Unread
from prefixkeep.wire.exchange import Exchange

_FINDINGS_PER_RULE = 8
_LINKS = 1000


class ConversationFindings:
    def __init__(self, rules: RepairRules, keep: int | None = None) -> None:
        """`keep` bounds each finding's list of requests."""
        self.by_rule: dict[Rule, list[Finding]] = {}
        self._by_link: dict[int, Finding] = {}  # by its hash, since a link holds conversation text
        self._blocks: dict[Finding, set[bytes]] = {}
        self._misses: dict[tuple[Rule, str], Finding] = {}
        self._rules, self._keep = rules, keep
        self._restart = 0  # how many messages it had at its latest edit that the repair cannot cure

    def add(
        self, item: Exchange | Unread, judgement: Judgement | None, causes: list[Cause], advises: bool = True
    ) -> tuple[dict[Finding, list[bytes]], list[Finding]]:
        """Returns this request's findings with the blocks that each harms, and those that are new."""
        blame: dict[Finding, list[bytes]] = {}
        opened: list[Finding] = []
        adviser = (
            Adviser(item, judgement, self._rules, causes, self._restart)
            if advises and isinstance(item, Exchange) and judgement
            else None
        )
        for cause in causes:
            for finding, places in self._match(item, judgement, cause, opened).items():
                self._update(finding, item, cause, places, finding in opened)
                blame.setdefault(finding, []).extend(cause.blocks)
                finding.word_effect(outcome(cause, judgement, item))
                if adviser:
                    adviser.advise(finding, cause, places, finding in opened)
                    self._restart = adviser.restart
        if isinstance(item, Exchange):
            for finding in opened:
                name_cure(finding, product=product_in(item.user_agent))
        return blame, opened

    def add_miss(self, exchange: Exchange, judgement: Judgement, miss: Miss) -> tuple[Finding, bool]:
        """Returns the finding about the cache, and whether it is new. Most repeat on every request."""
        key = (miss.rule, miss.site)
        if finding := self._misses.get(key):
            if finding.requests[-1] != exchange.index and exchange.source == finding.source:
                finding.requests.append(exchange.index)
            if self._keep and len(finding.requests) > self._keep:
                del finding.requests[1]
            finding.last_seen = exchange.time or finding.last_seen
            return finding, False
        [finding], opened = self.add(exchange, judgement, [miss.cause()], advises=False)
        if opened:
            finding.advise([Remedy(Action.BY_HAND, miss.fix)])
        self._misses[key] = finding
        return finding, bool(opened)

    def edit_behind(self, miss: Miss, causes: list[Cause], blame: Collection[Finding]) -> Finding | None:
        """Returns the finding of the edit that made a request miss the cache, if it has one."""
        if miss.edit is None:
            return None
        near = [cause for cause in causes if _level(cause.rule) is miss.edit]
        near.sort(key=lambda cause: (not cause.since_last_reply, abs(_message(cause.path) - miss.message)))
        if near and (own := [each for each in blame if each.rule is near[0].rule]):
            return min(own, key=lambda each: abs(_message(each.path) - miss.message))
        # After a 400, a client may send its edit again without the thinking that showed it.
        edits = [found[-1] for rule, found in self.by_rule.items() if _level(rule) is not None]
        alike = [each for each in edits if _level(each.rule) is miss.edit]
        return max(alike or edits * miss.of_thinking, key=lambda each: each.requests[-1], default=None)

    def _match(
        self, item: Exchange | Unread, judgement: Judgement | None, cause: Cause, opened: list[Finding]
    ) -> dict[Finding, list[Place]]:
        """Places that first change together are one finding. One that changes later is another."""
        matched: dict[Finding, list[Place]] = {}
        fresh = None
        if cause.part is not Difference.MESSAGES:
            fresh = next((each for each in opened if each.rule is cause.rule), None)
        for place in cause.places:
            finding = self._known(cause.rule, place) or fresh
            if finding is None:
                seen = self.by_rule.setdefault(cause.rule, [])
                if len(seen) < _FINDINGS_PER_RULE:
                    model = judgement.recipient.model.id if judgement else ""
                    fresh = describe(cause, item.source, item.index, model)
                    fresh.path, fresh.app = _own_path(item, cause.path), item.app or None
                    seen.append(fresh)
                    opened.append(fresh)
                finding = seen[-1]
            if len(self._by_link) < _LINKS:
                for link in place.links:
                    self._by_link.setdefault(hash(link), finding)
            matched.setdefault(finding, []).append(place)
        return matched

    def _known(self, rule: Rule, place: Place) -> Finding | None:
        site = _site(place)
        for finding in self.by_rule.get(rule, ()):
            if site in finding.sites or site == UNSEEN_SITE or UNSEEN_SITE in finding.sites:
                return finding
        for link in place.links:
            linked = self._by_link.get(hash(link))
            if linked and linked.severity is RULES[rule].severity:
                return linked
        return None

    def _update(
        self, finding: Finding, item: Exchange | Unread, cause: Cause, places: list[Place], is_new: bool
    ) -> None:
        sighting = Finding(
            cause.rule, finding.severity, item.source, [item.index], _own_path(item, cause.path)
        )
        sighting.recorded, sighting.first_seen, sighting.last_seen = cause.recorded, item.time, item.time
        # A finding's first request shows each message that changed, but only one version of a prompt's line.
        shows_all = is_new and cause.part not in (Difference.SYSTEM, Difference.TOOLS)
        for place in places:
            site, variant, excerpt = _site(place), _variant(place), place.excerpt
            sighting.sites[site] = joined_variant(sighting.sites.get(site, variant), variant)
            if shows_all or site not in finding.sites:
                sighting.needles += place.needles
                if excerpt and (excerpt.before or excerpt.after):
                    sighting.changes.append(replace(excerpt, path=_own_path(item, excerpt.path)))
        merging.add(finding, sighting)
        if shows_all:
            merging.add_excerpts(finding, sighting)
        if self._keep and len(finding.requests) > self._keep:
            del finding.requests[1]
        harmed = self._blocks.setdefault(finding, set())
        harmed.update(cause.blocks)
        finding.blocks = len(harmed)


def _level(rule: Rule) -> Level | None:
    """Returns the part of a prompt that an edit of this kind changes."""
    if RULES[rule].severity is Severity.NOTE or rule in (Rule.ERROR_HIDDEN, Rule.ACCOUNT_SWITCH):
        return None
    return {Rule.TOOLS_CHANGED: Level.TOOLS, Rule.SYSTEM_CHANGED: Level.SYSTEM}.get(rule, Level.MESSAGES)


def _message(path: str) -> int:
    index = path.partition(".")[2].partition(".")[0]
    return int(index) if index.isdecimal() else -1


def _site(place: Place) -> str:
    return UNSEEN_SITE if place.site == UNSEEN_SITE else short_digest(place.site, place.by_line)


def _variant(place: Place) -> str:
    if place.members:
        return members(map(short_digest, place.members))
    return place.variant if place.variant in ("", ANY_VARIANT) else short_digest(place.variant)


def _own_path(item: Exchange | Unread, path: str) -> str:
    return item.own_path(path) if isinstance(item, Exchange) else path
