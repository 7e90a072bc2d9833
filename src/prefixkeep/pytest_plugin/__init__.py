"""The `prefixkeep` fixture.

Each test gets an emulator of its own, and environment variables that send Claude clients to it. When the test
has run, the emulator's report decides whether it fails. `baselines` gathers the findings of a whole session.
pytest loads this package on every run, so it imports the rest of prefixkeep only when the fixture is used.
"""

import sys
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

from prefixkeep.pytest_plugin.baselines import SIGHTING, Baselines, Sighting

if TYPE_CHECKING:
    from prefixkeep.config import Settings
    from prefixkeep.emulator.server import Emulator
    from prefixkeep.findings.finding import Location
    from prefixkeep.findings.results import Report

_NO_REQUEST = """\
prefixkeep: no request reached the emulator, so this test shows nothing about edits.
A client reads its base URL and key when it is created. One that was created at import time, or in a
fixture that ran before `prefixkeep`, still talks to your usual endpoint. Create it inside the test, or in
a fixture that depends on `prefixkeep`.
If it is meant to make no Messages call, mark it with @pytest.mark.prefixkeep(expect_requests=False)."""
_NOT_CHECKED = """\
These requests could hide an edit. If the test means to cause them, as one of error handling does, mark it
with @pytest.mark.prefixkeep(allow_unchecked=100). To go on past an ignored edit, use keep_going=True."""


class _Watch(NamedTuple):
    emulator: "Emulator"
    expected: set[str]
    expect_requests: bool
    updating: bool  # the baseline, which then takes every finding


_WATCHED: "pytest.StashKey[_Watch]" = pytest.StashKey()
_JUDGED: "pytest.StashKey[set[str]]" = pytest.StashKey()  # fingerprints
_SOURCES: "pytest.StashKey[dict[tuple[str, ...], list[Location]]]" = pytest.StashKey()


class InconclusiveWarning(UserWarning):
    """The test caused no finding, but it sent back no thinking that could be checked."""


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("prefixkeep")
    group.addoption("--prefixkeep-baseline", metavar="FILE", help="Accept the findings that this file lists.")
    group.addoption(
        "--prefixkeep-update-baseline", action="store_true", help="Write the tests' findings to the baseline."
    )


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(Baselines(config))
    config.addinivalue_line(
        "markers",
        "prefixkeep(expect=RULE, expect_requests=True, old_account=False, ...): what the test must cause, "
        "and the emulator's options",
    )


@pytest.fixture
def prefixkeep(
    request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch, tmp_path_factory: pytest.TempPathFactory
) -> Iterator["Emulator"]:
    """An emulator of this test's own, which Claude clients reach by default. The test fails on an edit."""
    from msgspec.structs import replace

    from prefixkeep.config import ConfigError, check_rules, find_config, to_settings
    from prefixkeep.emulator.server import Emulator

    options: dict[str, Any] = {"record": tmp_path_factory.mktemp("prefixkeep") / "capture.jsonl"}
    for marker in reversed(list(request.node.iter_markers("prefixkeep"))):
        options |= marker.kwargs | ({"expect": marker.args} if marker.args else {})
    expected, ignored = (_names(options.pop(name, ())) for name in ("expect", "ignore"))
    expect_requests = bool(options.pop("expect_requests", True))
    updating = request.config.getoption("prefixkeep_update_baseline")
    try:
        check_rules(expected)
        config = find_config(request.config.rootpath)
        config.ignore = [rule for rule in (*config.ignore, *ignored) if rule not in expected]
        config.strict = bool(options.pop("strict", config.strict))
        config.allow_unchecked = options.pop("allow_unchecked", config.allow_unchecked)
        if named := options.pop("baseline", None):
            config.baseline = str(request.config.rootpath / named)
        elif named := request.config.getoption("prefixkeep_baseline"):
            config.baseline = str(request.config.invocation_params.dir / named)
        if updating and not config.baseline:
            raise ConfigError("there is no baseline to update; name one with --prefixkeep-baseline FILE")
        settings = replace(to_settings(config, updating=updating), grid=True)
    except ConfigError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    if settings.baseline and not expected:  # or an accepted edit would end the test before a new one
        options = {"keep_going": True} | options
    with Emulator(settings=settings, **options) as emulator:
        for name, value in emulator.environment().items():
            if value is None:
                monkeypatch.delenv(name, raising=False)
            else:
                monkeypatch.setenv(name, value)
        request.node.stash[_WATCHED] = _Watch(emulator, expected, expect_requests, updating)
        yield emulator
        del request.node.stash[_WATCHED]
        # An edit in the teardown of a fixture that depends on this one.
        report, judged = emulator.report(), request.node.stash.get(_JUDGED, None)
        late = [
            f
            for f in report.findings
            if judged is not None and f.fingerprint not in judged and f.rule not in expected
        ]
        if settings.baseline:
            request.node.stash[SIGHTING] = _sighting(report, settings, expected)
        if any(map(report.fails_on, late)) and not updating:
            pytest.fail(_complaint(report, request.node), pytrace=False)


