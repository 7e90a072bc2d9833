"""The account of a client that adds its credential only after the middleware has run."""

import inspect
from typing import Any

from prefixkeep.wire.accounts import account_label

# The first that is set names the account. A token that is renewed does not.
_IDENTITIES = ("project_id", "aws_access_key", "aws_profile", "api_key", "workspace_id")


def account_behind(call_next: Any) -> str:
    """Empty if the client is not found. The SDK hands us no client, but `call_next` leads to it."""
    client = _client_behind(call_next)
    if client is None:
        return ""
    identity = next(filter(None, (getattr(client, name, None) for name in _IDENTITIES)), None)
    return account_label(str(identity or f"ambient credentials at {client.base_url}"))


def _client_behind(function: Any) -> Any:
    while inspect.isfunction(function):
        enclosed = inspect.getclosurevars(function).nonlocals
        if hasattr(enclosed.get("self"), "base_url"):
            return enclosed["self"]
        function = enclosed.get("call_next")
    return None
