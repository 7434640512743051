"""The dashboard's routes. The page itself is tested in browsers, by the other files here."""

import pytest

from tests.support.running import until
from tests.support.valkey import valkey


@pytest.mark.parametrize(
    ("path", "content_type"),
    [("/", "text/html"), ("/?add-slash", "text/javascript"), ("/_static/views/live/gates.js", "text/javascript")],
)
async def test_every_file_is_served_under_a_policy_that_allows_no_other_origin(start, path, content_type):
    reply = await (await start()).get(path)
    assert reply.headers["content-type"] == f"{content_type}; charset=utf-8"
    assert reply.headers["content-security-policy"].startswith("default-src 'self';")


@pytest.mark.parametrize(("name", "status"), [("views", 404), ("page.py", 404), ("%2e%2e/page.py", 400)])
async def test_nothing_is_served_but_the_files_of_the_page(start, name, status):
    assert (await (await start()).get(f"/_static/{name}")).status == status


async def test_any_node_shows_the_whole_cluster(start, stack):
    store = stack.enter_context(valkey())
    a, b = [await start(store=store.url) for _ in range(2)]
    await a.chat(agent="elsewhere")

    async def calls_shown():
        return (await b.get("/_dashboard")).json["calls"]

    await until(calls_shown)
    view = (await b.get("/_dashboard")).json
    assert view["calls"][0]["agent"] == "elsewhere"
    assert view["totals"]["calls"] == 1
    assert view["gates"][0]["name"] == "openai/m"
