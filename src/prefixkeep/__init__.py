"""Find and prevent the edits that invalidate Claude's preserved thinking."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from prefixkeep.conversation.asynchronous import AsyncConversation as AsyncConversation
    from prefixkeep.conversation.errors import ConflictError as ConflictError
    from prefixkeep.conversation.errors import ConversationError as ConversationError
    from prefixkeep.conversation.synchronous import Conversation as Conversation
    from prefixkeep.emulator.script import Step as Step
    from prefixkeep.emulator.server import Emulator as Emulator
    from prefixkeep.middleware.guard import Guard as Guard
    from prefixkeep.middleware.guard import PrefixEditError as PrefixEditError
    from prefixkeep.middleware.repair import Repair as Repair

# pytest imports this package on every run, so each name is loaded on first use.
_HOMES = {
    "AsyncConversation": "conversation.asynchronous",
    "ConflictError": "conversation.errors",
    "Conversation": "conversation.synchronous",
    "ConversationError": "conversation.errors",
    "Emulator": "emulator.server",
    "Guard": "middleware.guard",
    "PrefixEditError": "middleware.guard",
    "Repair": "middleware.repair",
    "Step": "emulator.script",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'prefixkeep' has no attribute {name!r}")
    return getattr(import_module(f"prefixkeep.{_HOMES[name]}"), name)
