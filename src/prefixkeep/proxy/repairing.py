"""Forwards a call as the repair has it, and stores its reply before the client has all of it."""

import asyncio

import aiohttp
from starlette.types import Receive, Send

from prefixkeep.proxy.forwarding import Forwarding, Headers, Upstream, described, with_beta
from prefixkeep.proxy.observer import Seen
from prefixkeep.repair.attempts import Attempt
from prefixkeep.repair.repairer import Repairer
from prefixkeep.wire.call import Call
from prefixkeep.wire.framing import StreamEnd


class Repairing(Forwarding):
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

    async def exchange(self, upstream: Upstream, headers: Headers, first: bytes) -> None:
        first = await self.gather(first)
        if not self.whole_request.is_set() or "content-encoding" in dict(headers):
            await super().exchange(upstream, headers, first)
            return
        call = Call.sent(self.seen.url, self.seen.headers, first)
        attempt, body = await asyncio.to_thread(self._prepare, call)
        while True:
            sent = [(name, value) for name, value in described(headers, body) if name != "accept-encoding"]
            for beta in attempt.betas:
                sent = with_beta(sent, beta)
            self.own_headers = attempt.headers
            async with upstream(data=body, headers=sent) as response:
                if response.status < 400 and response.content_type != "application/json":
                    await self._pass_stream(attempt, response)
                    return
                answer = await response.read()
            if response.status >= 400:
                call.answered(response.status, answer, response.headers.get("content-encoding", ""))
                if await asyncio.to_thread(self._repairer.retry, attempt):
                    body = await asyncio.to_thread(self._repairer.body, attempt)
                    continue
            await self._pass_whole(attempt, response, answer)
            return

    def _prepare(self, call: Call) -> tuple[Attempt, bytes]:
        attempt = self._attempt = self._repairer.prepare(call)
        self.seen.outcome = attempt.outcome
        return attempt, self._repairer.body(attempt)

    async def _pass_whole(self, attempt: Attempt, response: aiohttp.ClientResponse, body: bytes) -> None:
        self.note(response)
        self.seen.keep(self.seen.response, body)
        await self.settle()
        if not self.seen.response_encoding:
            body = attempt.answer(response.status, body)
        await self.answer_whole(response, body)

    async def _pass_stream(self, attempt: Attempt, response: aiohttp.ClientResponse) -> None:
        self.note(response)
        rewriter, end = attempt.stream(response.content_type, self.seen.response_encoding), StreamEnd()
        await self.begin(response, same_length=rewriter is None)
        while not self.answered:
            piece, is_last = await self.next_of_answer(response)
            if is_last or end.is_in(piece):
                await self.settle()
            await self.pass_on(rewriter.feed(piece, is_last) if rewriter else piece, is_last)

    def _finish(self, attempt: Attempt) -> None:
        seen = self.seen
        attempt.call.answered(seen.status, b"".join(seen.response), seen.response_encoding)
        self._repairer.finish(attempt)
        seen.call = attempt.call
