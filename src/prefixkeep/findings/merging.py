"""The one merge of findings. A cause is one finding, however many requests, conversations or runs show it.

Two findings of a rule are of one cause if they share a site. `add` then makes the one stand for both.
"""

from msgspec.structs import replace

from prefixkeep.findings.costs import total
from prefixkeep.findings.finding import UNSEEN_SITE, Finding, State
from prefixkeep.findings.fingerprint import fingerprint, joined_variant, known_parts, parts_of

_MAX_OTHER_PLACES = 20
_MAX_CHANGES = 20
_MAX_NEEDLES = 60


def add(whole: Finding, other: Finding) -> None:
    """Adds to `whole` where and when `other` was seen. Counts and advice are left to the caller."""
    _add_places(whole, other)
    if other.source == whole.source:
        whole.requests += [index for index in other.requests if index != whole.requests[-1]]
    for source in (other.source, *other.other_sources):
        _note(whole.other_sources, source, whole.source)
    for path in (other.path, *other.other_paths):
        _note(whole.other_paths, path, whole.path)
    whole.recorded = whole.recorded or other.recorded
    whole.first_seen = min(filter(None, [whole.first_seen, other.first_seen]), default=None)
    whole.last_seen = max(filter(None, [whole.last_seen, other.last_seen]), default=None)


def merge(findings: list[Finding]) -> dict[Finding, Finding]:
    """Returns what each becomes. Those of one source, app and cause become a new finding."""
    groups: dict[tuple[object, ...], list[Finding]] = {}
    for finding in findings:
        keys = [
            (finding.source, finding.app, finding.rule, finding.state is State.REPAIRED, site)
            for site in finding.sites
        ]
        joined = list({id(group): group for key in keys if (group := groups.get(key))}.values())
        group = joined[0] if joined else []
        for other in joined[1:]:
            group += other
            groups |= {key: group for key, own in groups.items() if own is other}
        group.append(finding)
        groups |= dict.fromkeys(keys, group)
    becomes = {finding: finding for finding in findings}
    for group in {id(group): group for group in groups.values()}.values():
        if len(group) > 1:
            becomes |= dict.fromkeys(group, _combined(sorted(group, key=lambda each: each.requests[0])))
    return becomes


def fold(finding: Finding, earlier: list[Finding]) -> Finding:
    """Returns the finding of an earlier run that already shows all places of this one, or else this one."""
    kind = (finding.rule, finding.severity, finding.state)
    alike = [each for each in earlier if (each.rule, each.severity, each.state) == kind]
    showing = {site: each for each in reversed(alike) for site in each.sites}
    if not (finding.sites and finding.sites.keys() <= showing.keys()):
        return next((each for each in alike if each.fingerprint == finding.fingerprint), finding)
    if not known_parts(finding, parts_of(each.fingerprint for each in alike)):
        # A baseline that is written from the earlier findings has to cover this one too.
        for site, variant in finding.sites.items():
            _add_places(showing[site], replace(finding, sites={site: variant}))
    return showing[next(iter(finding.sites))]


def _combined(group: list[Finding]) -> Finding:
    # Its diff and its advice are those of the first, unless that has no diff, or a later one has no cure.
    first = min(group, key=lambda each: (UNSEEN_SITE in each.sites, each.repairable))
    whole = replace(
        first,
        requests=list(first.requests),
        blocks=sum(each.blocks for each in group),
        cost=total(each.cost for each in group),
        conversations=sum(each.conversations for each in group),
        inferred=all(each.inferred for each in group),
        repairable=all(each.repairable for each in group),
        needs_rule=first.needs_rule and all(each.repairable or each.needs_rule for each in group),
        state=State.NEW if any(each.state is State.NEW for each in group) else first.state,
        other_paths=[],
        other_sources=[],
    )
    for each in group:
        add(whole, each)
    whole.requests = sorted(set(whole.requests))
    whole.word_effect(first.outcome)
    return whole


def _add_places(whole: Finding, other: Finding) -> None:
    """Changes no list or dict in place, since `whole` may share them with a finding that it copies."""
    sites = dict(whole.sites)
    for site, variant in other.sites.items():
        sites[site] = joined_variant(sites.get(site, variant), variant)
    if len(sites) > 1:
        sites.pop(UNSEEN_SITE, None)
    if sites.keys() - whole.sites.keys():
        add_excerpts(whole, other)
    if sites != whole.sites:
        whole.sites = sites
        whole.fingerprint = fingerprint(whole)


def add_excerpts(whole: Finding, other: Finding) -> None:
    whole.needles = list(dict.fromkeys(whole.needles + other.needles))[:_MAX_NEEDLES]
    whole.changes = list(dict.fromkeys(whole.changes + other.changes))[:_MAX_CHANGES]
    if whole.changes:
        whole.before, whole.after = whole.changes[0].before, whole.changes[0].after


def _note(places: list[str], place: str, own: str) -> None:
    if place != own and len(places) < _MAX_OTHER_PLACES and place not in places:
        places.append(place)
