"""Runs one exchange between a raw client and a raw server, and reports what each end saw.

Time is compared by order. The server holds each piece until the client has seen the one before, so a gateway that
holds a piece back hangs the exchange.
"""

import asyncio
import zlib
from dataclasses import dataclass, field

import brotli
import h11
from yarl import URL

try:
    from compression import zstd
except ImportError:
    from backports import zstd

HANG_SECONDS = 10
# The gateway frames a reply afresh, and adds these. docs/http.md lists them under "What changes on the way".
NOT_COMPARED = (
    *("content-length", "transfer-encoding", "connection", "trailer", "date", "server", "x-accel-buffering"),
    *("content-security-policy", "x-content-type-options", "x-swarmgate-"),
)
ENCODINGS = ("gzip", "deflate", "br", "zstd")


def packed(encoding, pieces):
    """Each piece is flushed, so that it can be unpacked as soon as it arrives."""
    if encoding == "br":
        packer = brotli.Compressor(quality=1)
        return [packer.process(piece) + packer.flush() for piece in pieces], packer.finish()
    if encoding == "zstd":
        packer = zstd.ZstdCompressor()
        return [packer.compress(piece, packer.FLUSH_BLOCK) for piece in pieces], packer.flush()
    packer = zlib.compressobj(wbits=31 if encoding == "gzip" else 15)
    return [packer.compress(piece) + packer.flush(zlib.Z_SYNC_FLUSH) for piece in pieces], packer.flush()


def pack(encoding, body):
    (start,), end = packed(encoding, [body])
    return start + end


def unpacker(encoding):
    if encoding == "br":
        return brotli.Decompressor().process
    if encoding == "zstd":
        return zstd.ZstdDecompressor().decompress
    return zlib.decompressobj(47).decompress if encoding in ENCODINGS else bytes


@dataclass(frozen=True)
class Exchange:
    """How a call and its reply are put on the wire. The route supplies what they say."""

    # The request
    method: str = "POST"
    stream: bool = False
    request_version: str = "1.1"
    request_headers: tuple = ()
    request_encoding: str = ""
    request_is_chunked: bool = False
    expects_continue: bool = False
    # The reply
    interim: tuple = ()
    status: int = 200
    version: str = "1.1"
    framing: str = "chunked"  # or "length", "close", "extended" (chunk extensions and a trailer) or "none"
    encoding: str = ""
    content_type: str | None = "usual"
    headers: tuple = ()
    answers_whole: bool = False  # although a stream was asked for
    body: bytes | None = None  # in place of the route's answer
    line_end: bytes = b"\n"
    prefix: bytes = b""
    keep_alives: tuple = ()  # pieces that come before the answer
    splits_characters: bool = False
    is_paced: bool = False  # The head, and then each piece, waits until the client has seen what came before.

    def pieces(self, route):
        if self.body is not None:
            return [self.body] if self.body else []
        is_events = self.stream and not self.answers_whole
        answer = [event.replace(b"\n", self.line_end) for event in route.events] if is_events else [route.whole]
        pieces = [*self.keep_alives, *answer]
        return [self.prefix + pieces[0], *pieces[1:]]


@dataclass
class Seen:
    """What the two ends saw of one exchange."""

    interim: list = field(default_factory=list)
    status: int = 0
    headers: list = field(default_factory=list)
    body: bytes = b""
    request_body: bytes = b""
    request_headers: list = field(default_factory=list)


