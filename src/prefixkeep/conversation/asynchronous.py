"""The conversation over an asynchronous client."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from prefixkeep.conversation.core import BaseConversation, log_failure
from prefixkeep.conversation.turns import Compaction, Turn
from prefixkeep.rules.canonical import JSON

if TYPE_CHECKING:
    from anthropic.lib.streaming import BetaAsyncMessageStream
    from anthropic.types.beta import BetaMessage

T = TypeVar("T")
Summarizer = Callable[[list[JSON]], str | Awaitable[str]]

_running: set[asyncio.Task[bool]] = set()  # the event loop holds tasks only weakly


class AsyncConversation(BaseConversation):
    """`Conversation` over `anthropic.AsyncAnthropic`. Only the methods that call the API are awaited."""

    _awaits = True

    async def send(self, content: Any = None, **params: Any) -> "BetaMessage":
        with self._turn(content, params) as turn:
            message: BetaMessage = await _attempt(turn, self._client.beta.messages.create)
            turn.accept(message)
        return message

    @asynccontextmanager
    async def stream(
        self, content: Any = None, **params: Any
    ) -> AsyncIterator["BetaAsyncMessageStream[Any]"]:
        with self._turn(content, params) as turn:
            async with AsyncExitStack() as stack:
                open_stream = self._client.beta.messages.stream
                stream = await _attempt(
                    turn, lambda **arguments: stack.enter_async_context(open_stream(**arguments))
                )
                with turn.reading(stream):
                    yield stream

    @overload
    async def compact(
        self,
        keep_turns: int = 0,
        *,
        summarizer: Summarizer | None = None,
        instructions: str | None = None,
        background: Literal[False] = False,
    ) -> bool: ...
    @overload
    async def compact(
        self,
        keep_turns: int = 0,
        *,
        summarizer: Summarizer | None = None,
        instructions: str | None = None,
        background: Literal[True],
    ) -> asyncio.Task[bool]: ...
    async def compact(
        self,
        keep_turns: int = 0,
        *,
        summarizer: Summarizer | None = None,
        instructions: str | None = None,
        background: bool = False,
    ) -> bool | asyncio.Task[bool]:
        compaction = self._plan_compaction(keep_turns, summarizer is not None, instructions)
        if not background:
            return await self._compact(compaction, summarizer)
        task = asyncio.create_task(self._compact(compaction, summarizer))
        _running.add(task)
        task.add_done_callback(_running.discard)
        task.add_done_callback(log_failure)
        return task

    async def _compact(self, compaction: Compaction | None, summarizer: Summarizer | None) -> bool:
        if compaction is None:
            return False
        if summarizer:
            summary = summarizer(compaction.messages())
            compaction.own_summary = await summary if inspect.isawaitable(summary) else summary
        else:
            compaction.turn.accept(await _attempt(compaction.turn, self._streamed))
        self._finish_compaction(compaction)
        return True

    async def _streamed(self, **arguments: Any) -> Any:
        async with self._client.beta.messages.stream(**arguments) as stream:
            return await stream.get_final_message()


async def _attempt(turn: Turn, call: Callable[..., Awaitable[T]]) -> T:
    while True:
        try:
            return await call(**turn.arguments())
        except Exception as error:
            if not turn.recover(error):
                raise
