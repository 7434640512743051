"""What an item of `model_list` says about Bedrock, Vertex AI or Microsoft Entra ID, in Swarmgate's terms."""

import re
from dataclasses import replace

from swarmgate.cli.litellm.services import CannotServe, Service
from swarmgate.cli.litellm.settings import Setting, first_of, reference
from swarmgate.cli.litellm.variables import Variables

# These tell LiteLLM how or where to call a model, and are no part of its id.
_BEDROCK_HINTS = re.compile(r"(?:(?:converse|converse_like|invoke)/)?(?:(?P<region>[a-z]{2}(?:-[a-z]+)+-\d)/)?")
_USUAL_VERTEX_LOCATION = "us-central1"  # LiteLLM's, where nothing names one.
_ENTRA_SETTINGS = ("azure_ad_token", "azure_ad_token_provider", "tenant_id", "client_id", "azure_username")
# The clouds' own libraries read these variables, so a setting that only names its variable needs no counterpart.
_USUAL_VARIABLES = {
    "aws_access_key_id": "AWS_ACCESS_KEY_ID",
    "aws_secret_access_key": "AWS_SECRET_ACCESS_KEY",
    "aws_session_token": "AWS_SESSION_TOKEN",
    "vertex_credentials": "GOOGLE_APPLICATION_CREDENTIALS",
    "tenant_id": "AZURE_TENANT_ID",
    "client_id": "AZURE_CLIENT_ID",
    "client_secret": "AZURE_CLIENT_SECRET",
}


def on_bedrock(service: Service, written: str, params: Setting) -> tuple[Service, str]:
    """The service with the model's wire format, and the model's id."""
    model = written[_hints_in(written).end() :]
    if "claude" in model:
        service = replace(service, wire_format="anthropic")
    model_id = params.get("model_id")  # An inference profile or provisioned throughput, which LiteLLM calls instead.
    if model_id and model_id.variable():
        raise CannotServe("Its `model_id` is in a variable, and variables are not read. Write it out.")
    return service, model_id.text() if model_id else model


def on_vertex(service: Service, model: str) -> tuple[Service, str]:
    """The service with the model's wire format, and the model's name."""
    if "/" in model:
        raise CannotServe("On Vertex AI, only a model that is called by its plain name is carried over.")
    if model.startswith("claude"):
        return replace(service, wire_format="anthropic"), model
    return replace(service, wire_format="gemini") if model.startswith("gemini") else service, model


class CloudReader:
    """Finds the keys that place an item's provider in its cloud, and that say how the gateway signs in there."""

    def __init__(self, root: Setting, variables: Variables) -> None:
        self._defaults = root.section("litellm_settings")
        self._variables = variables

    def signs_in(self, service: Service, *sections: Setting) -> bool:
        """Whether an item with no `api_key` uses its cloud's credentials."""
        if service.api == "bedrock":
            return self._variables.set_in_file(*service.key_variables) is None
        if service.api != "azure":
            return service.api == "vertex"
        refresh = self._defaults.get("enable_azure_ad_token_refresh")
        if refresh and refresh.text().lower() in ("true", "yes", "on"):
            return True
        return any(each.name in _ENTRA_SETTINGS and not each.is_empty for part in sections for each in part.children)

    def keys(self, service: Service, written_model: str, *sections: Setting, signs_in: bool) -> dict[str, str]:
        keys = {}
        if service.api == "bedrock":
            region = self._value(first_of("aws_region_name", *sections)) or _hints_in(written_model)["region"]
            usual = self._variables.set_in_file("AWS_REGION_NAME", "AWS_REGION") or reference("AWS_REGION_NAME")
            keys["region"] = region or usual
            if signs_in and (profile := self._value(first_of("aws_profile_name", *sections))):
                keys["profile"] = profile
        if service.api == "vertex":
            project = self._value(first_of("vertex_project", *sections, self._defaults))
            location = self._value(first_of("vertex_location", *sections, self._defaults))
            keys["project"] = project or reference("VERTEXAI_PROJECT")
            keys["location"] = location or self._variables.set_in_file("VERTEXAI_LOCATION") or _USUAL_VERTEX_LOCATION
        if signs_in:
            keys["auth"] = "cloud"
            _accept_usual_variables(sections)
        return keys

    def _value(self, setting: Setting | None) -> str | None:
        return self._variables.value_of(setting) if setting else None


def _hints_in(model: str) -> re.Match[str]:
    hints = _BEDROCK_HINTS.match(model)
    assert hints is not None, "every hint is optional"
    return hints


def _accept_usual_variables(sections: tuple[Setting, ...]) -> None:
    for section in sections:
        for setting in section.children:
            if setting.name in _USUAL_VARIABLES and setting.scalar == f"os.environ/{_USUAL_VARIABLES[setting.name]}":
                setting.is_read = True
