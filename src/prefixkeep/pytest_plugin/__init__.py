"""The `prefixkeep` fixture.

Each test gets an emulator of its own, and environment variables that send Claude clients to it. When the test
has run, its `watch` decides from the emulator's report whether it fails. `baselines` gathers the findings of
a whole session. pytest loads this package on every run, so it imports the rest of prefixkeep only when the
fixture is used.
"""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

from prefixkeep.pytest_plugin.baselines import Baselines

if TYPE_CHECKING:
    from prefixkeep.emulator.server import Emulator
    from prefixkeep.pytest_plugin.watch import Watch

_WATCH: "pytest.StashKey[Watch]" = pytest.StashKey()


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
    from prefixkeep.pytest_plugin.watch import Watch

    watch = Watch(request.node, tmp_path_factory.mktemp("prefixkeep") / "capture.jsonl")
    with watch.emulator as emulator:
        for name, value in emulator.environment().items():
            if value is None:
                monkeypatch.delenv(name, raising=False)
            else:
                monkeypatch.setenv(name, value)
        request.node.stash[_WATCH] = watch
        yield emulator
        del request.node.stash[_WATCH]
        watch.finish()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    # Judged here and not in the fixture's teardown, so that it counts as the test's failure.
    try:
        yield
    except (pytest.skip.Exception, pytest.xfail.Exception):
        watch = item.stash.get(_WATCH, None)
        # The 400 for an edit may be the very reason for the skip.
        if watch and (complaint := watch.complaint_of_edits(watch.emulator.report())):
            raise pytest.fail.Exception(complaint, pytrace=False) from None
        raise
    except (Exception, pytest.fail.Exception) as error:
        if complaint := _complaint(item, passed=False):
            error.add_note(complaint)
        raise
    if complaint := _complaint(item, passed=True):
        pytest.fail(complaint, pytrace=False)


def _complaint(item: pytest.Item, *, passed: bool) -> str:
    if _WATCH in item.stash:
        return item.stash[_WATCH].complaint(passed=passed)
    expects = any(marker.args or "expect" in marker.kwargs for marker in item.iter_markers("prefixkeep"))
    return "prefixkeep: this test expects a finding, but does not use the fixture" if expects else ""
