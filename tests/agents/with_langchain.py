import sys

from langchain.agents import create_agent
from langchain.agents.middleware import LLMToolSelectorMiddleware, SummarizationMiddleware, dynamic_prompt
from langchain_anthropic import ChatAnthropic


def get_weather(city: str) -> str:
    """Look up the weather."""
    print("tool ran")
    return f"Sunny in {city}."


def get_trains(city: str) -> str:
    """Look up trains."""
    return f"Hourly to {city}."


def get_hotels(city: str) -> str:
    """Look up hotels."""
    return f"Three in {city}."


@dynamic_prompt
def counting(request):
    return f"You plan trips. The conversation has {len(request.messages)} messages."


model = ChatAnthropic(model="claude-fable-5-1", max_tokens=1024)
middleware = {
    "summarize": [SummarizationMiddleware(model, trigger=("messages", 8), keep=("messages", 4))],
    "dynamic-prompt": [counting],
    "tool-selector": [LLMToolSelectorMiddleware(model=model, max_tools=1)],
}.get(sys.argv[1], [])
tools = [get_weather, get_trains, get_hotels] if sys.argv[1] == "tool-selector" else [get_weather]
agent = create_agent(model, tools, system_prompt="You plan trips.", middleware=middleware)
messages = []
for question in ("Plan a day.", "And the day after?"):
    messages = agent.invoke({"messages": [*messages, {"role": "user", "content": question}]})["messages"]
