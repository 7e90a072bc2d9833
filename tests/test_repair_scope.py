"""Nothing that the repair knows crosses from one account or end user to another."""

import pytest
from helpers import Chat, sdk, serving, strip_thinking
from repairing import Upstream

from prefixkeep import Repair


def customer(name, number):
    return f"You are a bank's assistant.\nCustomer{name}\nAccount: {number}"


def by_metadata(name):
    return {"metadata": {"user_id": name}}


def by_header(name):
    return {"extra_headers": {"X-End-User": name}, "metadata": {"user_id": "the whole app"}}


@pytest.mark.parametrize("keeps_thinking", [True, False])
@pytest.mark.parametrize(
    ("named", "options"), [(by_metadata, {}), (by_header, {"user_header": "x-end-user"})]
)
def test_a_second_user_of_a_shared_transcript_gets_nothing_of_the_first(
    emulator, named, options, keeps_thinking
):
    upstream, client = Upstream(emulator), sdk(emulator, middleware=[Repair(store=None, **options)])
    first = Chat(None, client, system=customer("", 4711), **named("first"))
    first.turn("Hello.")
    second = Chat(None, client, system=customer(": Kim", 9002), messages=first.messages[:], **named("second"))
    if not keeps_thinking:
        second.messages[:] = [dict(message) for message in second.messages]
        strip_thinking(*second.messages)
    second.turn("More.")
    assert not upstream.holds("4711")
    first.turn("More.", system=customer("", 4712))
    assert upstream.holds("4711") and not upstream.holds("Kim")


def test_with_an_account_a_rotated_key_keeps_the_thinking(emulate, tmp_path):
    keys = ["key-1", "key-2", "key-3"]
    emulator = emulate(linked_keys=[keys])
    options = ["--repair", "--store", f"sqlite:///{tmp_path}/r.db", "--account", "ours"]
    repair = Repair(store=None, account="ours")
    with serving("proxy", "--upstream", emulator.url, *options) as proxy:
        for server, middleware in ((proxy, []), (emulator, [repair])):
            upstream, chat = Upstream(emulator), Chat(emulator)
            for number, key in enumerate(keys):
                chat.client = sdk(server, api_key=key, middleware=middleware)
                chat.turn("Go.", system=customer("", number + 1))
            upstream.assert_all_thinking_kept()
    assert repair.report().exit_code == 0
