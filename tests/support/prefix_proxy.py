"""A reverse proxy that serves a gateway under a path prefix, as a company's ingress would."""

import aiohttp
from aiohttp import web

PREFIX = "/teams/gateway"
_HOP_HEADERS = ("connection", "content-length", "transfer-encoding")


class PrefixProxy:
    """`url` has no slash at its end, and the proxy adds none. While `is_away`, it answers every request with 502."""

    def __init__(self, target_url):
        self.target_url = target_url
        self.is_away = False
        self.hangs_up = False  # Whether it then closes the connection instead.
        self.paths = []  # Of all requests, with their queries.

    async def __aenter__(self):
        self._session = aiohttp.ClientSession(auto_decompress=False)
        self._runner = web.ServerRunner(web.Server(self._relay, access_log=None), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}{PREFIX}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
        await self._session.close()

    async def _relay(self, request):
        self.paths.append(request.raw_path)
        if not f"{request.path}/".startswith(f"{PREFIX}/"):
            return web.Response(status=404, text="Nothing is here.")
        if self.is_away:
            if self.hangs_up:
                request.transport.abort()
            return web.Response(status=502, text="<h1>Bad Gateway</h1>", content_type="text/html")
        path = request.raw_path.removeprefix(PREFIX).removeprefix("/")
        url = aiohttp.client.URL(f"{self.target_url}/{path}", encoded=True)
        sent = {"headers": _end_to_end(request.headers), "data": await request.read() or None}
        async with self._session.request(request.method, url, allow_redirects=False, **sent) as reply:
            return web.Response(status=reply.status, headers=_end_to_end(reply.headers), body=await reply.read())


def _end_to_end(headers):
    return {name: value for name, value in headers.items() if name.lower() not in _HOP_HEADERS}
