"""An upstream that does no work: it answers with the line of a file that the `line` header names."""

import sys
from pathlib import Path

from aiohttp import web

RESPONSES = Path(sys.argv[2]).read_bytes().splitlines()


async def answer(request):
    await request.read()
    return web.Response(body=RESPONSES[int(request.headers["line"])], content_type="application/json")


app = web.Application(client_max_size=2**26)
app.router.add_post("/v1/messages", answer)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, access_log=None)
