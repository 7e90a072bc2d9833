"""Message threads: the server holds the history, and a request carries only what is new."""

from msgspec import Struct

from prefixkeep.emulator.features.context_management import ClearThinking, Strategy
from prefixkeep.emulator.incoming import Incoming
from prefixkeep.emulator.validation.parameters import need_beta, need_offer
from prefixkeep.history.parse import Request
from prefixkeep.rules.content import require
from prefixkeep.rules.prefix import Transcript
from prefixkeep.support.memo import Memo
from prefixkeep.wire import betas
from prefixkeep.wire.errors import ApiError
from prefixkeep.wire.exchange import Kind

_THREAD_BYTES = 64 * 2**20
_FROZEN = ("thinking", "tool_choice", "output_config", "context_management", "mcp_servers", "cache_control")


class Thread(Struct):
    transcript: Transcript
    account: str
    frozen: dict[str, object]
    continued: bool = False


class Threads:
    def __init__(self) -> None:
        self._by_reply: Memo[str, Thread] = Memo(_THREAD_BYTES)

    def find(self, incoming: Incoming, request: Request) -> Thread | None:
        """Returns the thread that the request continues, if it may."""
        config = incoming.body.thread
        if config is None:
            return None
        need_offer(incoming, "`thread`", lambda offer: offer.threads)
        need_beta(incoming, "`thread`", betas.THREADS)
        if incoming.kind is not Kind.MESSAGE:
            raise ApiError("`thread` cannot be used in batches or in token counting")
        if config.get("type") == "create":
            return None
        if config.get("type") != "continue":
            raise ApiError("thread.type: Input should be 'create' or 'continue'")
        previous = require(config, "previous_message_id", "thread")
        if request.restates_prefix:
            raise ApiError(
                "`system` and `tools` are stored with the thread, and cannot be sent when continuing it"
            )
        thread = self._by_reply.get(previous)
        if thread is None or thread.account != incoming.call.account:
            raise ApiError(f"No thread was found for {previous}", 404, "thread_not_found")
        if thread.continued:
            raise ApiError(f"{previous} has already been continued", code="thread_already_continued")
        if differing := [name for name, value in _frozen(incoming).items() if thread.frozen[name] != value]:
            message = f"These must stay the same throughout a thread: {', '.join(differing)}"
            raise ApiError(message, code="thread_fingerprint_mismatch")
        return thread

    def store(self, reply_id: str, incoming: Incoming, transcript: Transcript, weight: int) -> None:
        self._by_reply.put(
            reply_id, Thread(transcript, incoming.call.account, _frozen(incoming)), weight + 4000
        )


def check_supported(incoming: Incoming, strategies: list[Strategy]) -> None:
    edits = any(not (isinstance(each, ClearThinking) and each.turns is None) for each in strategies)
    if edits or incoming.body.compaction is not None:
        message = (
            "Threads do not support compaction or context editing; send the whole conversation without "
            "`thread`"
        )
        raise ApiError(message, code="thread_unsupported_request")


def _frozen(incoming: Incoming) -> dict[str, object]:
    fields = {name: getattr(incoming.body, name) for name in _FROZEN}
    return {"model": incoming.model, **fields, "anthropic-beta": incoming.betas}
