"""An agent whose instructions change from turn to turn. With the argument `append`, it appends them."""

import sys

from pydantic_ai import Agent, RunContext

agent = Agent("anthropic:claude-fable-5-1", instructions="You plan trips.", deps_type=str)


@agent.instructions(name="whereabouts", **({"on_change": "append"} if sys.argv[1:] == ["append"] else {}))
def whereabouts(context: RunContext[str]) -> str:
    return f"The traveller is in {context.deps}."


@agent.tool_plain
def get_weather(city: str) -> str:
    """Look up the weather in a city."""
    return f"It is sunny in {city}."


history = []
for city in ("Bern", "Basel", "Chur", "Sion"):
    history = agent.run_sync("Where is it sunny?", deps=city, message_history=history).all_messages()
