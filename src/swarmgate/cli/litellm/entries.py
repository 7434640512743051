"""Reads the items of `model_list`: which model each one calls, where, and with which key."""

import re
from dataclasses import dataclass, replace
from urllib.parse import unquote, urlsplit

from swarmgate.cli.litellm.base_models import with_base_model
from swarmgate.cli.litellm.clouds import CloudReader, on_bedrock, on_vertex
from swarmgate.cli.litellm.figures import Figures, figures_of
from swarmgate.cli.litellm.services import SERVICES, CannotServe, Service, split_model
from swarmgate.cli.litellm.settings import Setting, first_of, is_reference, looks_like_a_variable, prevailing, reference
from swarmgate.cli.litellm.variables import Variables

_NAME_LENGTH_MAX = 200
_GATED_MODES = ("chat", "completion", "embedding", "responses")
# These tell LiteLLM how to call a model, and are no part of its name.
_CALLING_HINT = re.compile(r"(responses|o_series|gpt5_series)/")
_AZURE_DEPLOYMENT_URL = re.compile(r"(.*)/openai/deployments/([^/?]+).*")


@dataclass(frozen=True)
class Entry:
    """An item of `model_list` that Swarmgate can serve."""

    setting: Setting
    name: str  # What clients send. It may be a pattern.
    service: Service
    model: str  # Its name at the provider. It is a pattern only if `name` is.
    url: str  # Empty for a cloud's usual one.
    key: str | None
    cloud_keys: dict[str, str]  # Such as `region` and `auth`, as its provider's section has them.
    order: float | None
    figures: Figures


def is_usable_name(name: str) -> bool:
    """Whether Swarmgate takes this as a model's name, and means by it what LiteLLM does."""
    is_plain_text = name.isascii() and name.isprintable() and not looks_like_a_variable(name)
    has_shell_wildcards = "*" in name and ("?" in name or "[" in name)
    return is_plain_text and 0 < len(name) <= _NAME_LENGTH_MAX and not has_shell_wildcards


class EntryReader:
    """Reads `model_list`, with the credentials and the defaults that its items refer to."""

    def __init__(self, root: Setting, variables: Variables) -> None:
        self._root = root
        self._variables = variables
        self._clouds = CloudReader(root, variables)
        self._credentials: dict[str, Setting] = {}
        for credential in root.section("credential_list").items():
            self._credentials.setdefault(_required(credential, "credential_name").text(), credential)

    def read(self) -> list[Entry]:
        entries = []
        for item in self._root.section("model_list").items():
            name = _required(item, "model_name")
            try:
                entries.append(self._entry(item, name))
            except CannotServe as reason:
                item.leave_out(f"This deployment of {name.text()[:_NAME_LENGTH_MAX]} is left out. {reason}")
        return entries

    def _entry(self, item: Setting, name: Setting) -> Entry:
        params = _required(item, "litellm_params")
        written_model = _required(params, "model")
        if name.variable() or written_model.variable():
            raise CannotServe("Its name or its model is in a variable, and variables are not read. Write it out.")
        service, model = _service_and_model(written_model, params.get("custom_llm_provider"))
        mode = item.section("model_info").get("mode")
        if mode and mode.text().lower() not in _GATED_MODES:
            raise CannotServe("Only text generation and embeddings are gated. For other paths, see `pass_paths`.")
        credential = self._credential(params)
        url = self._url(service, params, credential)
        signs_in = not first_of("api_key", params, credential) and self._clouds.signs_in(service, params, credential)
        cloud_keys = self._clouds.keys(service, model, params, credential, signs_in=signs_in)
        if service.api == "bedrock":
            service, model = on_bedrock(service, model, params)
        elif service.api == "vertex":
            service, model = on_vertex(service, model)
        if service.api == "azure" and (parts := _AZURE_DEPLOYMENT_URL.fullmatch(url)):
            url = parts[1]
            model = unquote(parts[2])
        url = _base_url(service, url)
        if service.api == "openai" and not _is_at_openai(url):
            service = replace(service, name="compatible", api="compatible")
        if not (is_usable_name(name.text()) and is_usable_name(model)):
            raise CannotServe(f"A name must be 1 to {_NAME_LENGTH_MAX} ASCII characters, with no variable in it.")
        if "*" in model and "*" not in name.text():
            raise CannotServe("Its model is a pattern, but its name is not.")
        key = None if signs_in else self._key(service, params, credential)
        order = prevailing(params.get("order"), item.section("model_info").get("order"))
        figures = figures_of(item, self._root)
        if base_model := first_of("base_model", item.section("model_info"), params):
            figures = with_base_model(figures, base_model, service, model)
        return Entry(item, name.text(), service, model, url, key, cloud_keys, _order(order), figures)

    def _credential(self, params: Setting) -> Setting:
        """The values that fill in what the item's own parameters lack."""
        name = params.get("litellm_credential_name")
        if name is None:
            return Setting("", "", params.file, params.line)
        if name.text() not in self._credentials:
            raise CannotServe("Its credential is not in `credential_list`. Give it an `api_key` of its own.")
        return self._credentials[name.text()].section("credential_values")

    def _key(self, service: Service, params: Setting, credential: Setting) -> str | None:
        if setting := first_of("api_key", params, credential):
            return self._variables.value_of(setting)
        usual = reference(service.key_variables[0]) if service.needs_key else None
        return self._variables.set_in_file(*service.key_variables) or usual

    def _url(self, service: Service, params: Setting, credential: Setting) -> str:
        setting = first_of("api_base", params, credential) or first_of("base_url", params, credential)
        if service.api == "bedrock":
            setting = setting or first_of("aws_bedrock_runtime_endpoint", params, credential)
        if setting is None:
            usual = "" if service.is_cloud else service.url or reference(service.url_variables[0])
            return self._variables.set_in_file(*service.url_variables) or usual
        url = self._variables.value_of(setting)
        if is_reference(url) and service.api == "gemini":
            setting.remark("The variable must hold the URL without its version, such as /v1beta.")
        if not (is_reference(url) or _is_url(url)):
            setting.refuse("expected a URL that begins with http:// or https://")
        return url


