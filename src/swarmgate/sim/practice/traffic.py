"""Traffic that overloads the stand-in provider: a batch of background calls, and one call that somebody waits for."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass

import aiohttp

INDEXERS = 60
SUPPORT = "support"
MODEL = "big"
CALL_SECONDS_MAX = 120
# Every prompt has these 2,000 tokens. A much smaller call would slip past the others, whatever its priority.
_PAGE = "A line of a page of the shop's handbook. " * 195
_MESSAGE_CHARACTERS_MAX = 300


@dataclass(frozen=True)
class EndedCall:
    """How one agent's call ended."""

    agent: str
    seconds: float
    model: str = ""  # The model that the answer names. It is empty if the call failed.
    failure: str = ""


async def send_traffic(base_url: str) -> list[EndedCall]:
    """Makes each call once, with no retry, and gives the calls in the order in which they ended.

    Raises aiohttp's error if `base_url` is not an HTTP URL, or nothing listens there.
    """
    url = f"{base_url.rstrip('/')}/chat/completions"
    ended: list[EndedCall] = []
    timeout = aiohttp.ClientTimeout(total=CALL_SECONDS_MAX)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=timeout) as session:

        async def call(agent: str, prompt: str) -> None:
            ended.append(await _call(session, url, agent, prompt))

        batch = [
            asyncio.create_task(call(f"indexer-{number}", f"Index page {number}. {_PAGE}"))
            for number in range(1, INDEXERS + 1)
        ]
        # Once a call has ended the batch has arrived, so the customer always comes last, however slow the machine is.
        await asyncio.wait(batch, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.gather(*batch, call(SUPPORT, f"Answer the customer from this page. {_PAGE}"))
    return ended


async def _call(session: aiohttp.ClientSession, url: str, agent: str, prompt: str) -> EndedCall:
    body = {"model": MODEL, "max_tokens": 100, "messages": [{"role": "user", "content": prompt}]}
    sent_at = time.monotonic()
    model = ""
    failure = ""
    try:
        async with session.post(url, json=body, headers={"x-swarmgate-agent": agent}, allow_redirects=False) as reply:
            if reply.status == 200:
                model = str((await reply.json())["model"])
            else:
                failure = f"{reply.status} {await _message_of(reply)}"
    except (aiohttp.ClientConnectorError, aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
        raise
    except TimeoutError:
        failure = f"No answer came in {CALL_SECONDS_MAX} s."
    except (aiohttp.ContentTypeError, ValueError, LookupError, TypeError):
        failure = "The reply is not a chat completion."
    except aiohttp.ClientError as error:
        failure = f"The connection broke: {error}"
    return EndedCall(agent, time.monotonic() - sent_at, model, failure)


async def _message_of(reply: aiohttp.ClientResponse) -> str:
    with suppress(aiohttp.ContentTypeError, ValueError, LookupError, TypeError):
        return str((await reply.json())["error"]["message"])[:_MESSAGE_CHARACTERS_MAX]
    return reply.reason or ""
