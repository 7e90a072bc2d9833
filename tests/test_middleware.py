"""`Guard` and `Repair` account for every request that leaves, however it is written and however it ends."""

import asyncio
import json
import threading
from contextlib import suppress

import anthropic
import anyio
import pytest
from helpers import MODEL, Chat, rules, sdk, user
from servers import serve

from prefixkeep import Guard, PrefixEditError, Repair


class Markup(str):
    pass


class Count(int):
    pass


@pytest.fixture(params=["Guard", "Repair"])
def middleware(request):
    return Guard() if request.param == "Guard" else Repair(store=None)


@pytest.fixture
def edited(emulator, middleware):
    """Returns a second request whose first message has changed."""
    chat = Chat(None, sdk(emulator, middleware=[middleware]), system="Help.", tools=[])
    chat.turn("Go.")
    messages = [user("Other."), *chat.messages[1:], user("And?")]
    return {"model": MODEL, "max_tokens": 9, "system": "Help.", "messages": messages}


def assert_reported(middleware):
    report = middleware.report()
    assert (report.verdict, report.totals.requests, rules(report)) == ("fail", 2, ["first-message-changed"])


def client_of(server, middleware):
    options = {"base_url": server.url, "api_key": "test-key", "max_retries": 0, "middleware": [middleware]}
    return anthropic.AsyncAnthropic(**options)


def hang_up(request, _):
    request.close_connection = True


def break_off_an_error(request, _):
    request.send_response(500)
    request.send_header("content-length", "100")
    request.end_headers()
    request.close_connection = True


@pytest.mark.parametrize("awaited", [False, True])
@pytest.mark.parametrize("ending", [hang_up, break_off_an_error])
def test_a_request_without_an_answer_is_reported(cleanup, middleware, edited, ending, awaited):
    server = serve(cleanup, ending)

    async def send():
        async with client_of(server, middleware) as client:
            await client.messages.create(**edited, stream=True)

    with pytest.raises(anthropic.APIError):
        if awaited:
            asyncio.run(send())
        else:
            sdk(server, middleware=[middleware]).messages.create(**edited, stream=True)
    assert_reported(middleware)


@pytest.mark.parametrize("by", ["asyncio", "anyio"])
@pytest.mark.parametrize("streaming", [False, True])
def test_a_request_that_is_cancelled_is_reported(cleanup, middleware, edited, streaming, by):
    waiting, over = threading.Event(), threading.Event()

    def stall(request, _):
        if streaming:
            request.send_response(200)
            request.send_header("content-type", "text/event-stream")
            request.end_headers()
        else:
            waiting.set()
        over.wait(30)

    server, scopes = serve(cleanup, stall), []
    cleanup.callback(over.set)

    async def send(client):
        with anyio.CancelScope() as scope:
            scopes.append(scope)
            async with await client.messages.create(**edited, stream=True) as stream:
                waiting.set()
                await anext(stream)

    async def cancel():
        async with client_of(server, middleware) as client:
            task = asyncio.create_task(send(client))
            assert await asyncio.to_thread(waiting.wait, 30)
            (task if by == "asyncio" else scopes[0]).cancel()
            with suppress(asyncio.CancelledError):
                await task
            assert_reported(middleware)

    asyncio.run(cancel())


def test_a_refusal_is_not_taken_for_the_answer_to_the_retry(cleanup, emulator):
    chat = Chat(None, sdk(emulator, middleware=[repair := Repair(store=None)]), tools=[])
    chat.turn("Go.")
    refusal = {"type": "error", "error": {"type": "invalid_request_error", "message": "Not this."}}
    answers = iter([lambda request, _: request.answer(400, json.dumps(refusal).encode()), hang_up])
    chat.client = sdk(serve(cleanup, lambda *given: next(answers)(*given)), middleware=[repair])
    with pytest.raises(anthropic.APIConnectionError):
        chat.turn("More.", system="You are a travel assistant.\nBe brief.")
    report = repair.report()
    assert ([row.status for row in report.requests], report.repairs.retries) == ([200, None], 1)


def test_subclasses_of_text_and_numbers_are_read(emulator, middleware, edited):
    edited |= {"system": Markup("Help."), "max_tokens": Count(9)}
    with suppress(anthropic.BadRequestError):
        sdk(emulator, middleware=[middleware]).messages.create(**edited)
    assert_reported(middleware)


def test_a_batch_is_judged_when_it_is_sent_and_counted_once(emulator, middleware, edited):
    batches = sdk(emulator, middleware=[middleware]).messages.batches
    batch = batches.create(requests=[{"custom_id": "one", "params": edited}])
    assert_reported(middleware)
    assert len(list(batches.results(batch.id))) == 1
    assert_reported(middleware)


@pytest.mark.parametrize("middleware", [Guard(raise_on_edit=True)])
def test_a_batch_with_an_edit_is_held_back(emulator, middleware, edited):
    batches = sdk(emulator, middleware=[middleware]).messages.batches
    with pytest.raises(PrefixEditError, match="first-message-changed"):
        batches.create(requests=[{"custom_id": "one", "params": edited}])
    assert emulator.report().totals.requests == 1


@pytest.mark.parametrize("middleware", [Guard()])
def test_an_edit_in_every_item_of_a_batch_is_logged_once(emulator, middleware, edited, caplog):
    items = [{"custom_id": f"item-{number}", "params": edited} for number in range(5)]
    sdk(emulator, middleware=[middleware]).messages.batches.create(requests=items)
    assert caplog.text.count("error[first-message-changed]") == 1


@pytest.mark.parametrize(("max_tokens", "verdict"), [(9, "pass"), (-1, "inconclusive")])
def test_the_results_of_a_batch_count(emulator, middleware, max_tokens, verdict):
    batches, messages = sdk(emulator, middleware=[middleware]).messages.batches, [user("Go.")]
    for limit in (9, 9, max_tokens):
        params = {"model": MODEL, "max_tokens": limit, "messages": messages}
        [item] = batches.results(batches.create(requests=[{"custom_id": "one", "params": params}]).id)
        if limit > 0:
            messages = [*messages, item.result.message.to_param(), user("And?")]
    assert middleware.report().verdict == verdict
