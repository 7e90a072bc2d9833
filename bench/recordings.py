"""Times `audit` on a test suite's cassettes, and on a gateway's log as it comes in practice."""

import json
import random
import sys
from datetime import UTC, datetime, timedelta

import yaml
from processes import HERE, PREFIXKEEP, measure
from table import MB, compared, medians, row
from workloads import FLEETS, History, prose, reply

_LOAD_YAML = """
import pathlib, sys, yaml
for path in pathlib.Path(sys.argv[1]).rglob("*.yaml"):
    yaml.load(path.read_bytes(), yaml.CSafeLoader)
"""
_HEADERS = {f"x-header-{number}": [f"value {number}"] for number in range(15)}


def _stream(message):
    """Returns the reply as events, with a delta for every few characters."""
    events = [{"type": "message_start", "message": message | {"content": []}}]
    for index, block in enumerate(message["content"]):
        text = block.get("text", "")
        start = block | {"text": ""} if text else block
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        for at in range(0, len(text), 20):
            delta = {"type": "text_delta", "text": text[at : at + 20]}
            events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_stop"})
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def _cassette(chance):
    """Returns one test's calls, as vcrpy stores them. A third of the tests call another provider."""
    history, interactions = History(chance.randrange(1, 8), system_size=chance.randrange(200, 3000)), []
    is_other, streams = chance.random() < 1 / 3, chance.random() < 0.5
    for _ in range(chance.randrange(1, 7)):
        answer = reply()
        answer["content"][1]["text"] = prose(chance.randrange(20, 800))
        uri, body = "https://api.anthropic.com/v1/messages", history.body().decode()
        text = _stream(answer) if streams else json.dumps(answer)
        if is_other:
            uri, body = "https://other.invalid/v1/responses", json.dumps({"model": "other", "input": body})
            text = json.dumps({"output": [{"text": prose(800)}]})
        request = {"body": body, "headers": _HEADERS, "method": "POST", "uri": uri}
        response = {"body": {"string": text}, "headers": _HEADERS, "status": {"code": 200, "message": "OK"}}
        interactions.append(json.loads(json.dumps({"request": request, "response": response})))
        history.add_round(answer["content"], chance.randrange(50, 2000))
    return yaml.dump({"interactions": interactions, "version": 1}, Dumper=yaml.CSafeDumper)


def write_cassettes(folder, count):
    chance = random.Random(count)
    for number in range(count):
        path = folder / f"module_{number % 20}" / f"test_{number}.yaml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(_cassette(chance))


def audit_cassettes(folder):
    for count in (100, 1000):
        write_cassettes(own := folder / str(count), count)
        commands = ([PREFIXKEEP, "audit", own], [sys.executable, "-c", _LOAD_YAML, own])
        ours, theirs = medians(lambda commands=commands: [measure(*each).cpu for each in commands])
        size = sum(path.stat().st_size for path in own.rglob("*.yaml")) / MB
        compared(f"`audit`, {count:,} cassettes, {size:.0f} MB, CPU", ours, "loading the YAML", theirs, "s")


class RotatedLog:
    """Starts in mid-conversation, adds times, and loses one response in a thousand."""

    def __init__(self, path):
        self.path, self._lines, self._chance = path, 0, random.Random(0)
        self._file = path.open("wb")

    def write(self, line):
        self._lines += 1
        if self._chance.random() < 0.001:
            line = line[: line.rindex(b',"response":')] + b"}\n"
        time = datetime(2026, 12, 31, tzinfo=UTC) + timedelta(seconds=self._lines)
        if self._lines > 500:
            self._file.write(b'{"time":"%s",%s' % (time.isoformat().encode(), line[1:]))

    def close(self):
        self._file.close()


def audit_rotated(folder):
    fleet, log = FLEETS[1]._replace(conversations=1500), RotatedLog(folder / "a.jsonl")
    fleet.write(log)
    log.close()
    audit = [PREFIXKEEP, "audit", "--allow-unchecked", 5, log.path]
    commands = (audit, [sys.executable, HERE / "baseline.py", log.path])
    ours, theirs = medians(lambda: [measure(*command).cpu for command in commands])
    size = log.path.stat().st_size / MB
    work = f"`audit`, 1,500 conversations of 12 turns with a cut start and lost responses, {size:.0f} MB, CPU"
    row(work, f"{ours:.2f} s", f"standard library {theirs:.2f} s", f"{theirs / ours:.1f} times as fast")


PARTS = {part.__name__: part for part in (audit_rotated, audit_cassettes)}
