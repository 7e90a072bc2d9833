"""Two LlamaIndex agents that hand off to each other, or one with a memory. The argument says which."""

import asyncio
import sys

from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.memory import Memory
from llama_index.llms.anthropic import Anthropic

thinking = {"type": "adaptive"} | ({} if sys.argv[1] == "default-display" else {"display": "summarized"})
llm = Anthropic(model="claude-opus-5-5", max_tokens=8192, thinking_dict=thinking)


def get_weather(city: str) -> str:
    """Look up the weather in a city."""
    return f"It is sunny in {city}."


def find_trains(city: str) -> str:
    """List the trains to a city."""
    return f"A train leaves for {city} every hour."


async def handoff():
    forecaster = FunctionAgent(
        name="Forecaster",
        description="Knows the weather.",
        system_prompt="You answer questions about the weather.",
        tools=[get_weather],
        llm=llm,
    )
    planner = FunctionAgent(
        name="Planner",
        description="Plans journeys.",
        system_prompt="You plan journeys by train.",
        tools=[find_trains],
        llm=llm,
    )
    workflow = AgentWorkflow(agents=[forecaster, planner], root_agent="Forecaster")
    await workflow.run(user_msg="Plan a day trip to somewhere sunny.")


async def memory():
    agent = FunctionAgent(system_prompt="You plan trips.", tools=[get_weather, find_trains], llm=llm)
    limit = {"token_limit": 10_000_000} if sys.argv[1] == "large-memory" else {}
    remembered = Memory.from_defaults(session_id="trip", **limit)
    for question in ("Is Bern sunny?", "And Basel?", "How do I get there?", "And back?"):
        await agent.run(question, memory=remembered)


asyncio.run(handoff() if sys.argv[1] == "handoff" else memory())
