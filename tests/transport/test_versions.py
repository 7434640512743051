"""Which sender each version of aiohttp gets."""

import re
import subprocess
import sys

import pytest

from swarmgate.transport.connections import suits_direct_sender
from tests.support.outside import ROOT


@pytest.mark.parametrize("version", ["3.15.0", "3.140.0", "3.1.4", "4.0.0", "3.14.0rc1", "3.14.6.dev0", "unknown"])
def test_an_untested_version_gets_the_session(version):
    assert not suits_direct_sender(version)


def test_the_pinned_version_gets_the_direct_sender():
    """Otherwise moving the pin would slow the gateway down, and nothing would say so."""
    pinned = re.search(r"^aiohttp==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)[1]
    assert suits_direct_sender(pinned)


def test_an_untested_version_may_lack_the_private_names():
    program = """
import asyncio, sys, aiohttp, aiohttp.http
aiohttp.__version__ = "3.99.0"
del aiohttp.http.StreamWriter, aiohttp.http.RawResponseMessage
from swarmgate.transport.connections import Connections

async def main():
    await Connections().close()

asyncio.run(main())
assert "swarmgate.transport.direct_sender" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
