"""A deep agent with a tool of its own and a sub-agent, over three user turns."""

from deepagents import create_deep_agent
from langgraph.checkpoint.memory import InMemorySaver


def get_weather(city: str) -> str:
    """Look up the weather in a city."""
    return f"It is sunny in {city}."


def find_trains(city: str) -> str:
    """List the trains to a city."""
    return f"A train leaves for {city} every hour."


planner = {
    "name": "planner",
    "description": "Plans journeys.",
    "system_prompt": "You plan journeys by train.",
    "tools": [find_trains],
}
agent = create_deep_agent(
    model="anthropic:claude-opus-5-5",
    system_prompt="You plan trips.",
    tools=[get_weather],
    subagents=[planner],
    checkpointer=InMemorySaver(),
)
for question in ("Is Bern sunny?", "And Basel?", "How do I get there?"):
    agent.invoke(
        {"messages": [{"role": "user", "content": question}]}, {"configurable": {"thread_id": "trip"}}
    )
