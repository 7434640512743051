"""Every key of the config file. docs/config.md explains them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from swarmgate.core.difficulty import Difficulty
from swarmgate.core.knobs import Effort
from swarmgate.core.priority import PriorityName

Api = Literal["openai", "azure", "anthropic", "gemini", "bedrock", "vertex", "compatible", "external"]
Server = Literal["vllm", "sglang", "llama.cpp"]
Scope = Literal["call", "register", "read", "admin"]
Positive = Annotated[float, Meta(gt=0)]
NotNegative = Annotated[float, Meta(ge=0)]
Count = Annotated[int, Meta(ge=1)]
Amount = Annotated[int, Meta(ge=0)]
# The upper bound refuses `1,250` from someone who means 1.25 and writes decimals with a comma.
DollarsPerMillion = Annotated[float, Meta(ge=0, le=999)]
Factor = Annotated[float, Meta(ge=0, le=20)]  # The upper bound refuses a percentage.
Share = Annotated[float, Meta(ge=0, le=1)]


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    """A part of the config with a fixed set of keys. A subclass's docstring is what editors show for it."""


class Limits(Section, frozen=True):
    """The limits of one model or tool. One that is left out is learned, or does not apply."""

    rpm: Positive | None = None
    tpm: Count | None = None
    input_tpm: Count | None = None
    output_tpm: Count | None = None
    concurrency: Count | None = None
    concurrent_tokens: Count | None = None
    stagger_ms: NotNegative | None = None
    burst_seconds: Positive = 60


class Floors(Section, frozen=True):
    """The share of a gate that each lower priority still gets while higher ones are waiting. 0 is strict order."""

    standard: Share = 0.05
    trivial: Share = 0.05


class Reserve(Section, frozen=True):
    """The share of each limit that lower priorities leave free. It replaces the room that is kept by default."""

    critical: Share = 0
    standard: Share = 0


class Weights(Section, frozen=True):
    """Makes pressure a weighted sum of the queue and the latency, in place of the worst signal."""

    queue: Share = 0
    latency: Share = 0


class Pressure(Section, frozen=True):
    """The queue depth and the latency at which a gate's pressure reads 1.0."""

    max_queue_depth: Positive | None = None
    max_latency_ms: Positive | None = None
    weights: Weights | None = None


class Price(Section, frozen=True):
    """What a model costs. Tokens are priced by the million. With only `tiers`, the published price holds."""

    input: DollarsPerMillion | None = None
    output: DollarsPerMillion = 0
    cached_input: DollarsPerMillion | None = None
    cache_write: DollarsPerMillion | None = None
    cache_write_1h: DollarsPerMillion | None = None
    web_search: NotNegative = 0.01
    per_call: NotNegative | None = None
    tiers: dict[str, Factor] = {}


class When(Section, frozen=True):
    """The load from which a step applies. Every condition that is given must be reached."""

    pressure: Share | None = None
    queue_length: Amount | None = None
    utilization: Share | None = None


class Cut(Section, frozen=True):
    """A lower number of tokens: the share `scale` of what the call asked for, but at least `min`."""

    scale: Share
    min: Amount = 0


class Step(Section, frozen=True):
    """A cheaper way to make a model call. Without `when`, it always applies."""

    when: When | None = None
    model: str | None = None
    effort: Effort | None = None
    thinking_budget: Amount | Cut | None = None
    max_tokens: Count | Cut | None = None
    temperature: NotNegative | None = None
    service_tier: Literal["flex"] | None = None
    agent: str | None = None


class Steps(Section, frozen=True):
    """A model's steps for each priority. Of each list, the last step whose conditions are reached applies."""

    critical: list[Step] = []
    standard: list[Step] = []
    trivial: list[Step] = []


class Quality(Section, frozen=True):
    """The most score that an agent may lose to a step, and the share of work that is assigned at random to learn it."""

    max_loss: Share | None = None
    control_share: Share = 0.1


class GateSettings(Section, frozen=True):
    """The keys that models and tools have in common, since each has a gate."""

    limits: Limits = Limits()
    floors: Floors = Floors()
    pressure: Pressure = Pressure()
    reserve: Reserve | None = None


