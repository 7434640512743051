"""Looking after a gateway's keys through its API."""

from tests.support.running import ours, until

ADMIN = "admin-secret"
ADMIN_ENTRY = {"name": "root", "key": ADMIN, "scopes": ["admin"]}


async def order(gateway, name="ci", by=ADMIN, **fields):
    return await gateway.post("/api/keys", {"name": name, **fields}, key=by)


async def make(gateway, name="ci", **fields):
    got = await order(gateway, name, **fields)
    assert got.status == 200, got.body
    return got.json["key"]


async def revoke(gateway, name="ci", by=ADMIN):
    return await gateway.request("DELETE", f"/api/keys/{name}", ours(key=by))


async def listed(gateway, query=""):
    return (await gateway.get(f"/api/keys?{query}", key=ADMIN)).json["keys"]


async def status_with(gateway, key):
    return (await gateway.chat(key=key)).status


async def until_refused(gateway, key):
    async def is_refused():
        return await status_with(gateway, key) == 401

    await until(is_refused)
