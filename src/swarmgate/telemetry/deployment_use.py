"""How a model's calls were spread over its deployments, and how much each read from its prompt cache."""

from collections.abc import Iterable

from msgspec import Struct

from swarmgate.core.record import CallRecord


class Use(Struct, array_like=True, gc=False):
    """Totals of some calls. Nodes exchange these, so the order of the fields is part of the store's format."""

    calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0

    @property
    def cached_share(self) -> float | None:
        """The share of the input tokens that were read from the prompt cache. None if there was no input."""
        return round(self.cached_tokens / self.input_tokens, 4) if self.input_tokens else None

    def calls_share_of(self, whole: "Use") -> float | None:
        return round(self.calls / whole.calls, 4) if whole.calls else None

    def add_call(self, record: CallRecord) -> None:
        self.calls += 1
        self.input_tokens += record.usage.input
        self.cached_tokens += record.usage.cached

    def add(self, other: "Use") -> None:
        self.calls += other.calls
        self.input_tokens += other.input_tokens
        self.cached_tokens += other.cached_tokens


class UseByModel(Struct):
    """The use of each deployment, under its model. A deployment that serves several models is counted under each."""

    models: dict[str, dict[str, Use]] = {}
    size: int = 0  # The number of totals that it holds.

    def of(self, model: str, deployment: str) -> Use:
        """The totals to add to. They begin at zero."""
        deployments = self.models.setdefault(model, {})
        if deployment not in deployments:
            deployments[deployment] = Use()
            self.size += 1
        return deployments[deployment]

    def has(self, model: str, deployment: str) -> bool:
        return deployment in self.models.get(model, ())

    def add_call(self, record: CallRecord) -> None:
        """A call counts at the deployment of its last attempt. One that was never sent counts nowhere."""
        if record.deployment:
            self.of(record.served_by, record.deployment).add_call(record)

    def add(self, other: "UseByModel") -> None:
        for model, deployments in other.models.items():
            for deployment, use in deployments.items():
                self.of(model, deployment).add(use)

    def pooled_models(self) -> list[str]:
        """Those that are more than their own only deployment."""
        return [model for model, deployments in self.models.items() if deployments.keys() != {model}]


def total_of(uses: Iterable[Use]) -> Use:
    total = Use()
    for use in uses:
        total.add(use)
    return total
