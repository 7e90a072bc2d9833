"""An agent with two tools, in the folder that `adk run` expects."""

from google.adk.agents import Agent
from google.adk.models.anthropic_llm import AnthropicLlm


def weather(city: str) -> str:
    """Look up the weather in a city."""
    return f"It is sunny in {city}."


def book_train(city: str) -> str:
    """Book a train to a city."""
    return f"Your seat to {city} is booked."


root_agent = Agent(
    name="trips",
    model=AnthropicLlm(model="claude-fable-5-1"),
    instruction="You plan trips.",
    tools=[weather, book_train],
)
