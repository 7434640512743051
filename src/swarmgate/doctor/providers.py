"""Whether one site of a provider answers, and takes its credential."""

import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlsplit

import aiohttp
from msgspec.structs import replace

from swarmgate.config import clouds
from swarmgate.config.sites import Site, as_list
from swarmgate.core.endings import Ending
from swarmgate.dialects import ratelimits
from swarmgate.dialects.bodies import as_object
from swarmgate.doctor import network
from swarmgate.doctor.findings import Finding, Verdict
from swarmgate.doctor.free_requests import Answer, ask, first_request, lookup_of
from swarmgate.doctor.quoting import Quoter
from swarmgate.server.models.credentials import SiteSender
from swarmgate.transport.cloud_credentials import CloudCredentials, NoCredential
from swarmgate.transport.connections import NETWORK_ERRORS
from swarmgate.transport.credential_chains import Outgoing
from swarmgate.transport.origins import parse_origin

# How AWS, OpenAI and Azure say that they know who is asking, and that this one request is not allowed.
_LACKS_PERMISSION = re.compile(r"is not authorized to perform|Missing scopes|lacks the required data action")
_TOO_MUCH_OF_A_URL = re.compile(r"(/v1\w*)?(/chat/completions|/completions|/responses|/messages|/models)?$")
_WHERE_CREDENTIALS_COME_FROM: dict[clouds.Cloud | None, str] = {
    "aws": "Give this machine a role, set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or name a `profile`.",
    "google": "Give this machine a service account, or set GOOGLE_APPLICATION_CREDENTIALS.",
    "azure": "Give this machine a managed identity, or set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET.",
}


def subject_of(site: Site) -> str:
    path = f"providers.{site.provider}"
    if site.is_only:
        return path
    return f"{path}.{'base_url' if len(as_list(site.settings.base_url)) > 1 else 'api_key'}[{site.position}]"


