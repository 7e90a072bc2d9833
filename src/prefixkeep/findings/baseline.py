"""A file of known findings, accepted one by one, so that only a new edit fails a run."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from prefixkeep.findings.finding import Finding
from prefixkeep.findings.fingerprint import known_parts, names_a_line, parts_of

BASELINE_VERSION = 1


class BaselineError(ValueError):
    pass


class AcceptedFinding(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Only the fingerprint is matched. The rest is for reviewers, and quotes no conversation."""

    rule: str
    fingerprint: Annotated[str, Meta(min_length=1)]
    path: str = ""
    title: str = ""
    file: str = ""  # where the edit is probably written
    note: str = ""  # the user's own


class Occurrence(Struct):
    """A finding as a baseline sees it. A fingerprint has a part for each changed place."""

    entry: AcceptedFinding
    parts: list[str]  # the baseline's parts that accept the finding, or else the finding's own


class _Versioned(Struct):
    version: Annotated[int, Meta(ge=1)]


class _Document(_Versioned, forbid_unknown_fields=True):
    accepted: list[AcceptedFinding]


class Baseline(Struct, frozen=True):
    path: str
    entries: dict[str, AcceptedFinding] = {}  # by fingerprint

    def accepts(self, finding: Finding) -> bool:
        return bool(known_parts(finding, parts_of(self.entries)))

    def occurrence(self, finding: Finding) -> "Occurrence":
        parts = known_parts(finding, parts_of(self.entries)) or parts_of([finding.fingerprint])
        return Occurrence(_entry_for(finding), sorted(parts))

    def put_new_first(self, finding: Finding) -> None:
        """Shows a new edit first where it began together with a known one, and so shares its finding."""
        if not 1 < len(finding.changes) == len(finding.sites):  # each change needs its own site
            return
        known = parts_of(self.entries)

        def is_known(site: tuple[str, str]) -> bool:
            return bool(known_parts(replace(finding, sites=dict([site]), fingerprint=""), known))

        pairs = sorted(
            zip(finding.sites.items(), finding.changes, strict=True), key=lambda pair: is_known(pair[0])
        )
        finding.sites, finding.changes = dict(site for site, _ in pairs), [change for _, change in pairs]
        finding.before, finding.after = finding.changes[0].before, finding.changes[0].after

    def text(self) -> str:
        entries = sorted(self.entries.values(), key=lambda entry: (entry.rule, entry.fingerprint))
        document = msgspec.to_builtins(_Document(BASELINE_VERSION, entries))
        return json.dumps(document, indent=2, ensure_ascii=False) + "\n"


class Review(Struct, frozen=True):
    """How some traffic compares with a baseline."""

    baseline: Baseline  # as it is afterwards
    whole: bool  # all of the traffic was seen, so an entry that did not occur is stale
    unseen: list[AcceptedFinding]
    updated: bool = False
    added: list[AcceptedFinding] = []
    removed: list[AcceptedFinding] = []
    outdated: list[
        AcceptedFinding
    ] = []  # unseen entries that may stand for a changed line in the form of 0.2.0


def _entry_for(finding: Finding) -> AcceptedFinding:
    own_files = [place.file for place in finding.likely_sources if not Path(place.file).is_absolute()]
    path = re.sub(r"\b\d+\b", "*", finding.path)
    return AcceptedFinding(
        finding.rule.value, finding.fingerprint, path, finding.title, next(iter(own_files), "")
    )


def review(baseline: Baseline, seen: Sequence[Occurrence], *, whole: bool, update: bool) -> Review:
    """An update adds what was seen, and removes what was not only if the traffic was seen whole."""
    occurring = {part for each in seen for part in each.parts}
    unseen = [entry for key, entry in baseline.entries.items() if not parts_of([key]) <= occurring]
    known = parts_of(baseline.entries)
    new = [each.entry for each in seen if not known.issuperset(each.parts)]
    rules = {entry.rule for entry in new if names_a_line(entry.fingerprint)}
    outdated = [entry for entry in unseen if entry.rule in rules and not names_a_line(entry.fingerprint)]
    if not update:
        return Review(baseline, whole, unseen, outdated=outdated)
    removed, unseen = (unseen, []) if whole else ([], unseen)
    kept = {key: entry for key, entry in baseline.entries.items() if entry not in removed}
    covered = parts_of(kept)
    added = {
        each.entry.fingerprint: replace(each.entry, note=_inherited_note(each, removed, outdated))
        for each in seen
        if not covered.issuperset(each.parts)
    }
    return Review(Baseline(baseline.path, added | kept), whole, unseen, True, list(added.values()), removed)


def _inherited_note(new: Occurrence, removed: list[AcceptedFinding], outdated: list[AcceptedFinding]) -> str:
    """Returns the notes of the entries that it may replace: those partly fixed, and the outdated ones."""
    sources = [entry for entry in removed if not parts_of([entry.fingerprint]).isdisjoint(new.parts)]
    if names_a_line(new.entry.fingerprint):
        sources += [entry for entry in outdated if entry.rule == new.entry.rule]
    return " ".join(dict.fromkeys(entry.note for entry in sources if entry.note))


def read_baseline(path: str, *, may_be_new: bool = False) -> Baseline:
    try:
        text = Path(path).read_text("utf-8-sig")
        if may_be_new and not text.strip():
            return Baseline(path)
        version = msgspec.json.decode(text, type=_Versioned).version
        if version == BASELINE_VERSION:
            entries = msgspec.json.decode(text, type=_Document).accepted
            return Baseline(path, {entry.fingerprint: entry for entry in entries})
    except FileNotFoundError:
        if may_be_new and Path(path).parent.is_dir():
            return Baseline(path)
        advice = "its folder does not exist" if may_be_new else "write it with --update-baseline"
        raise BaselineError(f"{path}: there is no such baseline; {advice}") from None
    except OSError as error:
        raise BaselineError(f"{path}: {error.strerror}") from None
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise BaselineError(f"{path}: this is not a baseline, or it is damaged: {error}") from None
    raise BaselineError(
        f"{path}: this baseline has version {version}, and this prefixkeep reads version "
        f"{BASELINE_VERSION}; upgrade prefixkeep"
    )
