from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

from tests.support.outside import program


@asynccontextmanager
async def browser_page(**options):
    """A page in real Chromium that can look up no host, with its `errors` and the `urls` that it asked for."""
    chromium = program("chromium")
    async with async_playwright() as playwright:
        flags = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        async with await playwright.chromium.launch(executable_path=chromium, args=flags) as browser:
            page = await browser.new_page(**options)
            page.errors, page.urls = [], []
            page.on("pageerror", lambda error: page.errors.append(error))
            page.on("request", lambda request: page.urls.append(request.url))
            yield page
