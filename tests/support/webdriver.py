"""Real Chromium and real Firefox, driven by the same code through the W3C's WebDriver protocol.

Playwright drives only its own build of Firefox, and Selenium would block the loop on which the test's gateway runs.
"""

import asyncio
import json
import os
import shutil
import socket
import urllib.error
import urllib.request
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from typing import NamedTuple

import aiohttp

from tests.support.outside import ROOT, answers, free_port, missing, program, started

BROWSERS = ("chromium", "firefox")
WAIT_SECONDS = 30  # It only turns a hang into a failure.
BACKSPACE = "\ue003"
TAB = "\ue004"
ENTER = "\ue007"
CONTROL = "\ue009"
ESCAPE = "\ue00c"
_FIREFOX_FOLDER = ROOT / ".servers" / "firefox" / "bin"
_VISIBLE = "[...document.querySelectorAll(arguments[0])].filter((each) => each.checkVisibility())"
_NOT_YET = ("stale element reference", "element click intercepted", "element not interactable", "javascript error")


class Browser(NamedTuple):
    """A running browser: the URL of its session, and that of the socket for what only WebDriver BiDi can do."""

    url: str
    socket_url: str


class WebDriverError(Exception):
    """Its arguments are the protocol's name for the error, and the browser's words."""


@contextmanager
def running_browser(name, folder):
    """It can reach no host but 127.0.0.1: all else goes to a proxy whose port is held, and never listened on."""
    with ExitStack() as stack:
        dead_proxy = stack.enter_context(socket.socket())
        dead_proxy.bind(("127.0.0.1", 0))
        command, options = {"chromium": _chromium, "firefox": _firefox}[name](dead_proxy.getsockname()[1])
        port = free_port()
        url = f"http://127.0.0.1:{port}"
        environment = os.environ | {"HOME": str(folder), "MOZ_CRASHREPORTER_DISABLE": "1"}
        stack.enter_context(started([*command, f"--port={port}"], answers(f"{url}/status"), env=environment))
        session = _send("POST", f"{url}/session", {"capabilities": {"alwaysMatch": {"webSocketUrl": True, **options}}})
        url = f"{url}/session/{session['sessionId']}"
        stack.callback(_send, "DELETE", url)
        yield Browser(url, session["capabilities"]["webSocketUrl"])


