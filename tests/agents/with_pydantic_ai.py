import sys

from pydantic import BaseModel
from pydantic_ai import Agent


class Plan(BaseModel):
    city: str
    hours: int


MODE = sys.argv[1]
agent = Agent(
    "anthropic:claude-fable-5-1", instructions="You plan trips.", output_type=Plan if MODE == "typed" else str
)


@agent.tool_plain
def weather(city: str) -> str:
    """Look up the weather."""
    print("tool ran")
    return f"Sunny in {city}."


if MODE == "dynamic":
    agent.instructions(lambda: f"Today is {today}.")

history = None
for day in (30, 31):
    today = f"2026-12-{day}"
    history = agent.run_sync("Plan a day.", message_history=history).all_messages()
print("agent finished")
