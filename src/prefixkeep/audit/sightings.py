"""The findings of one conversation. A cause that later requests repeat stays one finding."""

from prefixkeep.changes.values import only_values_differ
from prefixkeep.diagnosis.advice import advise, describe, outcome
from prefixkeep.diagnosis.causes import Cause
from prefixkeep.diagnosis.places import Place
from prefixkeep.diagnosis.remedies import Remedies, is_repairable, not_repaired
from prefixkeep.findings.catalog import Rule
from prefixkeep.findings.finding import ANY_VARIANT, UNSEEN_SITE, Action, Excerpt, Finding, State
from prefixkeep.findings.merging import add_site, fingerprint, members, note_place, short_digest, takes_back
from prefixkeep.rules.judge import Judgement, Part
from prefixkeep.wire.call import Unread
from prefixkeep.wire.exchange import Exchange

_FINDINGS_PER_RULE = 8
_SHOWN_CHANGES = 20
_NEEDLES = 8


class Sightings:
    def __init__(self, keep: int | None = None) -> None:
        """`keep` bounds each finding's list of requests."""
        self.by_rule: dict[Rule, list[Finding]] = {}
        self._blocks: dict[Finding, set[bytes]] = {}
        self._keep = keep

    def add(
        self, item: Exchange | Unread, judgement: Judgement | None, causes: list[Cause]
    ) -> tuple[dict[Finding, list[bytes]], list[Finding]]:
        """This request's findings, with the blocks that each harms, and those among them that are new."""
        blame: dict[Finding, list[bytes]] = {}
        opened: list[Finding] = []
        exchange = item if isinstance(item, Exchange) and judgement else None
        remedies = Remedies(exchange.request, judgement) if exchange and judgement and causes else None
        for cause in causes:
            for finding, places in self._match(item, judgement, cause, opened).items():
                is_first = finding not in blame
                self._update(finding, item, cause, places, is_new=finding in opened)
                blame.setdefault(finding, []).extend(cause.blocks)
                if exchange and judgement and remedies:
                    finding.word_effect(outcome(cause, judgement, exchange.request.behavior))
                    advised = advise(cause, remedies, exchange)
                    # Advice to append must not push aside that for something which was taken back.
                    covers_all = is_first and len(places) >= len(finding.sites)
                    strips = advised[0].action is Action.STRIP
                    can_append = finding.state is State.REPAIRED or (
                        finding not in opened and all(map(_is_value, places))
                    )
                    if strips and can_append and len(places) < len(cause.places):
                        continue  # it is another part of the change that cannot be appended
                    if strips or covers_all or (is_first and not takes_back(finding)):
                        finding.advise(advised)
                        finding.repairable = _gets_repaired(exchange) and is_repairable(cause, advised[0])
        return blame, opened

    def _match(
        self, item: Exchange | Unread, judgement: Judgement | None, cause: Cause, opened: list[Finding]
    ) -> dict[Finding, list[Place]]:
        """Places that first change together are one finding. One that changes later is another."""
        seen = self.by_rule.setdefault(cause.rule, [])
        matched: dict[Finding, list[Place]] = {}
        fresh = next(
            (each for each in opened if each.rule is cause.rule and cause.part is not Part.MESSAGES), None
        )
        for place in cause.places:
            site = _site(place)
            finding = next(
                (each for each in seen if site in each.sites or UNSEEN_SITE in (site, *each.sites)), fresh
            )
            if finding is None and len(seen) >= _FINDINGS_PER_RULE:
                finding = seen[-1]
            elif finding is None:
                model = judgement.recipient.model.id if judgement else ""
                finding = fresh = describe(cause, item.source, item.index, model)
                finding.path = _own_path(item, cause.path)
                seen.append(finding)
                opened.append(finding)
            matched.setdefault(finding, []).append(place)
        return matched

    def _update(
        self, finding: Finding, item: Exchange | Unread, cause: Cause, places: list[Place], is_new: bool
    ) -> None:
        if item.source != finding.source:
            note_place(finding.other_sources, item.source)
        elif finding.requests[-1] != item.index:
            finding.requests.append(item.index)
            if self._keep and len(finding.requests) > self._keep:
                del finding.requests[1]
        if (path := _own_path(item, cause.path)) != finding.path:
            note_place(finding.other_paths, path)
        sites = dict(finding.sites)
        for place in places:
            if _site(place) not in sites or is_new:
                _show(finding, item, place)
            if _site(place) != UNSEEN_SITE or not finding.sites:
                finding.sites.pop(UNSEEN_SITE, None)
                add_site(finding, _site(place), _variant(place))
        if finding.sites != sites:
            finding.fingerprint = fingerprint(finding)
        harmed = self._blocks.setdefault(finding, set())
        harmed.update(cause.blocks)
        finding.blocks = len(harmed)
        finding.recorded = finding.recorded or cause.recorded
        finding.first_seen, finding.last_seen = (
            finding.first_seen or item.time,
            item.time or finding.last_seen,
        )


def _gets_repaired(exchange: Exchange) -> bool:
    return not not_repaired(exchange.kind, exchange.platform, bool(exchange.request.body.thread))


def _is_value(place: Place) -> bool:
    return bool(place.excerpt and only_values_differ(place.excerpt.before or "", place.excerpt.after or ""))


def _site(place: Place) -> str:
    """As a digest, since a finding may be shown without content."""
    return UNSEEN_SITE if place.site == UNSEEN_SITE else short_digest(place.site)


def _variant(place: Place) -> str:
    if place.members:
        return members(map(short_digest, place.members))
    return place.variant if place.variant in ("", ANY_VARIANT) else short_digest(place.variant)


def _show(finding: Finding, item: Exchange | Unread, place: Place) -> None:
    finding.needles = list(dict.fromkeys([*finding.needles, *place.needles]))[:_NEEDLES]
    if place.excerpt is None or not (place.excerpt.before or place.excerpt.after):
        return
    change = Excerpt(_own_path(item, place.excerpt.path), place.excerpt.before, place.excerpt.after)
    if change not in finding.changes and len(finding.changes) < _SHOWN_CHANGES:
        finding.changes.append(change)
        finding.before, finding.after = finding.changes[0].before, finding.changes[0].after


def _own_path(item: Exchange | Unread, path: str) -> str:
    return item.own_path(path) if isinstance(item, Exchange) else path
