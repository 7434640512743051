"""How each coding agent is pointed at a gateway: by `swarmgate run`, and by the lines that `swarmgate env` prints.

An agent's settings are read, so that it keeps its destination. They are never written.
"""

from swarmgate.cli.coding_agents.agent import CodingAgent
from swarmgate.cli.coding_agents.claude_code import ClaudeCode
from swarmgate.cli.coding_agents.codex import Codex
from swarmgate.cli.coding_agents.gemini_cli import GeminiCli
from swarmgate.cli.coding_agents.opencode import Opencode

AGENTS: dict[str, type[CodingAgent]] = {
    "claude-code": ClaudeCode,
    "codex": Codex,
    "gemini-cli": GeminiCli,
    "opencode": Opencode,
}
