"""A server's log on standard error: text for people, or one JSON object a line."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from prefixkeep.cli.console import describe_fault, remark
from prefixkeep.support.text import printable

if TYPE_CHECKING:
    from prefixkeep.findings.finding import Finding

_FINDING_FIELDS = ("rule", "state", "app", "model", "path", "fingerprint", "detail", "effect", "fix")
_as_json = False  # not in click's context, which the servers' threads cannot see


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info and record.exc_info[1]
        cause = f": {describe_fault(error)}" if isinstance(error, Exception) else ""
        write(record.levelname.lower(), f"{record.getMessage().strip()}{cause}")


def take_over_logging() -> None:
    """Writes the warnings and faults of threads and libraries to this log, a line each."""
    logging.basicConfig(handlers=[_Handler(logging.WARNING)])


@contextmanager
def formatted(name: str) -> Iterator[None]:
    global _as_json
    _as_json = name == "json"
    logging.captureWarnings(_as_json)
    try:
        yield
    except click.ClickException as error:
        if not _as_json:
            raise
        write("error", error.format_message())
        raise click.exceptions.Exit(error.exit_code) from None
    finally:
        _as_json = False
        logging.captureWarnings(False)


def write(level: str, message: str) -> None:
    remark(_json(level, "message", message) if _as_json else f"prefixkeep: {printable(message)}\n")


def announce(line: str) -> None:
    """Prints a server's address on standard output. A container merges that with the log."""
    click.echo(_json("info", "started", line) if _as_json else f"{line}\n", nl=False)


def finding(found: "Finding", request_id: str | None = None, *, content: bool) -> None:
    from prefixkeep.report.redact import finding_without_content
    from prefixkeep.report.text_view import diagnostic

    found = found if content else finding_without_content(found)
    if not _as_json:
        remark(diagnostic(found) + (f"\n   = request id: {request_id}" if request_id else "") + "\n\n")
        return
    level = found.severity.value if found.state == "new" and found.severity != "note" else "info"
    names = (*_FINDING_FIELDS, "before", "after") if content else _FINDING_FIELDS
    fields = {name: getattr(found, name) for name in names}
    remark(_json(level, "finding", found.title, **fields, request_id=request_id))


def _json(level: str, event: str, message: str, **fields: object) -> str:
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    return json.dumps({"time": time, "level": level, "event": event, "message": message, **fields}) + "\n"
