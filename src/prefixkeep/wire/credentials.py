"""The credentials that a request body can carry beside its content."""

import re
from typing import Any

from prefixkeep.support.regex import lazy_regex

# What the model reads, and the schemas of what it writes. There `api_key` is just a word.
_CONTENT = frozenset(
    (
        *("messages", "system", "tools", "tool_choice", "output_config", "output_format"),
        *("toolConfig", "outputConfig", "promptVariables", "response_format", "functions"),
    )
)
_CREDENTIAL = lazy_regex(
    r"(?:api|access|secret|private|subscription|master|virtual|license|auth|account)keys?(?:id)?$"
    r"|(?<!credit)token$|secrets?$|passw(?:or)?d$|credentials?(?:json)?$|authorization$|cookies?$|headers$"
    r"|^(?:key|auth|jwt|bearer|extraquery|defaultquery)$"
)


def without_credentials(value: Any) -> Any:
    """Copies a body without its credentials, at any depth, since gateways nest their settings."""
    if isinstance(value, list):
        return [without_credentials(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        name: item if is_content(name) else without_credentials(item)
        for name, item in value.items()
        if not names_credential(name)
    }


def names_credential(name: str) -> bool:
    return bool(_CREDENTIAL.search(re.sub("[^a-z]", "", name.lower())))


def is_content(field: str) -> bool:
    return field in _CONTENT