class Run:
    """One exchange in progress."""

    def __init__(self, exchange, route):
        self._exchange = exchange
        self._route = route
        self._progress = asyncio.Event()
        self.seen = Seen()

    async def answer(self, request):
        exchange = self._exchange
        write = request.writer.write
        await self._read_request(request)
        for number, status in enumerate(exchange.interim, 1):
            write(b"HTTP/1.1 %d Wait\r\nlink: </a.css>; rel=preload\r\n\r\n" % status)
            await self._until(lambda number=number: len(self.seen.interim) >= number)
        pieces = exchange.pieces(self._route)
        sent_pieces, end = packed(exchange.encoding, pieces) if exchange.encoding else (pieces, b"")
        write(self._head(sum(map(len, sent_pieces)) + len(end)))
        if exchange.method == "HEAD":
            return
        sent_bytes = 0
        for piece, sent in zip(pieces, sent_pieces, strict=True):
            if exchange.is_paced:
                await self._until(lambda size=sent_bytes: self.seen.status and len(self.seen.body) >= size)
            cut = sent.find("🐝".encode()) + 2 if exchange.splits_characters else 0
            if cut:
                write(self._framed(sent[:cut]))
                await asyncio.sleep(0.002)
            write(self._framed(sent[cut:]))
            sent_bytes += len(piece)
        write(self._framed(end))
        write({"chunked": b"0\r\n\r\n", "extended": b"0;last\r\nx-sum: 1\r\n\r\n"}.get(exchange.framing, b""))
        if exchange.framing == "close" or exchange.version == "1.0":
            request.writer.close()

    async def call(self, url):
        url = URL(url)
        reader, writer = await asyncio.open_connection(url.host, url.port)
        try:
            async with asyncio.timeout(HANG_SECONDS):
                await self._send_request(url, reader, writer)
                await self._read_reply(reader)
        finally:
            writer.close()
        return self.seen

    async def _until(self, condition):
        while not condition():
            self._progress.clear()
            await self._progress.wait()

    async def _read_request(self, request):
        headers = dict(request.headers)
        if "expect" in headers:
            request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        await request.read_body()
        if "transfer-encoding" in headers:
            while size := int((await request.reader.readline()).partition(b";")[0], 16):
                request.body += (await request.reader.readexactly(size + 2))[:-2]
            await request.reader.readline()
        self.seen.request_body = unpacker(headers.get("content-encoding"))(request.body)
        self.seen.request_headers = [pair for pair in request.headers if pair[0].startswith("x-")]

    def _head(self, size_bytes):
        exchange = self._exchange
        usual = "text/event-stream" if exchange.stream and not exchange.answers_whole else "application/json"
        headers = list(exchange.headers)
        if exchange.content_type:
            headers.append(("Content-Type", usual if exchange.content_type == "usual" else exchange.content_type))
        if exchange.encoding:
            headers.append(("Content-Encoding", exchange.encoding))
        if exchange.framing == "length":
            headers.append(("Content-Length", size_bytes))
        if exchange.framing in ("chunked", "extended"):
            headers.append(("Transfer-Encoding", "chunked"))
        return _head(f"HTTP/{exchange.version} {exchange.status} Any", headers)

    def _framed(self, data):
        if not data or self._exchange.framing not in ("chunked", "extended"):
            return data
        return b"%X%s\r\n%s\r\n" % (len(data), b';a="b"' if self._exchange.framing == "extended" else b"", data)

    async def _send_request(self, url, reader, writer):
        exchange = self._exchange
        body = self._route.request(exchange.stream) if exchange.method == "POST" else b""
        headers = [("Host", url.host_port_subcomponent), ("Content-Type", "application/json")]
        headers += exchange.request_headers
        if exchange.request_encoding:
            headers.append(("Content-Encoding", exchange.request_encoding))
            body = pack(exchange.request_encoding, body)
        if exchange.request_is_chunked:
            headers.append(("Transfer-Encoding", "chunked"))
            body = b"".join(b"%x;n=1\r\n%s\r\n" % (len(part), part) for part in (body[:9], body[9:])) + b"0\r\n\r\n"
        elif body:
            headers.append(("Content-Length", len(body)))
        if exchange.expects_continue:
            headers.append(("Expect", "100-continue"))
        writer.write(_head(f"{exchange.method} {url.raw_path_qs} HTTP/{exchange.request_version}", headers))
        if exchange.expects_continue:
            assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 100 ")
        writer.write(body)

    async def _read_reply(self, reader):
        seen = self.seen
        parser = h11.Connection(h11.CLIENT, max_incomplete_event_size=1_000_000)
        parser.send(h11.Request(method=self._exchange.method, target="/", headers=[("host", "any")]))
        while not isinstance(event := parser.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                parser.receive_data(await reader.read(1_000_000))
            elif isinstance(event, h11.InformationalResponse):
                seen.interim.append(event.status_code)
            elif isinstance(event, h11.Response):
                seen.status = event.status_code
                headers = [(name.decode(), value.decode("latin-1")) for name, value in event.headers]
                unpack = unpacker(dict(headers).get("content-encoding"))
                seen.headers = sorted(filter(self._is_compared, headers), key=lambda pair: pair[0])
            else:
                seen.body += unpack(bytes(event.data))
            self._progress.set()

    def _is_compared(self, header):
        name, value = header
        if name == "content-length" and self._exchange.method == "HEAD":
            return True
        if name == "content-encoding":
            return value not in ENCODINGS
        # HTTP says that no Content-Type means this one.
        return not name.startswith(NOT_COMPARED) and header != ("content-type", "application/octet-stream")


def _head(line, headers):
    return "\r\n".join([line, *(f"{name}: {value}" for name, value in headers), "", ""]).encode()
