"""The conversation over an asynchronous client."""

import asyncio
import contextvars
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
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
        async with self._awaited_turn(content, params) as turn:
            message: BetaMessage = await self._attempt(turn, self._client.beta.messages.create)
            turn.accept(message)
        return message

    @asynccontextmanager
    async def stream(
        self, content: Any = None, **params: Any
    ) -> AsyncIterator["BetaAsyncMessageStream[Any]"]:
        async with self._awaited_turn(content, params) as turn, AsyncExitStack() as stack:
            open_stream = self._client.beta.messages.stream
            stream = await self._attempt(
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
        compaction = await self._off_loop(
            self._plan_compaction, keep_turns, summarizer is not None, instructions
        )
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
            messages = compaction.messages()
            summary = await asyncio.to_thread(summarizer, messages) if _on_asyncio() else summarizer(messages)
            compaction.own_summary = await summary if inspect.isawaitable(summary) else summary
        else:
            compaction.turn.accept(await self._attempt(compaction.turn, self._streamed))
        await self._off_loop(self._finish_compaction, compaction)
        return True

    async def _streamed(self, **arguments: Any) -> Any:
        async with self._client.beta.messages.stream(**arguments) as stream:
            return await stream.get_final_message()

    async def _attempt(self, turn: Turn, call: Callable[..., Awaitable[T]]) -> T:
        while True:
            try:
                return await call(**turn.arguments())
            except Exception as error:
                if not await self._off_loop(turn.recover, error):
                    raise

    @asynccontextmanager
    async def _awaited_turn(self, content: Any, params: JSON) -> AsyncIterator[Turn]:
        stack, turn = ExitStack(), None
        try:
            turn = await self._off_loop(stack.enter_context, self._turn(content, params))
            yield turn
        except BaseException:
            if turn:
                turn.reply = None
            await self._off_loop(stack.close)
            raise
        try:
            await self._off_loop(stack.close)
        except asyncio.CancelledError:
            await self._off_loop(self._take_back, turn)
            raise

    async def _off_loop(self, work: Callable[..., T], *arguments: Any) -> T:
        """Runs work that may wait for the store in a thread. A cancellation waits until it has ended."""
        if not (self._store and _on_asyncio()):
            return work(*arguments)
        context = contextvars.copy_context()
        done = asyncio.get_running_loop().run_in_executor(None, lambda: context.run(work, *arguments))
        cancellation = None
        while not done.done():
            try:
                await asyncio.wait([done])
            except asyncio.CancelledError as error:
                cancellation = error
        if cancellation:
            raise cancellation from done.exception()
        return done.result()


def _on_asyncio() -> bool:
    """Tells whether asyncio is running, since the SDK also runs on Trio."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
