import sys

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_anthropic import ChatAnthropic


def weather(city: str) -> str:
    """Look up the weather."""
    print("tool ran")
    return f"Sunny in {city}."


model = ChatAnthropic(model="claude-fable-5-1", max_tokens=1024)
summarizing = [SummarizationMiddleware(model, trigger=("messages", 8), keep=("messages", 4))]
agent = create_agent(
    model,
    [weather],
    system_prompt="You plan trips.",
    middleware=summarizing if sys.argv[1] == "summarize" else [],
)
messages = []
for question in ("Plan a day.", "And the day after?"):
    messages = agent.invoke({"messages": [*messages, {"role": "user", "content": question}]})["messages"]