def _chromium(proxy_port):
    flags = [
        *("--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--disable-component-update"),
        f"--proxy-server=127.0.0.1:{proxy_port}",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    return [program("chromedriver")], {"goog:chromeOptions": {"binary": program("chromium"), "args": flags}}


def _firefox(proxy_port):
    driver = shutil.which("geckodriver", path=_FIREFOX_FOLDER) or missing("Firefox")
    preferences = {
        "network.proxy.type": 1,
        **{f"network.proxy.{scheme}": "127.0.0.1" for scheme in ("http", "ssl")},
        **{f"network.proxy.{scheme}_port": proxy_port for scheme in ("http", "ssl")},
        "network.proxy.failover_direct": False,
        "network.proxy.allow_bypass": False,
        "network.dns.disabled": True,
        "network.trr.mode": 5,  # No DNS over HTTPS.
        "network.captive-portal-service.enabled": False,
        "network.connectivity-service.enabled": False,
    }
    options = {"binary": str(_FIREFOX_FOLDER / "FirefoxApp" / "firefox"), "args": ["-headless"], "prefs": preferences}
    return [driver, f"--websocket-port={free_port()}"], {"moz:firefoxOptions": options}


def _send(method, url, body=None):
    headers = {"content-type": "application/json"}
    request = urllib.request.Request(url, body and json.dumps(body).encode(), headers, method=method)
    try:
        with urllib.request.urlopen(request, timeout=120) as response:
            return json.load(response)["value"]
    except urllib.error.HTTPError as error:
        value = json.load(error)["value"]
        raise WebDriverError(value["error"], value["message"]) from None


@asynccontextmanager
async def new_tab(browser):
    """A tab has a `sessionStorage` of its own, so it starts signed out."""
    async with aiohttp.ClientSession() as session, session.ws_connect(browser.socket_url) as bidi:
        page = Page(browser, session, bidi)
        first_tab = await page.command("GET", "window")
        page.tab = (await page.command("POST", "window/new", {"type": "tab"}))["handle"]
        await page.command("POST", "window", {"handle": page.tab})
        try:
            await page.bidi("session.subscribe", events=["log.entryAdded"], contexts=[page.tab])
            await page.resize(1280, 900)
            yield page
        finally:
            await page.command("DELETE", "actions")
            await page.command("DELETE", "window")
            await page.command("POST", "window", {"handle": first_tab})


class Page:
    """One tab. Elements are named by a CSS selector, and only visible ones count. Every check waits until it holds."""

    def __init__(self, browser, session, bidi):
        self.tab = None
        self._browser = browser
        self._session = session
        self._bidi = bidi
        self._errors = []

    async def command(self, method, path, body=None):
        async with self._session.request(method, f"{self._browser.url}/{path}", json=body) as response:
            value = (await response.json())["value"]
        if not response.ok:
            raise WebDriverError(value["error"], value["message"])
        return value

    async def bidi(self, method, **params):
        await self._bidi.send_json({"id": 1, "method": method, "params": params})
        while (message := await self._bidi.receive_json())["type"] == "event":
            if message["params"].get("level") == "error":
                self._errors.append(message["params"]["text"])
        if message["type"] == "error":
            raise WebDriverError(message["error"], message["message"])

    async def errors(self):
        """What the page's scripts have thrown, or logged as an error."""
        await self.bidi("session.status")  # The events come before its reply.
        return self._errors

    async def open(self, url):
        await self.command("POST", "url", {"url": url})

    async def reload(self):
        await self.command("POST", "refresh", {})

    async def back(self):
        await self.command("POST", "back", {})

    async def url(self):
        return await self.command("GET", "url")

    async def resize(self, width, height=800):
        await self.bidi("browsingContext.setViewport", context=self.tab, viewport={"width": width, "height": height})

    async def run(self, script, *arguments):
        """`script` is the body of a function."""
        return await self.command("POST", "execute/sync", {"script": script, "args": arguments})

    async def texts(self, selector):
        """The text of each element, with every run of white space as one space."""
        texts = await self.run(f"return {_VISIBLE}.map((each) => each.innerText)", selector)
        return [" ".join(text.split()) for text in texts]

    async def until(self, read, holds=bool):
        """Awaits `read()` until `holds` of its result, and returns that."""
        last = None
        deadline = asyncio.get_running_loop().time() + WAIT_SECONDS
        while asyncio.get_running_loop().time() < deadline:
            try:
                if holds(last := await read()):
                    return last
            except WebDriverError as error:
                if error.args[0] not in _NOT_YET:
                    raise
                last = error
            await asyncio.sleep(0.03)
        with suppress(WebDriverError):
            last = f"{last!r}\nThe page says: {await self.texts('body')}\nIts errors: {await self.errors()}"
        raise AssertionError(f"The page never came to that. The last reading was {last}")

    async def sees(self, selector, *parts):
        """Waits for an element that has all these parts in its text."""
        await self.until(lambda: self.texts(selector), lambda texts: any(_has(text, parts) for text in texts))

    async def sees_no(self, selector, *parts):
        await self.until(lambda: self.texts(selector), lambda texts: not any(_has(text, parts) for text in texts))

    async def sees_exactly(self, selector, texts):
        await self.until(lambda: self.texts(selector), lambda shown: shown == texts)

    async def click(self, selector, text=""):
        """Clicks the first element that has this text in it."""
        await self._act_on(selector, text, "click", {})

    async def fill(self, selector, text):
        """Types over what a field holds. The text may have keys in it, such as ENTER."""
        field = await self.until(lambda: self._find(selector, ""))
        await self.run("arguments[0].focus(); arguments[0].select()", field)
        await self._act_on(selector, "", "value", {"text": text or BACKSPACE})

    async def press(self, *keys):
        """Presses these keys together."""
        actions = [{"type": move, "value": key} for move in ("keyDown", "keyUp") for key in keys]
        await self.command("POST", "actions", {"actions": [{"type": "key", "id": "keyboard", "actions": actions}]})

    async def point_at(self, selector, text=""):
        """Scrolls an element to the middle of the window, and leaves the pointer on it."""
        element = await self.until(lambda: self._find(selector, text))
        await self.run("arguments[0].scrollIntoView({block: 'center'})", element)
        await self._mouse({"type": "pointerMove", "origin": element, "x": 0, "y": 0})

    async def click_where_pointing(self):
        await self._mouse({"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0})

    async def overflowing(self):
        """The controls and cells that reach past the window's right edge, and the page itself if it does."""
        script = f"return {_VISIBLE}.filter((each) => each.getBoundingClientRect().right > innerWidth + 1)"
        parts = await self.run(f"{script}.map((each) => each.outerHTML)", "a, button, input, select, td")
        is_too_wide = await self.run("return document.documentElement.scrollWidth > innerWidth")
        return [*parts, "the page"] if is_too_wide else parts

    async def _mouse(self, *actions):
        await self.command("POST", "actions", {"actions": [{"type": "pointer", "id": "mouse", "actions": actions}]})

    async def _find(self, selector, text):
        return await self.run(
            f"return {_VISIBLE}.find((each) => each.innerText.includes(arguments[1]))", selector, text
        )

    async def _act_on(self, selector, text, action, body):
        async def act():
            if element := await self._find(selector, text):
                await self.run("arguments[0].scrollIntoView({block: 'nearest'})", element)
                await self.command("POST", f"element/{next(iter(element.values()))}/{action}", body)
            return element

        await self.until(act)


def _has(text, parts):
    return all(part in text for part in parts)
