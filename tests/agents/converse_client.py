"""A chat over Converse with nothing but boto3."""

import json

import boto3
from botocore.config import Config

MODEL = "global.anthropic.claude-opus-5-5"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"toolSpec": {"name": "get_weather", "description": "Look it up.", "inputSchema": {"json": SCHEMA}}}


def runtime(server):
    """Without a server, it goes by the environment."""
    keys = {"aws_access_key_id": "AKIDTEST", "aws_secret_access_key": "secret", "region_name": "us-east-1"}
    given = keys | {"endpoint_url": server.url} if server else {}
    return boto3.client("bedrock-runtime", config=Config(retries={"total_max_attempts": 1}), **given)


def said(text):
    return {"role": "user", "content": [{"text": text}]}


class Talk:
    def __init__(self, server, streams=False, **request):
        self.client, self.streams, self.messages = runtime(server), streams, []
        defaults = {
            "modelId": MODEL,
            "system": [{"text": "You plan trips."}],
            "toolConfig": {"tools": [WEATHER]},
        }
        self.request = defaults | request

    def ask(self, **changes):
        request = {"messages": self.messages} | self.request | changes
        request = {name: value for name, value in request.items() if value is not None}
        if self.streams:
            return gathered(self.client.converse_stream(**request)["stream"])
        return self.client.converse(**request)

    def turn(self, text):
        self.messages.append(said(text))
        while True:
            reply = self.ask()
            self.messages.append(reply["output"]["message"])
            calls = [block["toolUse"] for block in self.messages[-1]["content"] if "toolUse" in block]
            if not calls:
                return reply
            results = [
                {"toolUseId": call["toolUseId"], "content": [{"json": {"sun": 1, "rain": 0}}]}
                for call in calls
            ]
            self.messages.append({"role": "user", "content": [{"toolResult": result} for result in results]})


def gathered(stream):
    reply, content, opened, parts = {}, [], None, {}
    for event in stream:
        [(name, payload)] = event.items()
        if name == "contentBlockStart":
            opened = payload["start"]["toolUse"]
        elif name == "contentBlockDelta":
            [(kind, delta)] = payload["delta"].items()
            for key, piece in delta.items() if kind != "text" else [("plain", delta)]:
                parts[key] = parts[key] + piece if key in parts else piece
        elif name == "contentBlockStop":
            content.append(block_of(opened, parts))
            opened, parts = None, {}
        elif name != "messageStart":
            reply |= payload
    return reply | {"output": {"message": {"role": "assistant", "content": content}}}


def block_of(call, parts):
    if call:
        return {"toolUse": call | {"input": json.loads(parts["input"] or "{}")}}
    if "signature" in parts:
        return {"reasoningContent": {"reasoningText": {"text": ""} | parts}}
    return {"reasoningContent": parts} if "redactedContent" in parts else {"text": parts["plain"]}
