"""One way to drive a conversation, whether it is synchronous or not and streams or not."""

import asyncio

import anthropic
from helpers import MODEL

from prefixkeep import AsyncConversation, Conversation

MODES = ["send", "stream", "async send", "async stream"]


def results(reply):
    blocks = reply.content[max((i for i, b in enumerate(reply.content) if b.type == "fallback"), default=0) :]
    return [
        {"type": "tool_result", "tool_use_id": b.id, "content": "Sunny."}
        for b in blocks
        if b.type == "tool_use"
    ]


class Talker:
    def __init__(self, emulator, mode, cleanup):
        self.emulator, self.streams, self.awaits = emulator, "stream" in mode, "async" in mode
        self.kind = AsyncConversation if self.awaits else Conversation
        self.run = cleanup.enter_context(asyncio.Runner()).run
        self._cleanup = cleanup

    def client(self, platform=""):
        url = self.emulator.url
        options = {
            "": {"base_url": url, "api_key": "test-key"},
            "Bedrock": {"base_url": url, "api_key": "k", "aws_region": "us-east-1"},
            "Vertex": {"base_url": f"{url}/v1", "region": "global", "project_id": "p", "access_token": "t"},
            "Foundry": {"base_url": f"{url}/anthropic", "api_key": "k"},
        }[platform]
        name = f"{'Async' if self.awaits else ''}Anthropic{platform}"
        client = getattr(anthropic, name)(max_retries=0, **options)
        self._cleanup.callback(lambda: self.run(client.close()) if self.awaits else client.close())
        return client

    def start(self, platform="", model=MODEL, **options):
        model = f"us.anthropic.{model}" if platform == "Bedrock" else model
        return self.kind(self.client(platform), model=model, **{"max_tokens": 2000} | options)

    def send(self, chat, content=None, **params):
        if self.awaits:
            return self.run((_streamed if self.streams else AsyncConversation.send)(chat, content, **params))
        if not self.streams:
            return chat.send(content, **params)
        with chat.stream(content, **params) as stream:
            return stream.get_final_message()

    def talk(self, chat, content="Go.", **params):
        """Returns the names of the tools that were called."""
        names, reply = set(), self.send(chat, content, **params)
        while answers := results(reply):
            names |= {block.name for block in reply.content if block.type == "tool_use"}
            reply = self.send(chat, answers, **params)
        return names

    def compact(self, chat, *arguments, **options):
        outcome = chat.compact(*arguments, **options)
        return self.run(outcome) if self.awaits else outcome


async def _streamed(chat, content, **params):
    async with chat.stream(content, **params) as stream:
        return await stream.get_final_message()
