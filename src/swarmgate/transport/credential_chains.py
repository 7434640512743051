"""Asks each cloud's own library for a credential. Everything here blocks, but for `Credential.headers_for`.

The libraries are extras, so each is imported only by the chain that needs it.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC
from typing import Any, NamedTuple, Protocol

from swarmgate.config.clouds import Cloud

GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
AZURE_SCOPE = "https://cognitiveservices.azure.com/.default"
# A credential that states no end is fetched again this often, since another program may rewrite its file.
_UNSTATED_LIFE_SECONDS = 600
_AWS_LIVES_TRIED = (_UNSTATED_LIFE_SECONDS, 120, 30, 5, 1)
_GOOGLE_TIMEOUT_SECONDS = 20


class Outgoing(NamedTuple):
    """A request as it will be sent. A signature covers all of this."""

    method: str
    url: str
    headers: Mapping[str, str]
    body: bytes
    aws_service: str
    aws_region: str


class Credential(Protocol):
    @property
    def life_seconds(self) -> float:
        """From when it was fetched."""

    def headers_for(self, request: Outgoing) -> dict[str, str]: ...


Chain = Callable[[], Credential]


@dataclass(frozen=True, repr=False)
class _Token:
    headers: dict[str, str]
    life_seconds: float

    def headers_for(self, request: Outgoing) -> dict[str, str]:
        return self.headers


@dataclass(frozen=True, repr=False)
class _SigningKeys:
    keys: Any
    life_seconds: float

    def headers_for(self, request: Outgoing) -> dict[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        # AWS wants its own headers signed. Any other may be changed by a proxy on the way.
        signed = {name: value for name, value in request.headers.items() if name.lower().startswith("x-amz")}
        aws_request = AWSRequest(request.method, request.url, signed, request.body)
        SigV4Auth(self.keys, request.aws_service, request.aws_region).add_auth(aws_request)
        return {name: value for name, value in aws_request.headers.items() if name not in signed}


class _AwsChain:
    """The environment, a profile, web identity, or the role of a container or an instance."""

    def __init__(self, profile: str | None) -> None:
        self._profile = profile
        self._renewable: Any = None

    def __call__(self) -> Credential:
        from botocore.credentials import RefreshableCredentials
        from botocore.exceptions import NoCredentialsError
        from botocore.session import Session

        found = self._renewable or Session(profile=self._profile).get_credentials()
        if found is None:
            raise NoCredentialsError
        keys = found.get_frozen_credentials()
        if not isinstance(found, RefreshableCredentials):
            return _SigningKeys(keys, _UNSTATED_LIFE_SECONDS)
        self._renewable = found
        # botocore does not tell when they end, but it answers whether that is within a given time.
        return _SigningKeys(keys, next((each for each in _AWS_LIVES_TRIED if not found.refresh_needed(each)), 0))


class _GoogleChain:
    """Application Default Credentials."""

    def __call__(self) -> Credential:
        import google.auth
        from google.auth.transport.requests import Request

        transport = Request()

        def send(*args: Any, **options: Any) -> Any:
            return transport(*args, **{"timeout": _GOOGLE_TIMEOUT_SECONDS} | options)

        found: Any = google.auth.default(scopes=[GOOGLE_SCOPE])[0]
        found.refresh(send)
        headers = {"authorization": f"Bearer {found.token}"}
        if found.quota_project_id:
            headers["x-goog-user-project"] = found.quota_project_id
        life_seconds = found.expiry.replace(tzinfo=UTC).timestamp() - time.time() if found.expiry else None
        return _Token(headers, _UNSTATED_LIFE_SECONDS if life_seconds is None else life_seconds)


class _AzureChain:
    """Microsoft Entra ID, by DefaultAzureCredential."""

    def __call__(self) -> Credential:
        from azure.identity import DefaultAzureCredential

        # One that was kept would hand out its cached token again, even after the service had refused that.
        with DefaultAzureCredential() as found:
            token = found.get_token(AZURE_SCOPE)
        return _Token({"authorization": f"Bearer {token.token}"}, token.expires_on - time.time())


def chain_of(cloud: Cloud, profile: str | None) -> Chain:
    if cloud == "aws":
        return _AwsChain(profile)
    return _GoogleChain() if cloud == "google" else _AzureChain()
