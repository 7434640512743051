"""The numbers of one item of `model_list`: its limits, its price and its time-out, in Swarmgate's names and units."""

from dataclasses import dataclass

from swarmgate.cli.litellm.settings import Setting, first_of, prevailing, reference

Figure = float | str  # A number, or a reference to a variable that holds one.

_PRICE_NAMES = {
    "input_cost_per_token": "input",
    "output_cost_per_token": "output",
    "cache_read_input_token_cost": "cached_input",
    "cache_creation_input_token_cost": "cache_write",
}
_DOLLARS_PER_MILLION_MAX = 999
_NOW_ENFORCED = (
    "Swarmgate makes calls wait at this limit. If it was only a routing weight, remove it, and the limit is learned."
)


@dataclass(frozen=True)
class Stated:
    """A figure, and the setting that it comes from."""

    value: Figure
    setting: Setting


@dataclass(frozen=True)
class Figures:
    """What one item says of its model. The keys of `limits` and `price` are those of Swarmgate's config."""

    limits: dict[str, Stated]
    price: dict[str, Stated]
    context_window: Stated | None
    timeout: Stated | None
    efforts: tuple[str, ...] = ()


def figures_of(item: Setting, root: Setting) -> Figures:
    params = item.section("litellm_params")
    info = item.section("model_info")
    timeout = prevailing(params.get("timeout"), params.get("request_timeout")) or prevailing(
        root.section("litellm_settings").get("request_timeout"), root.section("router_settings").get("timeout")
    )
    return Figures(
        limits=_limits(item, root),
        price=_price(params, info),
        context_window=_positive(info.get("max_input_tokens"), whole=True),
        timeout=_positive(timeout, whole=False),
    )


def _limits(item: Setting, root: Setting) -> dict[str, Stated]:
    params = item.section("litellm_params")
    limits = {}
    for name in ("rpm", "tpm"):
        setting = prevailing(item.get(name), params.get(name), item.section("model_info").get(name))
        if stated := _positive(setting, whole=name == "tpm"):
            stated.setting.remark(_NOW_ENFORCED)
            limits[name] = stated
    slots = params.get("max_parallel_requests")
    if slots is None and not limits:  # LiteLLM uses its default only where there is no rpm or tpm either.
        slots = root.section("router_settings").get("default_max_parallel_requests")
    if stated := _positive(slots, whole=True):
        limits["concurrency"] = stated
    return limits


def _positive(setting: Setting | None, *, whole: bool) -> Stated | None:
    if setting is None:
        return None
    if variable := setting.variable():
        return Stated(reference(variable), setting)
    if number := setting.number(whole=whole):
        return Stated(number, setting)
    setting.leave_out("Swarmgate takes only a number above 0 here.")
    return None


def _price(params: Setting, info: Setting) -> dict[str, Stated]:
    """A price is carried over whole or not at all, since Swarmgate never fills in a part of one from its list."""
    settings = {ours: setting for theirs, ours in _PRICE_NAMES.items() if (setting := first_of(theirs, params, info))}
    if not settings:
        return {}
    if obstacle := _obstacle_to_price(settings):
        for setting in settings.values():
            setting.leave_out(f"{obstacle} State the model's `price` in dollars per million tokens.")
        return {}
    if "output" not in settings:
        settings["input"].remark("No price of output is given, so output counts as free. See `price.output`.")
    return {name: Stated(_per_million(setting), setting) for name, setting in settings.items()}


def _obstacle_to_price(settings: dict[str, Setting]) -> str | None:
    if any(setting.variable() for setting in settings.values()):
        return "A price in a variable cannot be converted."
    if any(_per_million(setting) > _DOLLARS_PER_MILLION_MAX for setting in settings.values()):
        return f"The price comes to more than {_DOLLARS_PER_MILLION_MAX} dollars per million tokens."
    return None if "input" in settings else "A price needs `input_cost_per_token`."


def _per_million(setting: Setting) -> float:
    dollars = round(setting.number() * 1_000_000, 9)
    return int(dollars) if dollars == int(dollars) else dollars
