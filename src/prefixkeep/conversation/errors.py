class ConversationError(Exception):
    """The conversation cannot do what was asked. Its history is as it was."""


class ConflictError(ConversationError):
    """Another writer got there first. Resume the conversation to see what it wrote."""
