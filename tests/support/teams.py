"""Two teams, a key with no team and an operator, for tests of budgets."""

from contextlib import suppress

from swarmgate import config
from tests.support.running import until

KEYS = {"ci": "search", "bot": "search", "crawler": "ads", "loner": None}
TEAMS = {
    "teams": {"search": {}, "ads": {}},
    "keys": [
        *({"name": name, "key": f"secret-of-{name}", "team": team} for name, team in KEYS.items()),
        {"name": "operator", "key": "secret-of-operator", "scopes": ["admin"]},
    ],
}


async def call(gateway, key="ci", model="m", body=None, **headers):
    return await gateway.chat({"model": model, **(body or {})}, key=f"secret-of-{key}", **headers)


async def statuses(gateway, count, *arguments, **named):
    return [(await call(gateway, *arguments, **named)).status for _ in range(count)]


async def budgets_in(gateway):
    return {each["name"]: each for each in (await gateway.status(key="secret-of-operator"))["budgets"]}


async def spent_in(gateway):
    return {name: each["spent"] for name, each in (await budgets_in(gateway)).items()}


async def until_spent(gateway, wanted):
    async def is_shown():
        return await spent_in(gateway) == wanted

    with suppress(TimeoutError):
        await until(is_shown)
    shown = await spent_in(gateway)
    assert shown == wanted, shown


def reload(gateway, **changes):
    gateway.node.configure(config.from_mapping(gateway.settings | changes))
