"""Two turns on each cloud client, set up by the environment alone. Any other connection is stopped unmade."""

import os
import sys
from urllib.parse import urlsplit

import anthropic

EMULATOR = urlsplit(os.environ["ANTHROPIC_BASE_URL"])


def only_the_emulator(event, arguments):
    address = (
        arguments[1] if event == "socket.connect" else arguments if event == "socket.getaddrinfo" else None
    )
    if address and (address[0], address[1]) != (EMULATOR.hostname, EMULATOR.port):
        print("tried to reach", address, flush=True)
        os._exit(9)


sys.addaudithook(only_the_emulator)
assert "REAL-SECRET" not in os.environ.values()
for name in ("Bedrock", "BedrockMantle", "Vertex", "Foundry", "AWS", "GoogleCloud"):
    client = getattr(anthropic, f"Anthropic{name}")()
    model = f"{'anthropic.' if 'Bedrock' in name else ''}claude-fable-5-1"
    messages = []
    for question in ("One.", "Two."):
        messages.append({"role": "user", "content": question})
        messages.append(client.messages.create(model=model, max_tokens=99, messages=messages).to_param())
