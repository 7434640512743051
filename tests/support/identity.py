"""The three clouds' token services on loopback, and the environment that leads each maker's library to them."""

import asyncio
import itertools
import json
import os
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import cache

from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from swarmgate.sim.demo.http_provider import serving

# With these, each chain fails by itself, and asks no other machine.
NO_CREDENTIALS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_CONFIG_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
    "GOOGLE_APPLICATION_CREDENTIALS": "/nonexistent/credentials.json",
    "NO_GCE_CHECK": "true",
    "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
}


@cache
def _private_key():
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    encoding, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(encoding, form, serialization.NoEncryption()).decode()


class Identity:
    """It hands out short-lived credentials, and remembers which are valid so that a fake cloud can check them."""

    def __init__(self):
        self.life_seconds = 3600
        self.fetches = Counter()  # By cloud.
        self.failing = set()  # Of clouds.
        self.answers = asyncio.Event()
        self.answers.set()
        self.aws_keys = {}  # From an access key's id to its secret and its session's token.
        self.tokens = {"google": set(), "azure": set()}
        self._numbers = itertools.count(1)

    async def start(self, stack, monkeypatch, folder):
        app = web.Application()
        app.router.add_route("*", "/{cloud}", self._handle)
        self.url = await stack.enter_async_context(serving(app))
        stack.callback(self.answers.set)
        for name, value in self.environment(folder).items():
            monkeypatch.setenv(name, value)
        return self

    def environment(self, folder):
        """A container's role on AWS, a service account on Google Cloud, and App Service's identity on Azure."""
        account = {"type": "service_account", "client_email": "gateway@example.invalid", "private_key": _private_key()}
        (folder / "google.json").write_text(
            json.dumps(account | {"token_uri": f"{self.url}/google", "project_id": "p"})
        )
        return {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{self.url}/aws",
            "GOOGLE_APPLICATION_CREDENTIALS": str(folder / "google.json"),
            "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
            "IDENTITY_ENDPOINT": f"{self.url}/azure",
            "IDENTITY_HEADER": "made-up",
        }

    def revoke_all(self):
        self.aws_keys.clear()
        for tokens in self.tokens.values():
            tokens.clear()

    async def _handle(self, request):
        cloud = request.match_info["cloud"]
        self.fetches[cloud] += 1
        await self.answers.wait()
        if cloud in self.failing:
            return web.json_response({"error": "invalid_grant", "error_description": "It is switched off."}, status=400)
        number = next(self._numbers)
        if cloud == "aws":
            self.aws_keys[f"ASIA{number}"] = (f"secret-{number}", f"session-{number}")
            ends_at = datetime.now(UTC) + timedelta(seconds=self.life_seconds)
            keys = {"AccessKeyId": f"ASIA{number}", "SecretAccessKey": f"secret-{number}", "Token": f"session-{number}"}
            return web.json_response(keys | {"Expiration": ends_at.isoformat()})
        self.tokens[cloud].add(f"{cloud}-token-{number}")
        life = {"expires_in": self.life_seconds, "expires_on": int(time.time() + self.life_seconds)}
        return web.json_response({"access_token": f"{cloud}-token-{number}", "token_type": "Bearer", **life})