class Deployment(Section, frozen=True):
    """A model, as provider/model, that serves another's calls. It takes what earlier orders would keep waiting."""

    model: str
    order: Amount = 1


class Model(GateSettings, frozen=True):
    """One model of a provider, or all those whose names match a pattern."""

    deployments: list[str | Deployment] = []
    pool: str | None = None
    price: Price | None = None
    context_window: Count | None = None
    efforts: list[Effort] | None = None
    steps: Steps = field(default_factory=Steps)
    quality: Quality | None = None
    fallbacks: list[str] = []


class Accounting(Section, frozen=True):
    """How a provider counts tokens against its limits, where that differs from the default for its `api`."""

    output: Literal["cap", "larger", "used", "free", "reserved"] | None = None
    cache_reads_free: bool | None = None
    output_factor: Positive | None = None


class Provider(Section, frozen=True):
    """A service that answers model calls. With a list of keys or URLs, each is a deployment of all its models."""

    api: Api | None = None
    base_url: str | list[str] = ""
    api_key: str | list[str] | None = None
    auth: Literal["cloud"] | None = None
    region: str | None = None
    profile: str | None = None
    project: str | None = None
    location: str | None = None
    default_price: Price | None = None
    price_list: str | None = None
    server: Server | None = None
    pass_priority: bool = False
    one_account: bool = False
    timeout_seconds: Positive = 600
    stream_usage: bool = True
    accounting: Accounting = Accounting()
    pass_paths: list[str] = []
    models: dict[str, Model] = {}

    @property
    def has_credential(self) -> bool:
        """Whether the gateway has one of its own. If not, callers' own are passed on."""
        return self.api_key is not None or self.auth is not None


class PrometheusGauge(Section, frozen=True):
    """A Prometheus gauge that tells how loaded a tool is, and that the gateway reads at intervals."""

    url: str
    metric: str
    labels: dict[str, str] = {}
    means: Literal["queue_depth", "latency_ms", "pressure"] = "queue_depth"
    every_seconds: Annotated[float, Meta(ge=0.1, le=10)] = 2


class Tool(GateSettings, frozen=True):
    """A service that agents call through a gate. One without a `url` is used only through the library's guards."""

    url: str | None = None
    protocol: Literal["http", "mcp"] = "http"
    headers: dict[str, str] = {}
    timeout_seconds: Positive = 300
    prometheus: PrometheusGauge | None = None


class Agent(Section, frozen=True):
    """An A2A agent that is on the mesh without registering itself. Its card is read from `url`."""

    url: str
    name: str | None = None
    concurrency: Count | None = None
    headers: dict[str, str] = {}


class Mesh(Section, frozen=True):
    """Which networks registered agents may be on, and how often agents' cards are read."""

    allow: list[str] = field(default_factory=lambda: ["127.0.0.0/8", "::1"])
    card_seconds: Positive = 5


class Rule(Section, frozen=True):
    """Gives a priority, a difficulty or both to a call that declares none, if all of the rule's patterns match it."""

    priority: PriorityName | None = None
    agent: str | None = None
    task: str | None = None
    model: str | None = None
    key: str | None = None
    difficulty: Difficulty | None = None


class Examples(Section, frozen=True):
    """Prompts of your own that show the classifier what belongs to each priority."""

    critical: list[str] = []
    standard: list[str] = []
    trivial: list[str] = []


class Classifier(Section, frozen=True):
    """Guesses the priority of a call that declares none and matches no rule, from its first user message."""

    enabled: bool = False
    max_priority: PriorityName = "critical"
    examples: Examples = field(default_factory=Examples)


Pooling = Literal["mean", "cls", "max", "last"]


class Embedder(Section, frozen=True):
    """The ONNX sentence model that the classifier and the mesh use: a `model` on the hub, or one in a `folder`."""

    folder: str | None = None
    model: str | None = None
    file: str | None = None
    pooling: Pooling | None = None
    prefix: Annotated[str, Meta(max_length=200)] = ""


