import re
import socket

import pytest

from swarmgate import config
from swarmgate.doctor.examination import examine
from tests.support.provider import FakeProvider

# Written apart from the gateway's own list of harmless paths, so that a mistake in that list would show.
FREE = re.compile(r"GET .*/models([/?].*)?|POST .*(/count-tokens|:countTokens|/count-tokens:rawPredict)")


@pytest.fixture(autouse=True)
def looked_up(monkeypatch):
    """The names that were looked up. Each fails, without leaving the process."""
    names = []
    look_up = socket.getaddrinfo

    def on_loopback_only(host, *arguments, **options):
        if host in ("127.0.0.1", None):
            return look_up(host, *arguments, **options)
        names.append(host)
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", on_loopback_only)
    return names


@pytest.fixture(autouse=True)
def _nothing_is_billed(monkeypatch):
    """It watches every fake provider and cloud, in every test here."""
    requests = []
    handle = FakeProvider._handle

    async def watched(self, request):
        requests.append(f"{request.method} {request.raw_path}")
        return await handle(self, request)

    monkeypatch.setattr(FakeProvider, "_handle", watched)
    yield
    assert [request for request in requests if not FREE.fullmatch(request)] == []


@pytest.fixture
def doctor(tmp_path):
    """Gives the findings whose subject begins with `about`."""

    async def doctor(about, seconds=60, **settings):
        settings = {"data_dir": str(tmp_path), "providers": {"own": {"api": "external"}}, **settings}
        findings = await examine(config.from_mapping(settings), seconds)
        return [finding for finding in findings if finding.subject.startswith(about)]

    return doctor