def _required(section: Setting, name: str) -> Setting:
    return section.get(name) or section.refuse(f"needs {name}")


def _service_and_model(written: Setting, stated_prefix: Setting | None) -> tuple[Service, str]:
    prefix, model = split_model(written.text(), stated_prefix.text() if stated_prefix else None)
    if prefix is None:
        raise CannotServe("Its model does not say which provider has it. Write it as in openai/NAME.")
    if prefix not in SERVICES:
        remedy = "If it takes OpenAI's format, write the model as openai/NAME, with an `api_base`."
        raise CannotServe(f"The provider {prefix[:40]} is not known. {remedy}")
    service = SERVICES[prefix]
    if service.api in ("openai", "azure") and (hint := _CALLING_HINT.match(model)):
        written.remark(f"The part {hint[0]} is dropped. Swarmgate sends each call in the form in which it came.")
        model = model[hint.end() :]
    if prefix == "fireworks_ai" and "/" not in model and "*" not in model:
        model = f"accounts/fireworks/models/{model}"  # LiteLLM completes a short name in this way.
    return service, model


def _base_url(service: Service, url: str) -> str:
    """One spelling for each place, so that items which spell it differently still share an account."""
    if url and not is_reference(url):
        parts = urlsplit(url)
        if parts.query or parts.fragment:
            raise CannotServe("Its `api_base` has a query, which a `base_url` cannot have.")
        user, at, host = parts.netloc.rpartition("@")
        path = parts.path.rstrip("/")
        if service.api == "vertex" and "/projects/" in path:
            raise CannotServe("Its `api_base` names one model. Give only the host, with a `vertex_project`.")
        for ending in service.url_endings:
            path = path.removesuffix(ending)
        url = f"{parts.scheme}://{user}{at}{host.lower()}{path}"
    return url + service.url_addition


def _is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _is_at_openai(url: str) -> bool:
    """`openai/` with any other `api_base` is LiteLLM's way to name a server that imitates OpenAI."""
    return f".{urlsplit(url).hostname}".endswith(".api.openai.com")


def _order(setting: Setting | None) -> float | None:
    if setting is None:
        return None
    if setting.variable():
        setting.leave_out("An order in a variable cannot be compared with the others. Write it out.")
        return None
    return setting.number(whole=True)
