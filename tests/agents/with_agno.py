import time

from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from agno.models.anthropic import Claude


def get_weather(city: str) -> str:
    """Look up the weather."""
    return f"Sunny in {city}."


agent = Agent(
    model=Claude(id="claude-fable-5-1"),
    instructions="You plan trips.",
    tools=[get_weather],
    db=InMemoryDb(),
    add_history_to_context=True,
    add_datetime_to_context=True,
    telemetry=False,
)
for question in ("Plan a day.", "And the day after?", "And then?"):
    time.sleep(1)  # so that the clock in its prompt has moved on
    agent.run(question)
print("agent finished")
