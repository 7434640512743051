"""How `swarmgate run` points one program, and every SDK and coding agent that it may start, at its gateway."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from swarmgate.cli import sdks, shims
from swarmgate.cli.coding_agents import AGENTS
from swarmgate.cli.coding_agents.agent import CodingAgent, Launch, Routes
from swarmgate.cli.destinations import CannotCapture, Destination, Environment, with_destinations
from swarmgate.config import Config
from swarmgate.config.defaults import HOSTED_BASE_URLS

_CAUSES_FOR_ANY_PROGRAM = (
    "The program states a base URL in its code or in a file, which wins over the environment. "
    "Build that URL from SWARMGATE_URL, as in $SWARMGATE_URL/openai/v1.",
    "Or it makes its calls where this environment does not reach: in a container, under sudo, or in a server "
    "that was already running.",
    "Or a script starts Codex by its full path or through npx. Start it as `codex`, from PATH.",
)


class Capture:
    """`config` is the one to run the gateway with. Without a file, it has a provider for each host that was in use."""

    def __init__(
        self, command: Sequence[str], environment: Environment, config: Config, *, has_config_file: bool
    ) -> None:
        self._command = command
        self._environment = environment
        self._agents: list[CodingAgent] = []
        self._left_alone: dict[type[CodingAgent], str] = {}
        self._named = next((kind for kind in AGENTS.values() if kind.program == _name_of(command[0])), None)
        for kind in AGENTS.values():
            try:
                self._agents.append(kind(environment))
            except CannotCapture as reason:
                self._left_alone[kind] = str(reason)
        self.config = config if has_config_file else with_destinations(config, self._destinations())
        self._redirections = sdks.redirections_for(self.config, environment)
        self._launches("")  # This finds the agents that no provider can serve, before the gateway has a URL.

    def warnings(self) -> Iterator[str]:
        """What is known, before the program starts, to bypass the gateway."""
        for reason, names in self._redirections.left_alone.items():
            yield f"calls by {', '.join(names)} bypass the gateway. {reason}"
        if self._named and self._named in self._left_alone:
            yield f"calls by {self._named.title} bypass the gateway. {self._left_alone[self._named]}"

    def prepare(self, gateway_url: str, folder_of_shims: Path) -> tuple[list[str], dict[str, str]]:
        """The command to run, and its environment."""
        command = list(self._command)
        changes = self._redirections.variables(gateway_url)
        has_shims = False
        for agent, launch in self._launches(gateway_url).items():
            changes |= launch.variables
            if type(agent) is self._named and (program := self._find(command[0])):
                command[:1] = launch.command(program)
            if os.name == "posix" and (program := self._find(agent.program)):
                shims.write_shim(folder_of_shims, agent, launch, program)
                has_shims = True
        if has_shims:
            changes |= shims.variables_for_shims(folder_of_shims, changes, self._environment)
        return command, {**self._environment, **changes}

    def causes_of_silence(self, status: int) -> Iterator[str]:
        """Why no call may have come through, the likeliest cause first."""
        if self.config.keys:
            yield "The config lists `keys`, so calls without one get 401. Give the program one as its API key."
        if status:
            yield f"The program ended with status {status}, perhaps before its first call."
        proxies = (self._environment.get(name) for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"))
        exceptions = self._environment.get("no_proxy") or self._environment.get("NO_PROXY", "")
        if any(proxies) and "127.0.0.1" not in exceptions and exceptions != "*":
            yield "The environment names a proxy, which cannot reach the gateway. Add 127.0.0.1 to NO_PROXY."
        for kind, reason in self._left_alone.items():
            if kind is self._named or (self._named is None and self._find(kind.program)):
                yield f"{kind.title} was left as it is. {reason}"
        if self._named is None:
            yield from _CAUSES_FOR_ANY_PROGRAM
        elif self._named not in self._left_alone:
            yield self._named.usual_bypass

    def _destinations(self) -> list[Destination]:
        of_sdks = sdks.destinations_of_sdks(self._environment)
        # An SDK with no base URL of its own goes to the vendor, wherever a coding agent goes.
        stated_apis = {destination.api for destination in of_sdks}
        usual = [Destination.of(api, "", url) for api, url in HOSTED_BASE_URLS.items() if api not in stated_apis]
        return [*of_sdks, *usual, *(destination for agent in self._agents for destination in agent.destinations)]

    def _launches(self, gateway_url: str) -> dict[CodingAgent, Launch]:
        routes = Routes(self.config, self._redirections, gateway_url)
        launches = {}
        for agent in self._agents:
            try:
                launches[agent] = launch = agent.launch(routes)
                if launch.left_alone:
                    self._left_alone[type(agent)] = launch.left_alone
            except CannotCapture as reason:
                self._left_alone[type(agent)] = str(reason)
        return launches

    def _find(self, program: str) -> str | None:
        return shims.find_program(program, self._environment)


def _name_of(program: str) -> str:
    """Only the extensions of Windows are dropped, since `codex.sh` is a script of the user's."""
    path = Path(program)
    return path.stem if path.suffix.lower() in (".exe", ".cmd") else path.name
