"""A server on loopback that sends exactly the bytes that a test gives it, and keeps those that it receives."""

import asyncio
import socket
import struct
from contextlib import suppress
from dataclasses import dataclass

OK = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok"


@dataclass
class Request:
    """A request whose head has arrived. `body` is filled in by `read_body`."""

    line: str
    headers: list[tuple[str, str]]
    connection_number: int
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    body: bytes = b""

    async def read_body(self):
        self.body = await self.reader.readexactly(int(dict(self.headers).get("content-length", 0)))


def reply(*pieces, pause_seconds=0.0, then_close=False):
    async def answer(request):
        await request.read_body()
        for piece in pieces:
            await asyncio.sleep(pause_seconds)
            request.writer.write(piece)
        if then_close:
            request.writer.close()

    return answer


hang_up = reply(then_close=True)


async def reset(request):
    await request.read_body()
    request.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    request.writer.transport.abort()


async def never_read(request):
    await asyncio.Event().wait()


class RawServer:
    """Each request is given to the next function in `script`. When there is none, the answer is OK."""

    def __init__(self, tls=None):
        self.script = []
        self.requests = []
        self.connections_closed = 0
        self._tls = tls
        self._handlers = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0, ssl=self._tls)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for handler in self._handlers:
            handler.cancel()
        await asyncio.gather(*self._handlers, return_exceptions=True)

    @property
    def connection_numbers(self):
        return [request.connection_number for request in self.requests]

    def _accept(self, reader, writer):
        self._handlers.append(asyncio.create_task(self._serve(len(self._handlers), reader, writer)))

    async def _serve(self, connection_number, reader, writer):
        try:
            with suppress(asyncio.IncompleteReadError, ConnectionError):
                while True:
                    head = await reader.readuntil(b"\r\n\r\n")
                    line, *header_lines = head.decode().split("\r\n")[:-2]
                    pairs = [header_line.split(": ", 1) for header_line in header_lines]
                    headers = [(name.lower(), value) for name, value in pairs]
                    request = Request(line, headers, connection_number, reader, writer)
                    self.requests.append(request)
                    answer = self.script.pop(0) if self.script else reply(OK)
                    await answer(request)
        finally:
            self.connections_closed += 1
            writer.transport.abort()
