import pytest

from tests.support.prefix_proxy import PrefixProxy
from tests.support.webdriver import BROWSERS, ENTER, new_tab, running_browser


@pytest.fixture(scope="session", params=BROWSERS)
def browser(request, tmp_path_factory):
    with running_browser(request.param, tmp_path_factory.mktemp(request.param)) as browser:
        yield browser


@pytest.fixture
async def page(browser, stack):
    """A new tab in each browser. It is closed before the gateways on `stack`. Any error in a script fails the test."""
    async with new_tab(browser) as page:
        yield page
        assert await page.errors() == []


@pytest.fixture
def behind_prefix(stack):
    """Puts a gateway behind a PrefixProxy."""
    return lambda gateway: stack.enter_async_context(PrefixProxy(gateway.url))


@pytest.fixture
def sign_in(page):
    """Opens a URL, and gives the key that it asks for."""

    async def sign_in(url, key):
        await page.open(url)
        await page.fill("#key", f"{key}{ENTER}")

    return sign_in
