"""An Inspect evaluation whose agent compacts its history when the context fills."""

import sys

import inspect_ai
from inspect_ai.agent import react
from inspect_ai.dataset import Sample
from inspect_ai.model import CompactionEdit, CompactionSummary, CompactionTrim
from inspect_ai.tool import tool

STRATEGIES = {"edit": CompactionEdit, "summary": CompactionSummary, "trim": CompactionTrim}


@tool
def get_weather():
    async def execute(city: str):
        """Look up the weather.

        Args:
            city: The city's name.
        """
        return f"It is sunny in {city}."

    return execute


task = inspect_ai.Task(
    dataset=[Sample(input="Where is it sunny?")],
    solver=react(tools=[get_weather()], compaction=STRATEGIES[sys.argv[1]]()),
)
[log] = inspect_ai.eval(task, model="anthropic/claude-opus-5-5", display="none")
sys.exit(log.error.message if log.error else 0)