class SiteCheck:
    """Sends a site one free request, and up to three more where its answer needs explaining."""

    def __init__(
        self, site: Site, models: list[str], sender: SiteSender, credentials: CloudCredentials, quoter: Quoter
    ) -> None:
        self.models_listed: list[str] | None = None  # Known after `run`, if the site gave its list.
        self._site = site
        self._request = first_request(site, models)
        self._sender = sender
        self._credentials = credentials
        self._quoter = quoter
        self._host = _host_in(site.base_url)
        self._has_password = "@" in urlsplit(site.base_url).netloc

    async def run(self) -> Finding:
        try:
            await self._hide_credential()
            return await self._judge(await ask(self._sender, self._site, self._request))
        except NoCredential as cause:
            message = f"Its cloud gave no credential: {self._quoter.quote(cause)}"
            remedy = _WHERE_CREDENTIALS_COME_FROM[clouds.cloud_of(self._site.settings)]
            return self._finding(Verdict.FAILED, message, remedy)
        except NETWORK_ERRORS as error:
            return self.unreached(error)
        except ValueError:  # Its message may quote any part of the URL.
            return self._finding(
                Verdict.FAILED, "No request can be made of its URL.", "Check `base_url` for odd characters."
            )

    def unreached(self, error: Exception) -> Finding:
        if isinstance(error, aiohttp.ClientHttpProxyError | aiohttp.ClientProxyConnectionError):
            message = f"The proxy did not connect to {self._host}."
            return self._finding(Verdict.FAILED, message, "Check HTTPS_PROXY, or add this host to NO_PROXY.")
        fault = network.fault_in(error)
        if fault is None:
            message = f"{self._host} sent no reply that could be read ({type(error).__name__})."
            return self._finding(Verdict.FAILED, message, "Check the port in `base_url`, and whether it needs https.")
        subject = subject_of(self._site)
        return network.unreached(subject, fault, server=self._host, key="base_url", trust="set SSL_CERT_FILE")

    async def _hide_credential(self) -> None:
        """The config does not hold these forms of it, and a server may repeat them."""
        site = self._site
        values = [parse_origin(site.base_url, may_use_proxy=False).authorization_header or ""]
        if site.settings.auth:
            credential = await self._credentials.of(site.settings).get()
            headers = credential.headers_for(Outgoing("GET", site.base_url, {}, b"", "any", "any"))
            values += [value for name, value in headers.items() if re.search("auth|token", name, re.IGNORECASE)]
        self._quoter.hide(value.rpartition(" ")[2] for value in values)

    async def _judge(self, answer: Answer) -> Finding:
        if self._is_served(answer):
            self.models_listed = answer.models
            return await self._about_success()
        if ratelimits.ending_of(answer.status, answer.error) is Ending.OUT_OF_MONEY:
            message = f"The account at {self._host} is out of money or quota. {self._quoted(answer)}"
            return self._finding(Verdict.FAILED, message, "Add credit at the provider, or raise its limit.")
        if ratelimits.refuses_the_key(answer.status, answer.error):
            return self._about_refusal(answer)
        if answer.status == 429:
            message = f"{self._host} is limiting requests, so nothing more was checked. {self._quoted(answer)}"
            return self._finding(Verdict.WARNING, message, "Try again in a minute.")
        if answer.status >= 500 and answer.status != 501:
            message = f"{self._host} is failing. {self._quoted(answer)}"
            return self._finding(Verdict.FAILED, message, "See its log or its status page. It may still be starting.")
        if answer.location:
            target = f"{urlsplit(answer.location).scheme}://{_host_in(answer.location)}"
            message = f"{self._host} redirects to {self._quoter.quote(target)}, outside its `base_url`."
            return self._finding(Verdict.FAILED, message, "Write the API's own address as `base_url`.")
        return await self._about_wrong_place(answer)

    def _is_served(self, answer: Answer) -> bool:
        """Not every model can count tokens. A cloud that says so has already taken the credential."""
        if not self._request.counts_tokens:
            return answer.models is not None
        if answer.status == 200:
            return isinstance(answer.content, dict)
        is_about_model = answer.aws_error in ("ValidationException", "ResourceNotFoundException") or (
            as_object(answer.error.get("error")).get("status") in ("NOT_FOUND", "FAILED_PRECONDITION")
        )
        return is_about_model and answer.status in (400, 404)

    async def _about_success(self) -> Finding:
        settings = self._site.settings
        if not settings.has_credential:
            if settings.api == "compatible" or self._has_password:
                return self._finding(Verdict.OK, f"{self._host} answers.")
            return self._callers_keys()
        stranger = replace(self._site, settings=replace(settings, api_key=None, auth=None), api_key=None)
        with suppress(*NETWORK_ERRORS):  # Some servers hang up on a stranger.
            if self._is_served(await ask(self._sender, stranger, self._request)):
                return await self._about_open_list(stranger)
        return self._credential_taken()

    async def _about_open_list(self, stranger: Site) -> Finding:
        """llama.cpp shows its list to anybody, and wants its key at other paths, even those that it does not have."""
        lookup = lookup_of(self._site, "any")
        with suppress(*NETWORK_ERRORS):
            if lookup and (await ask(self._sender, stranger, lookup)).status == 401:
                answer = await ask(self._sender, self._site, lookup)
                if answer.status == 401:
                    return self._about_refusal(answer)
                if answer.status in (200, 404):
                    return self._credential_taken()
        message = f"{self._host} answers, but does so without a key too, so {self._credential} was not checked."
        return self._finding(Verdict.UNCHECKED, message)

    def _credential_taken(self) -> Finding:
        return self._finding(Verdict.OK, f"{self._host} answers, and takes {self._credential}.")

    def _about_refusal(self, answer: Answer) -> Finding:
        settings = self._site.settings
        if not (settings.has_credential or self._has_password):
            return self._callers_keys()
        if _LACKS_PERMISSION.search(answer.message):
            work = "count tokens" if self._request.counts_tokens else "list models"
            cause = f"{self._host} knows {self._credential}, but does not let it {work}"
            message = f"{cause}, so whether it may call models was not checked. {self._quoted(answer)}"
            return self._finding(Verdict.UNCHECKED, message)
        if settings.auth:
            remedy = "Check which identity this machine has, that it may call models there, and this machine's clock."
        elif self._has_password:
            remedy = "Check the user and the password in `base_url`. They are sent in place of any bearer key."
        else:
            remedy = "Check that `api_key` is whole, is not revoked, and was made for this host."
        message = f"{self._host} refuses {self._credential}. {self._quoted(answer)}"
        return self._finding(Verdict.FAILED, message, remedy)

    async def _about_wrong_place(self, answer: Answer) -> Finding:
        for base_url, change in _other_spellings(self._site.base_url):
            with suppress(*NETWORK_ERRORS):
                there = await ask(self._sender, replace(self._site, base_url=base_url), self._request)
                asks_for_key = there.status == 401 and answer.status == 404
                if self._is_served(there) or asks_for_key:
                    return self._finding(Verdict.FAILED, f"{self._host} has its API at another path.", change)
        remedy = "Check `base_url` and `api`."
        if answer.status in (404, 405, 501) and not self._request.counts_tokens:
            cause = f"{self._host} answers, but has no list of models there, so nothing more was checked"
            message = f"{cause}. {self._quoted(answer)}"
            return self._finding(Verdict.WARNING, message, f"{remedy} A service that has no such list may still work.")
        message = f"{self._host} does not answer as `api: {self._site.settings.api}` does. {self._quoted(answer)}"
        return self._finding(Verdict.FAILED, message, remedy)

    def _callers_keys(self) -> Finding:
        message = f"{self._host} answers. Callers' own keys are passed on to it, so no key was checked."
        return self._finding(Verdict.UNCHECKED, message)

    @property
    def _credential(self) -> str:
        if self._site.settings.auth:
            return "the cloud credential"
        return "the key" if self._site.settings.has_credential else "the password"

    def _quoted(self, answer: Answer) -> str:
        # After its first line, AWS's message about a signature repeats the whole request.
        said = ": ".join(filter(None, (answer.aws_error, answer.message.strip().partition("\n")[0])))
        return f'It said {answer.status}, "{self._quoter.quote(said)}"' if said else f"It said {answer.status}."

    def _finding(self, verdict: Verdict, message: str, remedy: str = "") -> Finding:
        return Finding(subject_of(self._site), verdict, message, remedy)


def _host_in(url: str) -> str:
    """With its port. The rest of a URL may hold secrets."""
    return urlsplit(url).netloc.rpartition("@")[2]


def _other_spellings(base_url: str) -> Iterator[tuple[str, str]]:
    """The usual slips in a base URL: each URL that may have been meant, and how to get it from this one."""
    path = urlsplit(base_url).path
    ending = _TOO_MUCH_OF_A_URL.search(path)
    assert ending is not None, "every piece is optional"
    version, operation = ending.groups("")
    if operation:
        yield base_url.removesuffix(operation), f"Remove {operation} from the end of `base_url`."
    if version:
        yield base_url.removesuffix(ending[0]), f"Remove {ending[0]} from the end of `base_url`."
    elif not operation:
        yield f"{base_url}/v1", "Add /v1 to the end of `base_url`."
