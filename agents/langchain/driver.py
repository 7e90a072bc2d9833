"""An agent whose old tool results are cleared, over six user turns. The argument says who clears them."""

import sys

from langchain.agents import create_agent
from langchain.agents.middleware import ClearToolUsesEdit, ContextEditingMiddleware
from langchain_anthropic import ChatAnthropic
from langgraph.checkpoint.memory import InMemorySaver


def get_weather(city: str) -> str:
    """Look up the weather in a city."""
    return f"It is sunny in {city}. " + "The wind is light, and no rain is expected. " * 20


if sys.argv[1] == "middleware":
    settings, middleware = {}, [ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=1000)])]
else:
    clearing = {"type": "clear_tool_uses_20250919", "trigger": {"type": "input_tokens", "value": 1000}}
    settings = {"context_management": {"edits": [clearing]}, "betas": ["context-management-2025-06-27"]}
    middleware = []
agent = create_agent(
    ChatAnthropic(model="claude-fable-5-1", **settings),
    system_prompt="You plan trips.",
    tools=[get_weather],
    middleware=middleware,
    checkpointer=InMemorySaver(),
)
for day in range(1, 7):
    question = {"role": "user", "content": f"Where is it sunny on day {day}?"}
    agent.invoke({"messages": [question]}, {"configurable": {"thread_id": "trip"}})
