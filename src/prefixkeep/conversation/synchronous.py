"""The conversation over a synchronous client."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from prefixkeep.conversation.core import BaseConversation, log_failure
from prefixkeep.conversation.turns import Compaction, Turn
from prefixkeep.rules.canonical import JSON

if TYPE_CHECKING:
    from anthropic.lib.streaming import BetaMessageStream
    from anthropic.types.beta import BetaMessage

T = TypeVar("T")
Summarizer = Callable[[list[JSON]], str]


class Conversation(BaseConversation):
    """A conversation that cannot edit its prefix, over `anthropic.Anthropic` or a cloud client."""

    def send(self, content: Any = None, **params: Any) -> "BetaMessage":
        """Sends text or blocks, tool results included. Without content it continues a paused turn."""
        with self._turn(content, params) as turn:
            message: BetaMessage = _attempt(turn, self._client.beta.messages.create)
            turn.accept(message)
        return message

    @contextmanager
    def stream(self, content: Any = None, **params: Any) -> Iterator["BetaMessageStream[Any]"]:
        """Streams a turn. It is kept if the stream is read to its end and the block raises nothing."""
        with self._turn(content, params) as turn, ExitStack() as stack:
            stream = _attempt(
                turn, lambda **arguments: stack.enter_context(self._client.beta.messages.stream(**arguments))
            )
            with turn.reading(stream):
                yield stream

    @overload
    def compact(
        self,
        keep_turns: int = 0,
        *,
        summarizer: Summarizer | None = None,
        instructions: str | None = None,
        background: Literal[False] = False,
    ) -> bool: ...
    @overload
    def compact(
        self,
        keep_turns: int = 0,
        *,
        summarizer: Summarizer | None = None,
        instructions: str | None = None,
        background: Literal[True],
    ) -> Future[bool]: ...
    def compact(
        self,
        keep_turns: int = 0,
        *,
        summarizer: Summarizer | None = None,
        instructions: str | None = None,
        background: bool = False,
    ) -> bool | Future[bool]:
        """Replaces all but the last `keep_turns` replies by a summary. Returns False if none is older."""
        compaction = self._plan_compaction(keep_turns, summarizer is not None, instructions)
        if not background:
            return self._compact(compaction, summarizer)
        worker = ThreadPoolExecutor(1)
        future = worker.submit(self._compact, compaction, summarizer)
        future.add_done_callback(log_failure)
        worker.shutdown(wait=False)
        return future

    def _compact(self, compaction: Compaction | None, summarizer: Summarizer | None) -> bool:
        if compaction is None:
            return False
        if summarizer:
            compaction.own_summary = summarizer(compaction.messages())
        else:
            compaction.turn.accept(_attempt(compaction.turn, self._streamed))
        self._finish_compaction(compaction)
        return True

    def _streamed(self, **arguments: Any) -> Any:
        # The SDK refuses a large `max_tokens` unless the request streams.
        with self._client.beta.messages.stream(**arguments) as stream:
            return stream.get_final_message()


def _attempt(turn: Turn, call: Callable[..., T]) -> T:
    while True:
        try:
            return call(**turn.arguments())
        except Exception as error:
            if not turn.recover(error):
                raise
