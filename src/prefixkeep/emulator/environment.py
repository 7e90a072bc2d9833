"""The environment that sends a program's Claude traffic to a local URL, and no real credential with it."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from prefixkeep.support.regex import lazy_regex

DUMMY_KEY = "prefixkeep-dummy-key"
TOKEN_PATH = "/_prefixkeep/token"
BASE_URL_NAMES = ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE")

_KEYS = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AWS_API_KEY",
    "ANTHROPIC_FOUNDRY_API_KEY",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
)
# By the form of the name, since each client and each release of the SDK adds its own.
_OTHER_SECRET = lazy_regex(r"(ANTHROPIC|CLAUDE)_(\w+_)?(KEY|TOKEN|SECRET)(_\d+)?")
_OTHER_WAYS_TO_SIGN_IN = (
    "ANTHROPIC_CONFIG_DIR",
    "ANTHROPIC_FEDERATION_RULE_ID",
    "ANTHROPIC_IDENTITY_TOKEN",
    "ANTHROPIC_IDENTITY_TOKEN_FILE",
    "ANTHROPIC_PROFILE",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CREDENTIAL_EXPIRATION",
    "AWS_CREDENTIAL_FILE",
    "AWS_DEFAULT_PROFILE",
    "AWS_PROFILE",
    "AWS_ROLE_ARN",
    "AWS_SECURITY_TOKEN",
    "AWS_SESSION_TOKEN",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
)
# With any of these a client passes over our URL, or refuses it.
_OTHER_ENDPOINTS = (
    "ANTHROPIC_FOUNDRY_RESOURCE",
    "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
    "AWS_USE_DUALSTACK_ENDPOINT",
    "AWS_USE_FIPS_ENDPOINT",
)
# These change what the API does. Any other header may be some gateway's key.
_KEPT_HEADERS = ("anthropic-beta", "anthropic-version")
_DEFAULTS = {
    "ANTHROPIC_AWS_WORKSPACE_ID": "prefixkeep",
    "ANTHROPIC_GOOGLE_CLOUD_WORKSPACE_ID": "prefixkeep",
    "ANTHROPIC_VERTEX_PROJECT_ID": "prefixkeep",
    "CLOUD_ML_REGION": "global",
    "GOOGLE_CLOUD_PROJECT": "prefixkeep",  # without one, google-auth runs gcloud to ask
}


def redirect(url: str, current: Mapping[str, str]) -> dict[str, str]:
    """Only points the Claude API's clients at `url`, past any HTTP proxy."""
    bypass = ",".join(filter(None, [current.get("no_proxy") or current.get("NO_PROXY"), "127.0.0.1"]))
    bypass = "*" if bypass.startswith("*,") else bypass
    return dict.fromkeys(BASE_URL_NAMES, url) | {"NO_PROXY": bypass, "no_proxy": bypass}


def emulated(url: str, folder: Path, current: Mapping[str, str]) -> dict[str, str | None]:
    """Returns what to set, and as None what to unset. It writes stand-in Google credentials to `folder`."""
    google = folder / "google-credentials.json"
    # The one kind of Google credential whose token endpoint the file itself may name.
    credentials = dict.fromkeys(("audience", "client_id", "client_secret", "refresh_token"), DUMMY_KEY)
    google.write_text(
        json.dumps(credentials | {"type": "external_account_authorized_user", "token_url": url + TOKEN_PATH})
    )
    region = current.get("AWS_REGION") or current.get("AWS_DEFAULT_REGION") or "us-east-1"
    defaults = _DEFAULTS | {"AWS_REGION": region, "AWS_DEFAULT_REGION": region}
    return {
        **{name: value for name, value in defaults.items() if not current.get(name)},
        # Only where there is one to replace, since the SDK warns when it finds a key and a token.
        **{name: DUMMY_KEY for name in current if _OTHER_SECRET.fullmatch(name)},
        **dict.fromkeys(_OTHER_WAYS_TO_SIGN_IN + _OTHER_ENDPOINTS),
        **dict.fromkeys(_KEYS, DUMMY_KEY),
        "ANTHROPIC_CUSTOM_HEADERS": _kept_headers(current.get("ANTHROPIC_CUSTOM_HEADERS", "")),
        **redirect(url, current),
        "ANTHROPIC_AWS_BASE_URL": url,
        "ANTHROPIC_BEDROCK_BASE_URL": url,
        "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": f"{url}/bedrock-mantle/anthropic",
        "ANTHROPIC_FOUNDRY_BASE_URL": f"{url}/foundry/anthropic/",
        "ANTHROPIC_GOOGLE_CLOUD_BASE_URL": url,
        "ANTHROPIC_VERTEX_BASE_URL": f"{url}/v1",
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": url,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "GOOGLE_APPLICATION_CREDENTIALS": str(google),
        "NO_GCE_CHECK": "true",
        "METADATA_SERVER_DETECTION": "none",
    }


def _kept_headers(headers: str) -> str | None:
    kept = [line for line in headers.splitlines() if line.partition(":")[0].strip().lower() in _KEPT_HEADERS]
    return "\n".join(kept) or None
