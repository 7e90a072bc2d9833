"""Forwards a call as the repair has it, and stores its reply before the client has all of it."""

import asyncio

import aiohttp
from starlette.types import Receive, Send
from yarl import URL

from prefixkeep.proxy.forwarding import Forwarding, Headers, described, with_beta
from prefixkeep.proxy.observer import Seen
from prefixkeep.repair.repairer import Attempt, Repairer
from prefixkeep.repair.streams import Passage
from prefixkeep.wire.call import Call

_NOT_STREAMS = ("application/json",)


class Repairing(Forwarding):
    seen: Seen

    def __init__(self, receive: Receive, send: Send, seen: Seen, repairer: Repairer) -> None:
        super().__init__(receive, send, seen)
        self._repairer = repairer
        self._attempt: Attempt | None = None
        self._finishing: asyncio.Future[None] | None = None

    async def settle(self) -> None:
        if (attempt := self._attempt) is None:
            return
        if self._finishing is None:
            self._finishing = asyncio.ensure_future(asyncio.to_thread(self._finish, attempt))
        await asyncio.shield(self._finishing)

    async def exchange(
        self, session: aiohttp.ClientSession, method: str, url: URL, headers: Headers, first: bytes
    ) -> None:
        first = await self.gather(first)
        if not self.whole_request.is_set() or "content-encoding" in dict(headers):
            await super().exchange(session, method, url, headers, first)
            return
        call = Call.sent(self.seen.url, self.seen.headers, first)
        attempt = self._attempt = await asyncio.to_thread(self._repairer.prepare, call)
        self.seen.outcome = attempt.outcome
        while True:
            sent = [
                (name, value) for name, value in described(headers, attempt.body) if name != "accept-encoding"
            ]
            for beta in attempt.betas:
                sent = with_beta(sent, beta)
            async with session.request(
                method, url, data=attempt.body, headers=sent, allow_redirects=False
            ) as response:
                if response.status < 400 and response.content_type not in _NOT_STREAMS:
                    await self._pass_stream(attempt, response)
                    return
                body = await response.read()
            if response.status >= 400:
                call.answered(response.status, body, response.headers.get("content-encoding", ""))
                if await asyncio.to_thread(self._repairer.retry, attempt, response.status, call.response):
                    continue
            await self._pass_whole(attempt, response, body)
            return

    async def _pass_whole(self, attempt: Attempt, response: aiohttp.ClientResponse, body: bytes) -> None:
        self.note(response)
        self.seen.keep(self.seen.response, body)
        await self.settle()
        if not self.seen.response_encoding:
            body = attempt.renumbered(response.status, body)
        await self.answer_whole(response, body)

    async def _pass_stream(self, attempt: Attempt, response: aiohttp.ClientResponse) -> None:
        self.note(response)
        passage = Passage(attempt, response.content_type, self.seen.response_encoding)
        await self.begin(response, same_length=not passage.may_change)
        while not self.answered:
            piece = await response.content.readany()
            self.seen.keep(self.seen.response, piece)
            is_last = response.content.at_eof()
            if is_last or passage.ends_reply(piece):
                await self.settle()
            await self.pass_on(passage.passed(piece, is_last), is_last)

    def _finish(self, attempt: Attempt) -> None:
        call, seen = attempt.call, self.seen
        call.answered(seen.status, b"".join(seen.response), seen.response_encoding)
        self._repairer.finish(attempt, call.status, call.response)
