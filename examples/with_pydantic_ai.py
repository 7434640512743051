"""Pydantic AI. Run it with: swarmgate run -- python examples/with_pydantic_ai.py"""

from pydantic_ai import Agent

import swarmgate

swarmgate.connect()

auditor = Agent("openai:gpt-6.2-sol", instructions="Find security flaws.")

with swarmgate.task("audit", priority="critical", agent="auditor"):
    print(auditor.run_sync("Is eval(request.body) safe?").output)
