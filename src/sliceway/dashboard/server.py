"""Serves the page on loopback, and only to the browser of the user who started it.

Any site that the user visits can send requests to loopback, and can point a name of its own at it. So
a request must name loopback as its Host, must not come from another origin, and gets the cluster's
data only with this run's token. The token travels in the address's fragment and in a header, never in a
cookie, which every other port of this machine would receive too.
"""

import asyncio
import os
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib import resources

from aiohttp import web
from aiohttp.typedefs import Handler

from sliceway.api.errors import InputError
from sliceway.dashboard.feed import Feed, Sections

_LOOPBACK = "127.0.0.1"
# Any port, so that the page works through `ssh -L`.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_UPDATE_SECONDS = 1
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@asynccontextmanager
async def serving(feed: Feed, port: int) -> AsyncIterator[str]:
    """Gives the page's address, with its token. Port 0 is any free one."""
    token = secrets.token_urlsafe(24)
    # Streams never end by themselves, so there is nothing to wait for.
    runner = web.AppRunner(_application(feed, token), access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, _LOOPBACK, port).start()
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise InputError(f"cannot listen on port {port}: {cause}; choose another --port") from None
        yield f"http://{_LOOPBACK}:{runner.addresses[0][1]}/#token={token}"
    finally:
        await runner.cleanup()


def _application(feed: Feed, token: str) -> web.Application:
    files = {each.name: each.read_bytes() for each in (resources.files(__package__) / "page").iterdir()}

    async def send_file(request: web.Request) -> web.Response:
        name = request.match_info.get("name", "index.html")
        if name not in files:
            raise web.HTTPNotFound
        media_type = _MEDIA_TYPES[name.rpartition(".")[2]]
        return web.Response(body=files[name], content_type=media_type, charset="utf-8")

    def check_token(request: web.Request) -> None:
        offered = request.headers.get("Authorization", "").encode(errors="replace")
        if not secrets.compare_digest(offered, f"Bearer {token}".encode()):
            raise web.HTTPUnauthorized(text="open the address that `sliceway dashboard` printed")

    async def send_remedies(request: web.Request) -> web.Response:
        check_token(request)
        return web.Response(body=feed.remedies(request.query.get("job", "")), content_type="application/json")

    async def send_updates(request: web.Request) -> web.StreamResponse:
        check_token(request)
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        sent: Sections = {}
        with suppress(ConnectionError):  # the page has been closed
            await response.prepare(request)
            while True:
                line, sent = feed.update(sent)
                await response.write(line)
                await asyncio.sleep(_UPDATE_SECONDS)
        return response

    application = web.Application(middlewares=[_refuse_other_sites])
    application.on_response_prepare.append(_add_headers)
    application.router.add_get("/", send_file)
    application.router.add_get("/updates", send_updates, allow_head=False)
    application.router.add_get("/remedies", send_remedies)
    application.router.add_get("/{name}", send_file)
    return application


@web.middleware
async def _refuse_other_sites(request: web.Request, handler: Handler) -> web.StreamResponse:
    host = request.headers.get("Host", "")
    if not _LOOPBACK_HOST.fullmatch(host):
        raise web.HTTPForbidden(text="the dashboard answers only as 127.0.0.1 or localhost")
    if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
        raise web.HTTPForbidden(text="the dashboard answers no other site")
    return await handler(request)


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
