"""A small Messages client for the gateway test and the probe. It follows no redirect and never retries."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import msgspec
import urllib3

from prefixkeep.rules.canonical import JSON
from prefixkeep.support.egress import proxy_for
from prefixkeep.wire.errors import error_message
from prefixkeep.wire.framing import read_response


class EndpointError(Exception):
    pass


class Result(NamedTuple):
    status: int
    body: JSON

    @property
    def content(self) -> list[JSON]:
        content = self.body.get("content")
        return [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []

    @property
    def error(self) -> str:
        """Empty only for an answer that is a message or a count."""
        if self.status == 200 and ("content" in self.body or "input_tokens" in self.body):
            return ""
        return error_message(self.body) or "not an answer of the Messages API"


class Endpoint:
    def __init__(self, url: str, credentials: dict[str, str], timeout: float) -> None:
        self.url = url.rstrip("/").removesuffix("/messages").removesuffix("/v1")
        self._credentials = credentials
        self._timeout = timeout

    @cached_property
    def _pool(self) -> urllib3.PoolManager:
        try:
            proxy = proxy_for(self.url)
        except OSError as error:
            raise EndpointError(str(error)) from None
        if proxy is None:
            return urllib3.PoolManager(retries=False, timeout=self._timeout)
        login = f"{proxy.user}:{proxy.password or ''}" if proxy.user else None
        headers = urllib3.make_headers(proxy_basic_auth=login)
        return urllib3.ProxyManager(
            str(proxy.origin()), proxy_headers=headers, retries=False, timeout=self._timeout
        )

    def post(self, body: JSON, betas: Iterable[str] = (), *, count: bool = False) -> Result:
        headers = {"content-type": "application/json", "anthropic-version": "2023-06-01", **self._credentials}
        if names := ",".join(sorted(betas)):
            headers["anthropic-beta"] = names
        url = f"{self.url}/v1/messages{'/count_tokens' if count else ''}"
        try:
            response = self._pool.request(
                "POST", url, body=msgspec.json.encode(body), headers=headers, redirect=False
            )
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            raise EndpointError(f"no answer from the endpoint ({type(error).__name__})") from None
        data = response.data
        if response.status != 200:  # some endpoints quote the key that they refuse
            for secret in self._credentials.values():
                data = (
                    data.replace(secret.removeprefix("Bearer ").encode(), b"[key]")
                    if len(secret) > 7
                    else data
                )
        answer = read_response(data)
        return Result(response.status, answer if isinstance(answer, dict) else {})
