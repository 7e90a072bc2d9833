"""Sets up one test's emulator from its markers and the settings, and says whether the test fails."""

import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pytest
from msgspec import to_builtins
from msgspec.structs import replace

from prefixkeep.config import ConfigError, Settings, check_rules, find_config, to_settings
from prefixkeep.emulator.server import Emulator
from prefixkeep.findings.finding import Finding, Location
from prefixkeep.findings.results import Report
from prefixkeep.pytest_plugin import InconclusiveWarning
from prefixkeep.pytest_plugin.baselines import SIGHTING, Sighting
from prefixkeep.report import render
from prefixkeep.report.wording import notes
from prefixkeep.support.text import printable

_NO_REQUEST = """\
prefixkeep: no request reached the emulator, so this test shows nothing about edits.
A client reads its base URL and key when it is created. One that was created at import time, or in a
fixture that ran before `prefixkeep`, still talks to your usual endpoint. Create it inside the test, or in
a fixture that depends on `prefixkeep`.
If it is meant to make no Messages call, mark it with @pytest.mark.prefixkeep(expect_requests=False)."""
_NOT_CHECKED = """\
These requests could hide an edit. If the test means to cause them, as one of error handling does, mark it
with @pytest.mark.prefixkeep(allow_unchecked=100). To go on past an ignored edit, use keep_going=True."""
_SOURCES = pytest.StashKey[dict[tuple[str, ...], list[Location]]]()


class Watch:
    """A complaint is the text with which the test fails. An empty one lets it pass."""

    def __init__(self, item: pytest.Item, record: Path) -> None:
        options: dict[str, Any] = {"record": record}
        for marker in reversed(list(item.iter_markers("prefixkeep"))):
            options |= dict(marker.kwargs) | ({"expect": marker.args} if marker.args else {})
        self._item = item
        self._expected = _names(options.pop("expect", ()))
        self._expects_requests = options.pop("expect_requests", True)
        self._updating = item.config.getoption("prefixkeep_update_baseline")  # which takes every finding
        self._judged: set[str] | None = None  # the fingerprints when the test's body ended
        try:
            self._settings = self._take_settings(options)
        except ConfigError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        if self._settings.baseline and not self._expected:
            options.setdefault("keep_going", True)  # or an accepted edit would end the test before a new one
        self.emulator = Emulator(settings=self._settings, **options)

    def complaint(self, *, passed: bool) -> str:
        """Judges the traffic once the test's body has ended."""
        report = self.emulator.report()
        self._judged = {finding.fingerprint for finding in report.findings}
        reached = report.totals.requests or report.totals.requests_not_checked or report.refusals
        if self._expects_requests and not reached:
            return _NO_REQUEST
        if missing := ", ".join(sorted(self._expected - {finding.rule for finding in report.findings})):
            return f"prefixkeep: expected {missing}, which did not occur\n\n{render(report, 'text')}"
        if complaint := self.complaint_of_edits(report):
            return complaint
        if passed and reached and not self._expected and report.verdict == "inconclusive":
            why = "prefixkeep: inconclusive" + "".join(
                f"\n  {name}: {printable(text)}" for name, text in notes(report)
            )
            # A test of error handling alone replays no thinking, and claims nothing about it.
            if report.could_hide_an_edit and report.totals.blocks_replayed:
                return f"{why}\n{_NOT_CHECKED}"
            self._item.warn(InconclusiveWarning(why))
        return ""

    def complaint_of_edits(self, report: Report, judged: Collection[str] = ()) -> str:
        """Returns the report as text, if it fails on a finding that is neither expected nor `judged`."""
        unexpected = [each for each in report.findings if each.rule not in self._expected]
        if self._updating or not any(
            report.fails_on(each) for each in unexpected if each.fingerprint not in judged
        ):
            return ""
        self._find_sources(report.findings)
        return render(report, "text")

    def finish(self) -> None:
        """Notes the findings for the baseline, and fails on an edit in another fixture's teardown."""
        report = self.emulator.report()
        if baseline := self._settings.baseline:
            by_rule = self._expected | self._settings.ignore
            seen = [each for each in report.findings if each.rule not in by_rule or baseline.accepts(each)]
            occurrences = to_builtins(list(map(baseline.occurrence, seen)))
            self._item.stash[SIGHTING] = Sighting(
                baseline=baseline.path, occurrences=occurrences, whole=not report.not_checked
            )
        if self._judged is not None and (complaint := self.complaint_of_edits(report, self._judged)):
            pytest.fail(complaint, pytrace=False)

    def _take_settings(self, options: dict[str, Any]) -> Settings:
        """Takes the markers' own settings out of `options`, and lays them over the settings file."""
        session = self._item.config
        check_rules(self._expected)
        config = find_config(session.rootpath)
        ignored = (*config.ignore, *_names(options.pop("ignore", ())))
        config.ignore = [rule for rule in ignored if rule not in self._expected]
        config.strict = bool(options.pop("strict", config.strict))
        config.allow_unchecked = options.pop("allow_unchecked", config.allow_unchecked)
        config.as_model = None  # it is for recordings
        if named := options.pop("baseline", None):
            config.baseline = str(session.rootpath / named)
        elif named := session.getoption("prefixkeep_baseline"):
            config.baseline = str(session.invocation_params.dir / named)
        if self._updating and not config.baseline:
            raise ConfigError("there is no baseline to update; name one with --prefixkeep-baseline FILE")
        return replace(to_settings(config, updating=self._updating), grid=True)

    def _find_sources(self, findings: list[Finding]) -> None:
        from prefixkeep.diagnosis.source_files import Program
        from prefixkeep.diagnosis.sources import locate

        # One edit fails many tests, and searching the project and its packages for it can take seconds.
        known = self._item.config.stash.setdefault(_SOURCES, {})
        keys = {finding: (finding.fingerprint, *finding.needles) for finding in findings}
        new = [finding for finding, key in keys.items() if key not in known]
        locate(new, [str(self._item.config.rootpath)], [Program([sys.executable])])
        for finding, key in keys.items():
            finding.likely_sources = known.setdefault(key, finding.likely_sources)


def _names(value: Any) -> set[str]:
    return {value} if isinstance(value, str) else set(value)
