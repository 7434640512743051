import pytest

from tests.support.keys import ADMIN_ENTRY
from tests.support.valkey import valkey


@pytest.fixture
def store():
    with valkey() as server:
        yield server


@pytest.fixture
def node(start, ledger_settings):
    """Starts a gateway with an admin key. All that one test starts have the same ledger, unless it says otherwise."""

    async def node(**settings):
        return await start(**{"keys": [ADMIN_ENTRY], **ledger_settings, **settings})

    return node
