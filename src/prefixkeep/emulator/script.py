"""Replies and faults that the user dictates."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from prefixkeep.history.body import malformed
from prefixkeep.rules.canonical import JSON, Malformed
from prefixkeep.rules.content import read_message
from prefixkeep.wire.errors import ApiError

McpLists = dict[str, list[JSON]]

_FAULTS = {429: "Rate limited (scripted)", 529: "Overloaded"}


class Step(Struct, forbid_unknown_fields=True, kw_only=True):
    """One reply. Whatever it leaves out, the responder fills in."""

    when: str | None = None  # waits for a request whose last user turn holds this text
    text: str | None = None
    tool: str | None = None
    input: JSON | None = None
    content: list[JSON] | None = None  # the whole reply; thinking blocks get signed
    server_tool: Literal["web_search"] | None = None
    stop_reason: str | None = None
    fallback: Literal["before_output", "mid_stream", "sticky"] | None = None
    status: Annotated[int, Meta(ge=400, le=599)] | None = None
    error_code: str | None = None
    retry_after: Annotated[float, Meta(ge=0)] = 0.01
    cut_after: Annotated[int, Meta(ge=0)] | None = None  # stream events
    delay: Annotated[float, Meta(ge=0, le=600)] = 0  # seconds before each stream event, or the reply
    mcp_servers: McpLists | None = None  # what these servers list from the next request on

    def error(self, code: str | None = None) -> ApiError:
        """Returns the error for its `status`. `code` serves where the step names none."""
        status = self.status or 500
        return ApiError(self.text or _FAULTS.get(status, "Scripted fault"), status, self.error_code or code)


UNSCRIPTED = Step()


class _ScriptFile(Struct, forbid_unknown_fields=True):
    replies: list[Step] = []
    arguments: dict[str, JSON] = {}  # for every call of the tool of that name
    mcp_servers: McpLists = {}


ScriptSource = str | os.PathLike[str] | JSON | Iterable[Step | JSON] | Callable[[JSON], Step | None]


class ScriptError(ValueError):
    pass


class Script:
    def __init__(self, source: ScriptSource | None = None) -> None:
        self.steps: list[Step] = []
        self.arguments: dict[str, JSON] = {}
        self.mcp_servers: McpLists = {}
        self.function = source if callable(source) else None
        if isinstance(source, str | os.PathLike):
            self._load(Path(source))
        elif isinstance(source, dict):
            self._take(source)
        elif source is not None and not callable(source):
            self.add(*source)

    def add(self, *steps: Step | JSON) -> None:
        self._take({"replies": steps})

    def next(self, prompt: str, request: Callable[[], JSON]) -> Step | None:
        for index, step in enumerate(self.steps):
            if step.when is None or step.when in prompt:
                return self.steps.pop(index)
        chosen = self.function(request()) if self.function else None
        return _checked({"replies": [chosen]}).replies[0] if chosen else None

    def _take(self, document: Any) -> None:
        script = _checked(document)
        self.steps += script.replies
        self.arguments |= script.arguments
        self.mcp_servers |= script.mcp_servers

    def _load(self, path: Path) -> None:
        from prefixkeep.support.safe_yaml import load_documents

        try:
            text = path.read_text("utf-8-sig")
            is_json = path.suffix.lower() == ".json"
            documents = [msgspec.json.decode(text)] if is_json else load_documents(text.encode())
            for document in filter(None, documents):
                self._take({"replies": document} if isinstance(document, list) else document)
        except (OSError, ValueError, msgspec.DecodeError, RecursionError) as error:
            raise ScriptError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _checked(document: Any) -> _ScriptFile:
    try:
        script = msgspec.json.decode(msgspec.json.encode(document), type=_ScriptFile)
    except msgspec.ValidationError as error:
        raise ScriptError(str(malformed(error))) from None
    except TypeError as error:
        raise ScriptError(f"a script holds only JSON values: {error}") from None
    for index, step in enumerate(script.replies):
        try:
            read_message({"role": "assistant", "content": step.content or []})
        except Malformed as error:
            raise ScriptError(str(error.under(f"replies.{index}"))) from None
    return script
