"""What a finding is known by in any run: its rule, and a part for each changed place.

A place has a site, and a variant that tells it from another edit at that site. Both are digests, since a
fingerprint holds no conversation text.
"""

from collections.abc import Iterable
from hashlib import sha256

from prefixkeep.findings.finding import ANY_VARIANT, Finding

_PARTS = 12
_MEMBER = "|"
_DIGITS = 12
# A line's part is longer than any that release 0.2.0 wrote, so that a baseline's outdated entries show.
_DIGITS_BY_LINE = 16


def fingerprint(finding: Finding) -> str:
    parts = sorted(_part(finding, site, variant) for site, variant in _variants(finding))
    if len(parts) > _PARTS:
        parts[_PARTS - 1 :] = [short_digest("".join(parts[_PARTS - 1 :]))]
    return f"{finding.rule}:{'-'.join(parts)}"


def parts_of(fingerprints: Iterable[str]) -> set[str]:
    return {part for each in fingerprints for part in each.rpartition(":")[2].split("-")}


def known_parts(finding: Finding, known: set[str]) -> set[str]:
    """Returns the parts of `known` that cover the finding, or none unless all of its places are covered."""
    if (own := parts_of([finding.fingerprint])) <= known:
        return own
    covering = [
        known & {_part(finding, *site), _part(finding, site[0], ANY_VARIANT)} for site in _variants(finding)
    ]
    return set().union(*covering) if all(covering) else set()


def names_a_line(fingerprint: str) -> bool:
    return any(len(part) == _DIGITS_BY_LINE for part in parts_of([fingerprint]))


def short_digest(text: str, by_line: bool = False) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[: _DIGITS_BY_LINE if by_line else _DIGITS]


def members(variants: Iterable[str]) -> str:
    """Returns one variant that stands for each of these."""
    return "".join(f"{_MEMBER}{variant}" for variant in sorted(set(variants)))


def joined_variant(one: str, other: str) -> str:
    """Returns the variant of a site that has shown both. One that shows two is evidently filled with data."""
    if one.startswith(_MEMBER) and other.startswith(_MEMBER):
        return members((one + other).split(_MEMBER)[1:])
    return one if one == other else ANY_VARIANT


def _variants(finding: Finding) -> list[tuple[str, str]]:
    return [
        (site, each)
        for site, variant in finding.sites.items()
        for each in variant.removeprefix(_MEMBER).split(_MEMBER)
    ]


def _part(finding: Finding, site: str, variant: str) -> str:
    return short_digest(f"{finding.rule} {site} {variant}", by_line=len(site) == _DIGITS_BY_LINE)
