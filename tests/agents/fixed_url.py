"""Two turns at a URL and with a key that ignore the environment. Arguments: the client, the URL, a flaw."""

import json
import sys
import urllib.request

CLIENT, URL, *FLAWS = sys.argv[1:]
KEY = "sk-ant-written-into-the-program"
HEADERS = {"x-api-key": KEY, "anthropic-version": "2023-06-01", "content-type": "application/json"}


def with_sdk(body):
    with sdk.messages.stream(**body) as stream:
        return stream.get_final_message().content


def with_requests(body):
    return session.post(f"{URL}/v1/messages", json=body, headers=HEADERS).json()["content"]


def with_urllib(body):
    request = urllib.request.Request(f"{URL}/v1/messages", json.dumps(body).encode(), HEADERS)
    return json.load(urllib.request.urlopen(request))["content"]


if CLIENT == "sdk":
    import anthropic

    sdk = anthropic.Anthropic(base_url=URL, api_key=KEY, max_retries=0)
elif CLIENT == "requests":
    import requests

    session = requests.Session()
ask = {"sdk": with_sdk, "requests": with_requests, "urllib": with_urllib}[CLIENT]
messages = []
for turn in (1, 2):
    messages.append({"role": "user", "content": f"Question {turn}."})
    system = f"This is turn {turn}." if FLAWS else "Be brief."
    content = ask({"model": "claude-fable-5-1", "max_tokens": 1024, "system": system, "messages": messages})
    messages.append({"role": "assistant", "content": content})
