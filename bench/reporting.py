"""What the HTML and SARIF reports and the pytest fixture cost, at a usual size and at ten times that."""

import json
import shutil
import sys
from functools import partial

from processes import HERE, PREFIXKEEP, measure
from table import compared, medians
from workloads import History, prose, reply

_EDITS = ("system", "tools", "result", "trim", "thinking", "cut file", None, None)

_TESTS = """
import json, os, pytest, urllib.request

@pytest.mark.parametrize("number", range({tests}))
def test_agent(number, prefixkeep):
    messages = []
    for turn in range({turns}):
        messages.append(dict(role="user", content=f"Question {{turn}} of test {{number}}. " * 40))
        system = f"Answer as a librarian would. Books on loan: {{turn * {edits}}}."
        body = dict(model="claude-fable-5-1", max_tokens=999, system=system, messages=messages)
        url, key = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", {{"x-api-key": "bench"}}
        with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), key)) as answer:
            messages.append(dict(role="assistant", content=json.load(answer)["content"]))
"""


def _write_agent(path, edit):
    """Records 12 turns of an agent with a prompt of its own, which makes the edit from its 7th turn on."""
    history = History(3)
    history.head = history.head | {"system": f"You are {path.stem}.\n{prose(400)}"}
    with path.open("wb") as file:
        for turn in range(12):
            if turn >= 6:
                _apply(edit, history, turn)
            response = reply()
            file.write(b'{"request":%s,"response":%s}\n' % (history.body(), history.encode(response)))
            history.add_round(response["content"], 300)
        if edit == "cut file":
            file.write(history.body()[:500])


def _apply(edit, history, turn):
    if edit == "system":
        history.head["system"] += f"\n{prose(60)}"
    elif edit == "tools":
        history.head["tools"] = history.head["tools"][: 1 + turn % 2]
    elif edit == "trim":
        del history.messages[1:3]
    elif edit in ("result", "thinking"):
        index = 2 * (turn - 5) - (edit == "thinking")
        message = json.loads(history.messages[index])
        if edit == "result":
            message["content"][0]["content"] = "[cleared]"
        else:
            del message["content"][0]
        history.messages[index] = history.encode(message)


def reports(folder):
    for count in (100, 1000):
        (logs := folder / str(count)).mkdir()
        for number in range(count):
            _write_agent(logs / f"agent-{number}.jsonl", _EDITS[number % len(_EDITS)])
        text, page, sarif = medians(partial(_audit_seconds, logs))
        for name, seconds in (("html", page), ("sarif", sarif)):
            compared(f"`audit --format {name}`, {count:,} files, CPU", seconds, "as text", text, "s")


def _audit_seconds(logs):
    audit = [PREFIXKEEP, "audit", logs, "--jobs", 1, "--format"]
    return [measure(*audit, name, expect=1).cpu for name in ("text", "html", "sarif")]


def fixture(folder):
    # A failing test has the project searched for the edit's source, so there has to be a project.
    shutil.copytree(
        HERE.parent / "src/prefixkeep", folder / "project", ignore=shutil.ignore_patterns("*.pyc")
    )
    for work, usual, large in (
        ("300 against 30 tests of 3 turns, CPU a test", (30, 3, False), (300, 3, False)),
        ("100 against 10 tests that find an edit, CPU a test", (10, 3, True), (100, 3, True)),
        ("30 against 3 turns a test, CPU a test", (30, 3, False), (30, 30, False)),
    ):
        ours, theirs = medians(lambda shapes=(large, usual): [_per_test(folder, *each) for each in shapes])
        compared(f"The fixture, {work}", ours, "usual size", theirs, "ms")


def _per_test(folder, tests, turns, edits):
    """Returns the milliseconds of CPU that each test after the first adds, with its client's work."""
    seconds = []
    for count in (1, tests + 1):
        (folder / "test_agent.py").write_text(_TESTS.format(tests=count, turns=turns, edits=edits))
        options = ["--disable-plugin-autoload", "-p", "prefixkeep.pytest_plugin", "--tb=line"]
        command = [sys.executable, "-m", "pytest", *options, "--rootdir", folder, folder / "test_agent.py"]
        seconds.append(measure(*command, expect=int(edits)).cpu)
    return 1000 * (seconds[1] - seconds[0]) / tests
