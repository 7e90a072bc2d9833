import sys

from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.capabilities import PrepareTools


class Plan(BaseModel):
    city: str
    hours: int


async def on_offer(_, definitions):
    return [each for each in definitions if each.name == "get_weather" or today.endswith("31")]


MODE = sys.argv[1]
agent = Agent(
    "anthropic:claude-fable-5-1",
    instructions="You plan trips.",
    output_type=Plan if MODE == "typed" else str,
    capabilities=[PrepareTools(on_offer)] if MODE == "prepare-tools" else [],
)


@agent.tool_plain
def get_weather(city: str) -> str:
    """Look up the weather."""
    print("tool ran")
    return f"Sunny in {city}."


if MODE == "dynamic":
    agent.instructions(lambda: f"Today is {today}.")

if MODE == "prepare-tools":

    @agent.tool_plain
    def get_trains(city: str) -> str:
        """Look up trains."""
        return f"Hourly to {city}."


history = None
for day in (30, 31):
    today = f"2026-12-{day}"
    history = agent.run_sync("Plan a day.", message_history=history).all_messages()
print("agent finished")