def _sighting(report: "Report", settings: "Settings", expected: set[str]) -> Sighting:
    from msgspec import to_builtins

    assert settings.baseline
    by_rule = expected | settings.ignore
    seen = [each for each in report.findings if each.rule not in by_rule or settings.baseline.accepts(each)]
    occurrences = to_builtins(list(map(settings.baseline.occurrence, seen)))
    return Sighting(baseline=settings.baseline.path, occurrences=occurrences, whole=not report.not_checked)


def _complaint(report: "Report", item: pytest.Item) -> str:
    from prefixkeep.diagnosis.source_files import Program
    from prefixkeep.diagnosis.sources import locate
    from prefixkeep.report import render

    # One edit fails many tests, and searching the project and its packages for it can take seconds.
    known = item.config.stash.setdefault(_SOURCES, {})
    keys = {finding: (finding.fingerprint, *finding.needles) for finding in report.findings}
    new = [finding for finding, key in keys.items() if key not in known]
    locate(new, [str(item.config.rootpath)], [Program([sys.executable])])
    for finding, key in keys.items():
        finding.likely_sources = known.setdefault(key, finding.likely_sources)
    return render(report, "text")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    # Judged here and not in the fixture's teardown, so that it counts as the test's failure.
    try:
        yield
    except (pytest.skip.Exception, pytest.xfail.Exception):
        if complaint := _edit_in(item):  # its 400 may be the very reason for the skip
            raise pytest.fail.Exception(complaint, pytrace=False) from None
        raise
    except (Exception, pytest.fail.Exception) as error:
        if complaint := _judge(item):
            error.add_note(complaint)
        raise
    if complaint := _judge(item, passed=True):
        pytest.fail(complaint, pytrace=False)


def _judge(item: pytest.Item, *, passed: bool = False) -> str | None:
    """Returns why the test fails, or None if it does not."""
    if _WATCHED not in item.stash:
        expects = any(marker.args or "expect" in marker.kwargs for marker in item.iter_markers("prefixkeep"))
        return "prefixkeep: this test expects a finding, but does not use the fixture" if expects else None
    from prefixkeep.report import render

    emulator, expected, expect_requests, _ = item.stash[_WATCHED]
    report = emulator.report()
    item.stash[_JUDGED] = {finding.fingerprint for finding in report.findings}
    reached = report.totals.requests or report.totals.requests_not_checked or report.refusals
    if expect_requests and not reached:
        return _NO_REQUEST
    if missing := expected - {finding.rule for finding in report.findings}:
        return (
            f"prefixkeep: expected {', '.join(sorted(missing))}, which did not "
            f"occur\n\n{render(report, 'text')}"
        )
    if complaint := _edit_in(item):
        return complaint
    if passed and reached and not expected and report.verdict == "inconclusive":
        # A test of error handling alone replays no thinking, and claims nothing about it.
        if report.could_hide_an_edit and report.totals.blocks_replayed:
            return f"{_why_inconclusive(report)}\n{_NOT_CHECKED}"
        item.warn(InconclusiveWarning(_why_inconclusive(report)))
    return None


def _edit_in(item: pytest.Item) -> str | None:
    if _WATCHED not in item.stash:
        return None
    emulator, expected, _, updating = item.stash[_WATCHED]
    report = emulator.report()
    unexpected = [finding for finding in report.findings if finding.rule not in expected]
    return _complaint(report, item) if any(map(report.fails_on, unexpected)) and not updating else None


def _why_inconclusive(report: "Report") -> str:
    from prefixkeep.report.wording import notes
    from prefixkeep.support.text import printable

    reasons = [f"  {name}: {printable(text)}" for name, text in notes(report)]
    return "\n".join(["prefixkeep: inconclusive", *reasons])


def _names(value: object) -> set[str]:
    return {value} if isinstance(value, str) else set(value)  # type: ignore[call-overload]
