from tests.support.provider import reset


async def test_a_connection_that_the_provider_was_just_closing_costs_no_retry(start, provider):
    gateway = await start()
    await gateway.chat()
    provider.script.append(reset)
    assert ((await gateway.chat()).status, gateway.records[1].attempts) == (200, 1)
