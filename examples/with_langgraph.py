"""LangGraph. Run it with: swarmgate run -- python examples/with_langgraph.py"""

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

import swarmgate

swarmgate.connect()

model = ChatOpenAI(model="gpt-6.2-sol")


def audit(state: MessagesState):
    return {"messages": [model.invoke(state["messages"])]}


graph = StateGraph(MessagesState).add_node(audit).add_edge(START, "audit").compile()

with swarmgate.task("audit", priority="critical", agent="auditor"):
    print(graph.invoke({"messages": ["Is eval(request.body) safe?"]})["messages"][-1].text)
