"""Posts warnings to `alerts.webhook`, one at a time and apart from every call. Its URL is a secret."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec
from multidict import CIMultiDict
from yarl import URL

from swarmgate.background import keep_running
from swarmgate.core.endings import Ending
from swarmgate.transport.connections import NETWORK_ERRORS, Connections, describe

QUEUE_MAX = 2_000
POST_SECONDS = 10.0
RETRY_PAUSES_SECONDS = (1.0, 5.0, 15.0)
CLOSE_SECONDS = 2.0
# Slack reads <!channel> as a mention, other services read @channel so, and a backquote would end the quotation.
_AS_TEXT = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@\N{ZERO WIDTH SPACE}", "`": "'"})

log = logging.getLogger(__name__)


class _Failure(NamedTuple):
    """Why a post was not accepted."""

    sentence: str
    may_retry: bool


def quoted(text: str) -> str:
    """Words that a caller may have chosen, in a form in which a chat service finds no mention or link."""
    return f"`{text.translate(_AS_TEXT)}`"


class Webhook:
    """A post that may have arrived unanswered is not sent again, so that no warning is shown twice."""

    def __init__(self, url: Callable[[], str | None]) -> None:
        self._url = url
        self._queue: asyncio.Queue[bytes] = asyncio.Queue(QUEUE_MAX)
        self._unsent = 0
        self._posting: asyncio.Task[None] | None = None

    def send(self, message: Mapping[str, object]) -> None:
        if not self._url():
            return
        if self._queue.full():
            log.warning("A warning is not sent to alerts.webhook, because %d are waiting for it.", QUEUE_MAX)
            return
        self._queue.put_nowait(msgspec.json.encode(message))
        self._unsent += 1
        self._posting = self._posting or keep_running("Posting to alerts.webhook", self._post_all)

    async def close(self) -> None:
        if self._posting is None:
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSE_SECONDS):
                await self._queue.join()
        if self._unsent:
            log.warning("The node stops with %d of its warnings not accepted by alerts.webhook.", self._unsent)
        self._posting.cancel()
        await asyncio.wait([self._posting])

    async def _post_all(self) -> None:
        connections = Connections(connect_seconds=POST_SECONDS / 2)
        try:
            while True:
                body = await self._queue.get()
                try:
                    await self._deliver(connections, body)
                finally:
                    self._unsent -= 1
                    self._queue.task_done()
        finally:
            await connections.close()

    async def _deliver(self, connections: Connections, body: bytes) -> None:
        failure = await self._post(connections, body)
        for seconds in RETRY_PAUSES_SECONDS:
            if failure and failure.may_retry:
                await asyncio.sleep(seconds)
                failure = await self._post(connections, body)
        if failure:
            log.warning("A warning was not delivered. %s", failure.sentence)

    async def _post(self, connections: Connections, body: bytes) -> _Failure | None:
        url = self._url()  # A reload may have mended it since the last try.
        if not url:
            return None
        # Posts are rare, and one that met a stale connection could not safely be sent again.
        headers = CIMultiDict({"content-type": "application/json", "connection": "close"})
        try:
            async with asyncio.timeout(POST_SECONDS):
                response = await connections.send("POST", _encoded(url), headers, body, None)
        except NETWORK_ERRORS as error:
            ending, _, sentence = describe(error, "alerts.webhook")
            return _Failure(sentence, may_retry=ending is Ending.UNREACHED)
        except ValueError:  # Its message may quote the URL.
            return _Failure("alerts.webhook is not a URL that can be sent to.", may_retry=False)
        response.close()
        if 200 <= response.status < 300:
            return None
        may_retry = response.status in (408, 429) or response.status >= 500
        return _Failure(f"alerts.webhook answered {response.status}.", may_retry)


def _encoded(url: str) -> str:
    """With a path, and with no fragment. What is already escaped stays as it is, since it may be a signature."""
    parsed = URL(url, encoded=url.isascii() and " " not in url)
    query = f"?{parsed.raw_query_string}" if parsed.raw_query_string else ""
    return f"{parsed.scheme}://{parsed.raw_authority}{parsed.raw_path or '/'}{query}"
