"""An agent with a tool, over ten user turns. An argument sets the size of its window."""

import sys

from strands import Agent, tool
from strands.agent.conversation_manager import SlidingWindowConversationManager
from strands.models.anthropic import AnthropicModel


@tool
def get_weather(city: str) -> str:
    """Look up the weather in a city."""
    return f"It is sunny in {city}."


agent = Agent(
    model=AnthropicModel(model_id="claude-fable-5-1", max_tokens=8192),
    system_prompt="You plan trips.",
    tools=[get_weather],
    conversation_manager=SlidingWindowConversationManager(int(sys.argv[1])) if sys.argv[1:] else None,
    callback_handler=None,
)
for day in range(1, 11):
    agent(f"Where is it sunny on day {day}?")
