"""An agent with a tool and a saved history, over eight user turns. The argument says how it is set up."""

import sys
from datetime import datetime

from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from agno.models.anthropic import Claude

SETTINGS = {
    "window": {},
    "time": {"num_history_runs": 1000, "add_datetime_to_context": True},
    "whole": {"num_history_runs": 1000},
}


def get_weather(city: str) -> str:
    """Look up the weather in a city."""
    return f"It is sunny in {city}."


agent = Agent(
    model=Claude(id="claude-fable-5-1"),
    instructions="You plan trips.",
    tools=[get_weather],
    db=InMemoryDb(),
    add_history_to_context=True,
    telemetry=False,
    **SETTINGS[sys.argv[1]],
)
for day in range(1, 9):
    time = f" It is now {datetime.now()}." if sys.argv[1] == "whole" else ""
    agent.run(f"Where is it sunny on day {day}?{time}", session_id="trip")
