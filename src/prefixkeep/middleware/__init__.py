"""Middleware for the official SDK's clients.

`Guard` judges each request before it leaves, and `Repair` rewrites it. Both read the SDK's request as a
`Call`, and go on with the same auditor (`auditing`) and repairer as the proxy.
"""

# Older ones show a middleware neither a request's path nor its client's headers, so nothing would be checked.
_OLDEST_SDK = (2, 18)
_NEEDED = "prefixkeep's Guard and Repair need anthropic {}.{} or newer".format(*_OLDEST_SDK)
_CURE = "run `pip install --upgrade anthropic`, or use `prefixkeep proxy`, which works with any client"

try:
    from anthropic import __version__ as _installed
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{_NEEDED} ({error}); {_CURE}", name=error.name) from None

if tuple(map(int, _installed.split(".")[:2])) < _OLDEST_SDK:
    raise ImportError(f"{_NEEDED}, and {_installed} is installed; {_CURE}")
