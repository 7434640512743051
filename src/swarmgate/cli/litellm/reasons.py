"""Why a setting that nothing has read is not carried over, or what Swarmgate has in its place."""

from fnmatch import fnmatchcase

from swarmgate.cli.litellm.settings import Setting

# Each reason, with patterns for the keys that it is about. The first that matches applies.
_KEYS_BY_REASON = {
    "Swarmgate sends each call to a deployment that has room. Use `limits` or `order` to steer that.": (
        "weight routing_strategy* routing_groups enable_weighted_failover"
    ),
    "Swarmgate calls Azure's v1 API, which takes no version.": "api_version",
    "Azure's library finds the gateway's one identity: a managed one, or that in AZURE_TENANT_ID, AZURE_CLIENT_ID and"
    " AZURE_CLIENT_SECRET.": (
        "azure_ad_token* tenant_id client_id client_secret azure_username azure_password azure_scope"
    ),
    "AWS's library finds the gateway's credentials. Put these in a profile of AWS's config, and name it in the"
    " provider's `profile`. Until then, all entries in one region use the same credentials.": (
        "aws_access_key_id aws_secret_access_key aws_session_* aws_role_name aws_web_identity_token aws_sts_endpoint"
        " aws_external_id"
    ),
    "Google's library finds the gateway's one identity. Name its file in GOOGLE_APPLICATION_CREDENTIALS.": (
        "vertex_credentials"
    ),
    "No deployment that was carried over takes its value from here.": (
        "api_key api_base base_url credential_values *_cost_per_token cache_*_input_token_cost timeout request_timeout"
        " default_max_parallel_requests base_model aws_region_name aws_profile_name vertex_project vertex_location"
    ),
    "Swarmgate has one time-out for each provider, `timeout_seconds`, which counts silence.": "*timeout*",
    "Swarmgate falls back when a model is down or out of quota, and never because of what a call holds.": (
        "context_window_fallbacks content_policy_fallbacks"
    ),
    "Swarmgate decides by itself when to try again and when to rest a deployment.": (
        "*retries* retry_* *_retry_policy allowed_fails* *cooldown* max_fallbacks *health_check*"
    ),
    "Swarmgate always checks its limits before it sends a call.": "enable_pre_call_checks optional_pre_call_checks",
    "Swarmgate passes a call's parameters on as they are, so clients must send what the model takes.": (
        "*drop_params modify_params allowed_openai_params default_litellm_params temperature top_p top_k seed stop n"
        " max_tokens max_completion_tokens reasoning_effort thinking response_format extra_body *_penalty dimensions"
    ),
    "Swarmgate adds no headers to a model's calls, so clients must send them.": "*headers organization",
    "To share limits between nodes, set `store` to the URL of a Valkey or Redis.": "redis_*",
    "Swarmgate does not cache answers.": "cache cache_* caching*",
    "Swarmgate does not filter content.": "guardrail*",
    "Swarmgate has metrics at /metrics, OpenTelemetry traces and a ledger.": "*callback* *_logs *verbose alert*",
    "Swarmgate's counterpart is `budgets`.": "*budget*",
    "Keys, teams and models in LiteLLM's database are not read. Give clients new keys under `keys`.": (
        "database_* store_model_in_db"
    ),
    "Any gateway key may call this model.": "access_groups team_id allowed_* tags enable_tag_filtering",
    "Swarmgate's `price` has rates only for input, output and the prompt cache.": "*cost*",
    "Swarmgate's counterpart is `tools`, with `protocol: mcp`.": "mcp_*",
    "It only describes or labels something, and Swarmgate has no place for it.": (
        "id description metadata supports_* max_output_tokens credential_info hidden"
    ),
}
_NO_COUNTERPART = "Swarmgate has no counterpart."


def reason_for(setting: Setting) -> str:
    for reason, patterns in _KEYS_BY_REASON.items():
        if any(fnmatchcase(setting.name, pattern) for pattern in patterns.split()):
            return reason
    if setting.path == setting.key:
        return f"{_NO_COUNTERPART} If it only holds YAML anchors, their values count where they are used."
    return _NO_COUNTERPART
