"""What the modules for the four coding agents have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from swarmgate.cli.destinations import Destination, Environment, providers_for
from swarmgate.config import Config
from swarmgate.config.schema import Api

if TYPE_CHECKING:
    from swarmgate.cli.sdks import Redirections


@dataclass
class Launch:
    """What an agent needs beyond the variables that every SDK gets."""

    variables: dict[str, str] = field(default_factory=dict)  # For the whole program.
    arguments: list[str] = field(default_factory=list)  # They go before the user's own, which therefore win.
    wrapper: list[str] = field(default_factory=list)  # A command that starts the agent, such as `env NAME=VALUE`.
    left_alone: str = ""  # Why some of its calls will bypass the gateway.

    def command(self, program: str) -> list[str]:
        return [*self.wrapper, program, *self.arguments]


@dataclass(frozen=True)
class Routes:
    """The ways through the gateway of one `swarmgate run`."""

    config: Config
    of_sdks: "Redirections"
    gateway_url: str

    def provider_of_sdk(self, url_variable: str) -> str | None:
        path = self.of_sdks.paths.get(url_variable)
        return path.split("/")[1] if path else None

    def url_of(self, provider: str, suffix: str) -> str:
        return f"{self.gateway_url}/{provider}{suffix}"

    def url_to(self, destination: Destination) -> str:
        """A URL at the gateway that leads to the destination. Raises CannotCapture if there is none."""
        apis = (destination.api, "compatible") if destination.api == "openai" else (destination.api,)
        name = destination.provider_among(providers_for(apis, self.config), self.config)
        if name is None:
            raise destination.not_in_config()
        return self.url_of(name, destination.suffix)


class CodingAgent(ABC):
    """One agent, as this user has set it up."""

    title: ClassVar[str]
    program: ClassVar[str]
    apis: ClassVar[tuple[Api, ...]]
    usual_bypass: ClassVar[str]  # How its calls most often miss the gateway.

    def __init__(self, environment: Environment) -> None:
        """Reads the agent's settings. Raises CannotCapture if they do not show where its calls go."""
        self.environment = environment
        self.destinations = self.read_destinations()

    @abstractmethod
    def read_destinations(self) -> list[Destination]:
        """Those that the SDKs' variables do not state."""

    def hosts(self) -> list[str]:
        """Every base URL that its settings state."""
        return [f"{destination.api} {destination.base_url}" for destination in self.destinations]

    @abstractmethod
    def launch(self, routes: Routes) -> Launch:
        """Raises CannotCapture."""

    @staticmethod
    @abstractmethod
    def shell_lines(urls: Mapping[Api, str], environment: Environment, *, signed_in: bool) -> Iterator[str]:
        """For a POSIX shell. `urls` end in a provider's name. A secret is referred to by its variable, never shown.

        Raises CannotCapture if the agent's settings would defeat the lines.
        """
