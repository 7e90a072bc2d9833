"""Gathers each test's findings, and reviews the baseline when the session ends.

The findings travel on pytest's reports, so that under xdist only the main process writes the file.
"""

from collections.abc import Generator
from typing import Any, TypedDict

import pytest


class Sighting(TypedDict):
    """What one test showed. Plain values, which xdist can send."""

    baseline: str
    occurrences: list[dict[str, Any]]
    whole: bool


SIGHTING: "pytest.StashKey[Sighting]" = pytest.StashKey()
_CARRIED = "prefixkeep_sighting"


class Baselines:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._sightings: list[Sighting] = []
        self._all_ran = config.args_source is not pytest.Config.ArgsSource.ARGS
        self._lines: list[str] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when == "teardown" and SIGHTING in item.stash:
            setattr(report, _CARRIED, item.stash[SIGHTING])
        if report.skipped and "prefixkeep" in getattr(item, "fixturenames", ()):
            setattr(report, _CARRIED, Sighting(baseline="", occurrences=[], whole=False))
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if sighting := getattr(report, _CARRIED, None):
            self._sightings.append(sighting)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._all_ran &= report.passed

    def pytest_deselected(self) -> None:
        self._all_ran = False

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(self._config, "workerinput"):
            return
        narrowing = ("keyword", "markexpr", "lf", "deselect", "ignore", "ignore_glob", "stepwise")
        narrowed = any(self._config.getoption(name, None) for name in narrowing)
        at_root = self._config.invocation_params.dir == self._config.rootpath
        whole = self._all_ran and at_root and not narrowed and session.exitstatus == pytest.ExitCode.OK
        whole = whole and all(sighting["whole"] for sighting in self._sightings)
        for path in sorted({sighting["baseline"] for sighting in self._sightings} - {""}):
            try:
                self._review(path, whole)
            except (OSError, ValueError) as error:
                self._lines.append(f"the baseline was not updated: {error}")
                session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def _review(self, path: str, whole: bool) -> None:
        from msgspec import convert

        from prefixkeep.findings.baseline import Occurrence, read_baseline, review
        from prefixkeep.findings.fingerprint import parts_of
        from prefixkeep.report.wording import baseline_notes
        from prefixkeep.support.text import plural, printable
        from prefixkeep.support.writing import write_file

        update = self._config.getoption("prefixkeep_update_baseline")
        own = [sighting for sighting in self._sightings if sighting["baseline"] == path]
        seen = [convert(each, Occurrence) for sighting in own for each in sighting["occurrences"]]
        result = review(read_baseline(path, may_be_new=update), seen, whole=whole, update=update)
        if update:
            write_file(path, result.baseline.text(), private=False)
        known = parts_of(result.baseline.entries)
        accepted = {each.entry.fingerprint: each.entry.rule for each in seen if known.issuperset(each.parts)}
        if accepted:
            rules = ", ".join(sorted(set(accepted.values())))
            self._lines.append(f"accepted: {plural(len(accepted), 'finding')} of the baseline ({rules})")
        self._lines += [f"{name}: {printable(text)}" for name, text in baseline_notes(result)]

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._lines:
            terminalreporter.section("prefixkeep")
            terminalreporter.line("\n".join(self._lines))
