"""The SDK client behind a middleware. It adds its credential and its platform's address only afterwards."""

import inspect
from typing import Any

from prefixkeep.rules.platforms import Platform, platform_of_client
from prefixkeep.wire.accounts import account_label
from prefixkeep.wire.routes import find_route, platform_of

# The first that is set names the account. A token that is renewed does not.
_IDENTITIES = ("project_id", "aws_access_key", "aws_profile", "api_key", "workspace_id")


def client_behind(call_next: Any) -> Any:
    """Returns the client, or None. The SDK does not hand it to us, but `call_next` leads to it."""
    while inspect.isfunction(call_next):
        cells = dict(zip(call_next.__code__.co_freevars, call_next.__closure__ or (), strict=True))
        if "self" in cells and hasattr(cells["self"].cell_contents, "base_url"):
            return cells["self"].cell_contents
        call_next = cells["call_next"].cell_contents if "call_next" in cells else None
    return None


def account_of_client(client: Any) -> str:
    if client is None:
        return ""
    identity = next(filter(None, (getattr(client, name, None) for name in _IDENTITIES)), None)
    return account_label(str(identity or f"ambient credentials at {client.base_url}"))


def platform_behind(client: Any) -> Platform:
    """Goes by the client's class, and then by its address. Frameworks replace the `User-Agent`."""
    own = (kind.__name__ for kind in type(client).__mro__ if kind.__module__.startswith("anthropic."))
    platform = platform_of_client(next(own, ""))
    if platform is Platform.API and client is not None:
        return platform_of(find_route(f"{str(client.base_url).rstrip('/')}/v1/messages"), "")
    return platform
