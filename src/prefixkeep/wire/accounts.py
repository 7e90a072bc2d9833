"""Which account a call is made in."""

from collections.abc import Sequence

from prefixkeep.rules.canonical import digest
from prefixkeep.support.regex import lazy_regex

_PROJECT = lazy_regex(r"/projects/([^/]+)/locations/")
_SIGV4_KEY = lazy_regex(r"Credential=([^/]+)/")


def account_of(url: str, headers: Sequence[tuple[str, str]]) -> str:
    """Labels the account by its credential, or on Google Cloud by its project, since tokens expire."""
    if project := _PROJECT.search(url):
        return account_label(project[1])
    named = dict(headers)
    secret = named.get("x-api-key") or named.get("api-key") or named.get("authorization", "")
    signed = _SIGV4_KEY.search(secret)
    return account_label(signed[1] if signed else secret.removeprefix("Bearer "))


def second_credential(headers: Sequence[tuple[str, str]]) -> str:
    """Labels a token beside the key, since a gateway's users may all share a placeholder key."""
    named = dict(headers)
    has_key = named.get("x-api-key") or named.get("api-key")
    return account_of("", [("authorization", named.get("authorization", ""))]) if has_key else ""


def account_label(secret: str) -> str:
    """Returns an opaque name for a credential, from which the credential cannot be had back."""
    return digest(b"prefixkeep account " + secret.encode(errors="replace"))[:6].hex() if secret else ""
