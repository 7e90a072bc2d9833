"""One cause is one finding, in however many conversations it was found."""

from collections.abc import Iterable
from hashlib import sha256

from msgspec.structs import replace

from prefixkeep.findings.finding import ANY_VARIANT, UNSEEN_SITE, Action, Finding, State

_MAX_OTHER_PLACES = 20
_MAX_CHANGES = 20
_PARTS = 12
_MEMBER = "|"


def fingerprint(finding: Finding) -> str:
    """The rule, and a part for each changed place."""
    parts = sorted(_part(finding, site, variant) for site, variant in _variants(finding))
    if len(parts) > _PARTS:
        parts[_PARTS - 1 :] = [short_digest("".join(parts[_PARTS - 1 :]))]
    return f"{finding.rule}:{'-'.join(parts)}"


def parts_of(fingerprints: Iterable[str]) -> set[str]:
    return {part for each in fingerprints for part in each.rpartition(":")[2].split("-")}


def known_parts(finding: Finding, known: set[str]) -> set[str]:
    """The parts of `known` that cover the finding, in whatever company they were seen; none unless all do."""
    if (own := parts_of([finding.fingerprint])) <= known:
        return own
    covering = [
        known & {_part(finding, *site), _part(finding, site[0], ANY_VARIANT)} for site in _variants(finding)
    ]
    return set().union(*covering) if all(covering) else set()


def members(variants: Iterable[str]) -> str:
    """One variant that stands for each of these."""
    return "".join(f"{_MEMBER}{variant}" for variant in sorted(set(variants)))


def _variants(finding: Finding) -> list[tuple[str, str]]:
    return [
        (site, each)
        for site, variant in finding.sites.items()
        for each in variant.removeprefix(_MEMBER).split(_MEMBER)
    ]


def _part(finding: Finding, site: str, variant: str) -> str:
    return short_digest(f"{finding.rule} {site} {variant}")


def short_digest(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:12]


def add_site(finding: Finding, site: str, variant: str) -> None:
    """A site that has shown two variants is evidently filled with data."""
    known = finding.sites.setdefault(site, variant)
    if known.startswith(_MEMBER) and variant.startswith(_MEMBER):
        finding.sites[site] = members((known + variant).split(_MEMBER)[1:])
    elif known != variant:
        finding.sites[site] = ANY_VARIANT


def note_place(places: list[str], place: str) -> None:
    if len(places) < _MAX_OTHER_PLACES and place not in places:
        places.append(place)


def takes_back(finding: Finding) -> bool:
    return bool(finding.remedies) and finding.remedies[0].action is Action.STRIP


def merge(findings: list[Finding]) -> dict[Finding, Finding]:
    """What each becomes. Those of one source and rule that share a site become a new finding."""
    groups: dict[tuple[object, ...], list[Finding]] = {}
    for finding in findings:
        keys = [
            (finding.source, finding.rule, finding.state is State.REPAIRED, site) for site in finding.sites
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


def _combined(group: list[Finding]) -> Finding:
    first = next((each for each in group if UNSEEN_SITE not in each.sites), group[0])
    # Advice to append is safe only if nothing was taken back in any of them.
    advising = max(group, key=lambda each: (takes_back(each), max(each.requests)))
    whole = replace(
        first,
        requests=sorted({index for each in group for index in each.requests}),
        blocks=sum(each.blocks for each in group),
        conversations=sum(each.conversations for each in group),
        inferred=all(each.inferred for each in group),
        repairable=all(each.repairable for each in group),
        recorded=next((each.recorded for each in group if each.recorded), None),
        first_seen=min((each.first_seen for each in group if each.first_seen), default=None),
        last_seen=max((each.last_seen for each in group if each.last_seen), default=None),
        state=State.NEW if any(each.state is State.NEW for each in group) else first.state,
        sites=dict(first.sites),
        changes=list(first.changes),
        other_paths=[],
        other_sources=[],
    )
    whole.advise(advising.remedies)
    for each in group:
        if each.sites.keys() - whole.sites.keys():
            whole.changes += [change for change in each.changes if change not in whole.changes]
        for site, variant in each.sites.items():
            add_site(whole, site, variant)
        for path in (each.path, *each.other_paths):
            if path != whole.path:
                note_place(whole.other_paths, path)
        for source in each.other_sources:
            note_place(whole.other_sources, source)
    del whole.changes[_MAX_CHANGES:]
    whole.fingerprint = fingerprint(whole)
    whole.word_effect(first.outcome)
    return whole
