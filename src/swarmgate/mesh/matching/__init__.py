"""How well each agent's skills fit what a task asks for, whatever state the agent is in."""