class Budget(Section, frozen=True):
    """A cap on the dollars, tokens or calls that matching callers may use in each period or task."""

    per: Literal["hour", "day", "week", "month", "task"]
    agent: str | None = None
    priority: PriorityName | None = None
    key: str | None = None
    usd: NotNegative | None = None
    tokens: Amount | None = None
    calls: Amount | None = None
    each: bool = False
    enforce: bool = True
    team: str | None = None
    model: str | None = None
    warn_at: Annotated[float, Meta(gt=0, le=1)] | None = None


class Alerts(Section, frozen=True):
    """Where warnings about budgets are sent, beside the log."""

    webhook: str | None = None


class Queue(Section, frozen=True):
    """Bounds on the calls that wait, over all the gates of one node."""

    max_tickets: Count = 10_000
    max_megabytes: Positive = 1024
    max_wait_seconds: NotNegative = 540


class Tasks(Section, frozen=True):
    """Bounds on a task's depth, its children at work, and its rounds of failure in a row."""

    max_depth: Count = 8
    max_children: Count = 256
    max_retries: Amount = 10


class Advice(Section, frozen=True):
    """The pressure from which callers are given each piece of advice."""

    yield_: Share = field(default=0.5, name="yield")
    step_down: Share = 0.7
    buffer: Share = 0.85
    prune: Share = 0.95


class Ledger(Section, frozen=True):
    """Where the ledger is, and for how long it keeps the row of each call. Without a `url` it is in `data_dir`."""

    retention_days: Positive = 35
    max_rows: Count = 10_000_000
    url: str | None = None


class Team(Section, frozen=True):
    """Keys that share a weight in each gate's fair shares, a list of models, and budgets."""

    weight: Annotated[float, Meta(ge=0.01, le=999)] = 1
    models: list[str] | None = None
    max_priority: PriorityName = "critical"


class Key(Section, frozen=True):
    """A gateway key, and what its holder may do. Once any key is listed, callers need one."""

    name: str
    key: str = ""
    max_priority: PriorityName = "critical"
    agents: list[str] | None = None
    scopes: list[Scope] = field(default_factory=lambda: ["call"])
    key_sha256: str | None = None
    team: str | None = None
    models: list[str] | None = None
    expires: str | None = None


class Client(Section, frozen=True):
    """A program that sends none of the gateway's headers, and what it needs. Its calls get its name as their agent."""

    user_agent: list[str] | str | None = None
    task_headers: list[str] | None = None
    hangs_up_seconds: Positive | None = None
    keep_alive: Literal["none", "interim", "pings"] | None = None
    nominal_cap: bool | None = None
    final_status: Annotated[int, Meta(ge=400, le=599)] | None = None
    retry_status: Annotated[int, Meta(ge=400, le=599)] | None = None

    @property
    def can_be_held(self) -> bool:
        return self.keep_alive in ("interim", "pings")


class Config(Section, frozen=True):
    """The whole config file. Every key is optional."""

    mode: Literal["enforce", "observe"] = "enforce"
    store: str | None = None
    data_dir: str = ".swarmgate"
    public_url: str | None = None
    max_body_megabytes: Positive = 32
    drain_seconds: NotNegative = 30
    providers: dict[str, Provider] = {}
    tools: dict[str, Tool] = {}
    agents: list[Agent] = []
    mesh: Mesh = field(default_factory=Mesh)
    clients: dict[str, Client] = {}
    rules: list[Rule] = []
    classifier: Classifier = field(default_factory=Classifier)
    embedder: Embedder = Embedder()
    budgets: list[Budget] = []
    queue: Queue = Queue()
    tasks: Tasks = Tasks()
    advice: Advice = Advice()
    ledger: Ledger = Ledger()
    keys: list[Key] = []
    teams: dict[str, Team] = {}
    alerts: Alerts = Alerts()

    @property
    def enforces(self) -> bool:
        return self.mode == "enforce"

    @property
    def unenforced_budgets(self) -> list[str]:
        """The path of each budget that has `enforce: false`."""
        return [f"budgets[{index}]" for index, budget in enumerate(self.budgets) if not budget.enforce]
