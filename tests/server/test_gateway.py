from swarmgate import config


async def test_an_unknown_provider_is_told_the_near_name(start):
    got = await (await start()).chat(provider="opnai")
    assert got.status == 404
    assert "did you mean 'openai'" in got.message


async def test_a_tool_that_a_reload_removes_loses_its_gate(start):
    gateway = await start(tools={"kept": {}, "removed": {}})
    gateway.node.configure(config.from_mapping(gateway.settings | {"tools": {"kept": {}}}))
    assert [gate["name"] for gate in (await gateway.status())["gates"]] == ["kept"]
