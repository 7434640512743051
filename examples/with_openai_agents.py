"""The OpenAI Agents SDK. Run it with: swarmgate run -- python examples/with_openai_agents.py"""

from agents import Agent, Runner, set_tracing_disabled

import swarmgate

swarmgate.connect()
set_tracing_disabled(True)

auditor = Agent(name="auditor", instructions="Find security flaws.", model="gpt-6.2-sol")

with swarmgate.task("audit", priority="critical", agent="auditor"):
    print(Runner.run_sync(auditor, "Is eval(request.body) safe?").final_output)
