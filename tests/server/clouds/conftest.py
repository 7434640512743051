import asyncio
from dataclasses import dataclass

import anthropic
import boto3
import botocore.config
import pytest
from google import genai
from google.oauth2.credentials import Credentials

from tests.support.clouds import REGION, FakeAzure, FakeBedrock, FakeVertex
from tests.support.identity import Identity
from tests.support.running import Running


@dataclass
class Clouds:
    """The fake clouds, a gateway in front of them, and each maker's SDK with credentials that no cloud would take."""

    stack: object
    identity: Identity
    aws: FakeBedrock
    gcp: FakeVertex
    azure: FakeAzure
    providers: dict
    data_dir: str

    async def start(self, changes=None, **settings):
        """`changes` are to each provider's settings. None removes a setting."""
        names = {*self.providers, *(changes or {})}
        merged = {name: self.providers.get(name, {}) | (changes or {}).get(name, {}) for name in names}
        providers = {name: {k: v for k, v in each.items() if v is not None} for name, each in merged.items()}
        self.gateway = await Running.start(self.stack, {"providers": providers, "data_dir": self.data_dir, **settings})
        return self.gateway

    async def boto3(self, operation, access_key="callers-key", **request):
        """The result of one operation. A stream is read to its end, into `events`."""

        def call():
            session = boto3.Session(access_key, "callers-secret", "callers-session", REGION)
            config = botocore.config.Config(retries={"total_max_attempts": 1})
            client = session.client("bedrock-runtime", endpoint_url=f"{self.gateway.url}/aws", config=config)
            result = getattr(client, operation)(**request)
            if "stream" in operation:
                result["events"] = list(result.get("stream") or result["body"])
            elif "body" in result:
                result["body"] = result["body"].read()
            return result

        return await asyncio.to_thread(call)

    def anthropic_bedrock(self, kind=anthropic.AsyncAnthropicBedrock, path="/aws"):
        keys = {"aws_access_key": "callers-key", "aws_secret_key": "callers-secret", "aws_region": REGION}
        return self._closed_later(kind(base_url=self.gateway.url + path, max_retries=0, **keys))

    def anthropic_vertex(self, path="/gcp/v1", token="callers-token"):
        place = {"region": "us-east5", "project_id": "callers-project", "access_token": token}
        return self._closed_later(
            anthropic.AsyncAnthropicVertex(base_url=self.gateway.url + path, max_retries=0, **place)
        )

    def genai_vertex(self, token="callers-token", **options):
        place = options or {"project": "callers-project", "location": "europe-west4", "credentials": Credentials(token)}
        client = genai.Client(vertexai=True, http_options={"base_url": f"{self.gateway.url}/gcp"}, **place)
        self.stack.callback(client.close)
        self.stack.push_async_callback(client.aio.aclose)
        return client.aio

    def _closed_later(self, client):
        self.stack.push_async_callback(client.close)
        return client


@pytest.fixture
async def clouds(stack, provider, monkeypatch, tmp_path):
    identity = await Identity().start(stack, monkeypatch, tmp_path)
    aws, gcp, azure = [await stack.enter_async_context(kind(identity)) for kind in (FakeBedrock, FakeVertex, FakeAzure)]
    providers = {
        "aws": {"api": "bedrock", "base_url": aws.url, "region": REGION, "auth": "cloud"},
        "gcp": {"api": "vertex", "base_url": gcp.url, "project": "ours", "location": "global", "auth": "cloud"},
        "azure": {"base_url": azure.url, "auth": "cloud"},
        "anthropic": {"base_url": provider.url, "api_key": "sk-ours"},
        "gemini": {"base_url": provider.url, "api_key": "sk-ours"},
    }
    return Clouds(stack, identity, aws, gcp, azure, providers, str(tmp_path))
