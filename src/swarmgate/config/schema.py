"""Every key of the config file. docs/config.md explains them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from swarmgate.core.knobs import Effort
from swarmgate.core.priority import PriorityName

Api = Literal["openai", "azure", "anthropic", "gemini", "compatible", "external"]
Scope = Literal["call", "register", "read", "admin"]
Positive = Annotated[float, Meta(gt=0)]
NotNegative = Annotated[float, Meta(ge=0)]
Count = Annotated[int, Meta(ge=1)]
Amount = Annotated[int, Meta(ge=0)]
PerMillion = Annotated[float, Meta(ge=0, le=999)]  # dollars. So `1,250`, meant as 1.25, is refused
Share = Annotated[float, Meta(ge=0, le=1)]


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Limits(Section, frozen=True):
    rpm: Positive | None = None
    tpm: Count | None = None
    input_tpm: Count | None = None
    output_tpm: Count | None = None
    concurrency: Count | None = None
    concurrent_tokens: Count | None = None
    stagger_ms: NotNegative | None = None
    burst_seconds: Positive = 60


class Floors(Section, frozen=True):
    standard: Share = 0.05
    trivial: Share = 0.05


class Weights(Section, frozen=True):
    queue: Share = 0
    latency: Share = 0


class Pressure(Section, frozen=True):
    max_queue_depth: Positive | None = None
    max_latency_ms: Positive | None = None
    weights: Weights | None = None


class Price(Section, frozen=True):
    input: PerMillion
    output: PerMillion = 0
    cached_input: PerMillion | None = None
    cache_write: PerMillion | None = None


class When(Section, frozen=True):
    pressure: Share | None = None
    queue_length: Amount | None = None
    utilization: Share | None = None


class Cut(Section, frozen=True):
    scale: Share
    min: Amount = 0


class Step(Section, frozen=True):
    when: When | None = None
    model: str | None = None
    effort: Effort | None = None
    thinking_budget: Amount | Cut | None = None
    max_tokens: Count | Cut | None = None
    temperature: NotNegative | None = None


class Steps(Section, frozen=True):
    critical: list[Step] = []
    standard: list[Step] = []
    trivial: list[Step] = []


class Gated(Section, frozen=True):
    limits: Limits = Limits()
    floors: Floors = Floors()
    pressure: Pressure = Pressure()


class Model(Gated, frozen=True):
    pool: str | None = None
    price: Price | None = None
    context_window: Count | None = None
    efforts: list[Effort] | None = None
    steps: Steps = field(default_factory=Steps)
    fallbacks: list[str] = []


class Accounting(Section, frozen=True):
    output: Literal["cap", "larger", "used", "free"] | None = None
    cache_reads_free: bool | None = None


class Provider(Section, frozen=True):
    api: Api | None = None
    base_url: str = ""
    api_key: str | None = None
    one_account: bool = False
    timeout_seconds: Positive = 600
    stream_usage: bool = True
    accounting: Accounting = Accounting()
    pass_paths: list[str] = []
    models: dict[str, Model] = {}


class Gauge(Section, frozen=True):
    url: str
    metric: str
    labels: dict[str, str] = {}
    means: Literal["queue_depth", "latency_ms", "pressure"] = "queue_depth"
    every_seconds: Annotated[float, Meta(ge=0.1, le=10)] = 2


class Tool(Gated, frozen=True):
    url: str | None = None
    protocol: Literal["http", "mcp"] = "http"
    headers: dict[str, str] = {}
    timeout_seconds: Positive = 300
    prometheus: Gauge | None = None


class Agent(Section, frozen=True):
    url: str
    name: str | None = None
    concurrency: Count | None = None
    headers: dict[str, str] = {}


class Mesh(Section, frozen=True):
    allow: list[str] = field(default_factory=lambda: ["127.0.0.0/8", "::1"])
    card_seconds: Positive = 5


class Rule(Section, frozen=True):
    priority: PriorityName
    agent: str | None = None
    task: str | None = None
    model: str | None = None
    key: str | None = None


class Examples(Section, frozen=True):
    critical: list[str] = []
    standard: list[str] = []
    trivial: list[str] = []


class Classifier(Section, frozen=True):
    enabled: bool = False
    max_priority: PriorityName = "critical"
    examples: Examples = field(default_factory=Examples)


class Embedder(Section, frozen=True):
    folder: str | None = None


class Budget(Section, frozen=True):
    per: Literal["hour", "day", "month", "task"]
    agent: str | None = None
    priority: PriorityName | None = None
    key: str | None = None
    usd: NotNegative | None = None
    tokens: Amount | None = None
    calls: Amount | None = None
    each: bool = False


class Queue(Section, frozen=True):
    max_tickets: Count = 10_000
    max_megabytes: Positive = 1024
    max_wait_seconds: NotNegative = 540


class Tasks(Section, frozen=True):
    max_depth: Count = 8
    max_children: Count = 256
    max_retries: Amount = 10


class Advice(Section, frozen=True):
    yield_: Share = field(default=0.5, name="yield")
    step_down: Share = 0.7
    buffer: Share = 0.85
    prune: Share = 0.95


class Ledger(Section, frozen=True):
    retention_days: Positive = 35
    max_rows: Count = 10_000_000


class Key(Section, frozen=True):
    name: str
    key: str
    max_priority: PriorityName = "critical"
    agents: list[str] | None = None
    scopes: list[Scope] = field(default_factory=lambda: ["call"])


class Config(Section, frozen=True):
    store: str | None = None
    data_dir: str = ".swarmgate"
    public_url: str | None = None
    max_body_megabytes: Positive = 32
    drain_seconds: NotNegative = 30
    providers: dict[str, Provider] = {}
    tools: dict[str, Tool] = {}
    agents: list[Agent] = []
    mesh: Mesh = field(default_factory=Mesh)
    rules: list[Rule] = []
    classifier: Classifier = field(default_factory=Classifier)
    embedder: Embedder = Embedder()
    budgets: list[Budget] = []
    queue: Queue = Queue()
    tasks: Tasks = Tasks()
    advice: Advice = Advice()
    ledger: Ledger = Ledger()
    keys: list[Key] = []
