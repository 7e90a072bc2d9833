"""One two-turn chat with a tool, through each client of Bedrock Converse: CLIENT stream|whole append|edit."""

import sys

MODEL = "global.anthropic.claude-opus-5-5"
client, streams, edits = sys.argv[1], sys.argv[2] == "stream", sys.argv[3] == "edit"
TURNS = [("You plan trips.", "Plan a day."), ("You plan walks." if edits else "You plan trips.", "And then?")]


def get_weather(city: str) -> str:
    """Look up the weather."""
    print("tool ran")
    return f"Sunny in {city}."


def with_boto3():
    from converse_client import Talk

    talk = Talk(None, streams=streams)
    for system, question in TURNS:
        talk.request["system"] = [{"text": system}]
        talk.turn(question)
        print("tool ran" if any("toolResult" in message["content"][0] for message in talk.messages) else "")


def with_langchain():
    from langchain.agents import create_agent
    from langchain_aws import ChatBedrockConverse

    model, messages = ChatBedrockConverse(model=MODEL, disable_streaming=not streams), []
    for system, question in TURNS:
        agent = create_agent(model, [get_weather], system_prompt=system)
        asked = {"messages": [*messages, {"role": "user", "content": question}]}
        for mode, state in agent.stream(asked, stream_mode=["messages", "values"]):
            if mode == "values":
                messages = state["messages"]


def with_strands():
    from strands import Agent, tool
    from strands.models import BedrockModel

    agent = Agent(
        BedrockModel(model_id=MODEL, streaming=streams), tools=[tool(get_weather)], callback_handler=None
    )
    for system, question in TURNS:
        agent.system_prompt = system
        agent(question)


{"boto3": with_boto3, "langchain_aws": with_langchain, "strands": with_strands}[client]()
