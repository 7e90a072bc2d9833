"""Sends an answer in the client's dialect: whole or as a stream, and late or cut where a script says so.

This is plain ASGI, since Starlette's responses are slower and cannot be left unfinished.
"""

import asyncio

import msgspec
from starlette.types import Send

from prefixkeep.emulator.answer import Answer
from prefixkeep.wire.dialects.messages import Dialect


async def send_answer(send: Send, answer: Answer, dialect: Dialect, request_id: str) -> None:
    step, status, media_type = answer.step, 200, "application/json"
    delay, cut = step.delay, step.cut_after is not None
    headers = {
        "request-id": request_id,
        "server": "prefixkeep-emulator",
        dialect.request_id_header: request_id,
    }
    if answer.error:
        status, body, own = dialect.refusal(answer.error, request_id)
        chunks, delay, cut = [msgspec.json.encode(body)], 0, False
        headers |= own
        if step.status:
            wait = step.retry_after
            headers |= {"retry-after": f"{wait:.0f}", "retry-after-ms": f"{wait * 1000:.0f}"}
    elif answer.events is not None:
        chunks, media_type = list(filter(None, map(dialect.frame, answer.events))), dialect.stream_type
        if step.status:
            chunks.append(dialect.error_frame(step.error(), request_id))
            cut = False
    else:
        whole = msgspec.json.encode(answer.reply)
        chunks = [whole[: len(whole) // 2] if cut else whole]

    if answer.events is None and not cut:
        headers["content-length"] = str(len(chunks[0]))
    headers["content-type"] = media_type
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": status, "headers": encoded})
    while delay and chunks:
        await asyncio.sleep(delay)
        await send({"type": "http.response.body", "body": chunks.pop(0), "more_body": True})
    # The server closes the connection of a response that is left unfinished.
    await send({"type": "http.response.body", "body": b"".join(chunks), "more_body": cut})
