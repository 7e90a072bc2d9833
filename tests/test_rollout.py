"""`--repair-share` and `forget`, on stores of their own."""

import os
import random
import signal
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from uuid import uuid4

import psycopg
import pytest
from helpers import HTTP, MODEL, ROOT, Chat, cli, eventually, sdk, strip_thinking, user
from prerequisites import need
from proxies import metric, own
from repairing import Upstream, signatures

from prefixkeep import Repair, Step
from prefixkeep.config import Settings
from prefixkeep.proxy.observer import Observer
from prefixkeep.proxy.server import Proxy
from prefixkeep.repair.repairer import Repairer, RepairOptions
from prefixkeep.wire.framing import read_response


def dated(day, name=""):
    return f"You are a travel assistant. {name}\nToday is day {day}."


@pytest.fixture
def postgres():
    need(url := os.environ.get("PREFIXKEEP_TEST_POSTGRES"), "PREFIXKEEP_TEST_POSTGRES")
    schema = f"test_{uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
        yield f"{url}{'&' if '?' in url else '?'}options=-csearch_path%3D{schema}"
        connection.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path}/repair.db"


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def replica(cleanup, emulator):
    def start(store, **options):
        repairer = Repairer(RepairOptions(store, **options))
        return cleanup.enter_context(closing(Proxy(emulator.url, Observer(Settings()), repairer=repairer)))

    return start


def everything_in(store):
    if store.startswith("sqlite"):  # in another process, since closing a file gives up this one's locks
        command = ["sh", "-c", 'cat "$0"*', store.removeprefix("sqlite:///")]
        return subprocess.run(command, capture_output=True, check=True).stdout
    with psycopg.connect(store) as connection:
        tables = [f"prefixkeep_repair_{name}" for name in ("replies", "keys", "forgotten")]
        cells = [cell for name in tables for row in connection.execute(f"TABLE {name}") for cell in row]
    return b"".join(cell if isinstance(cell, bytes) else str(cell).encode() for cell in cells)


class Conversation:
    """Changes its prompt on every turn, and notes whether the model has always got all its thinking."""

    def __init__(self, opening=()):
        self.name, self.messages, self.is_whole = uuid4().hex, list(opening), True

    def turn(self, url, stream=False):
        self.messages.append(user(f"Go, {self.name}."))
        body = {"model": MODEL, "max_tokens": 99, "stream": stream, "messages": self.messages}
        body["system"] = dated(len(self.messages), self.name)
        response = HTTP.request("POST", f"{url}/v1/messages", json=body, headers={"x-api-key": "k"})
        assert response.status == 200, response.data
        self.messages.append({"role": "assistant", "content": read_response(response.data)["content"]})
        self.is_whole &= "x-prefixkeep-repair" not in response.headers


def test_two_replicas_go_from_0_to_100_and_back_under_load(emulate, proxy, postgres):
    emulator, done = emulate(record=None), threading.Event()
    replicas, ready, phase, begun = [], [], ["before"], {"before": [], "all": [], "after": [], None: []}

    def start(share):
        options = ["--repair", "--store", postgres, "--repair-share", share, "--drain-delay", 1]
        replicas.append(proxy(emulator, *options))

    def balance():  # like a load balancer, it knows only what `ready` says
        while not done.wait(0.05):
            for each in list(replicas):
                if own(each, "ready").status != 200:
                    replicas.remove(each)
            ready[:] = replicas

    def talk(seed):
        rng, lasting = random.Random(seed), {}
        while not done.wait(0.1):
            now, new = phase[0], Conversation()
            new.turn(rng.choice(ready).url)
            begun[now := now if now == phase[0] else None].append(new)
            lasting.setdefault(now, new)  # one of each phase goes on to the end
            for each in (new, *lasting.values()):
                each.turn(rng.choice(ready).url, stream=rng.random() < 0.5)

    def hold(name):
        phase[0] = name
        eventually(lambda: len(begun[name]) >= 12 or any(each.done() for each in running), 60)
        phase[0] = None

    def roll(share):
        for old in list(replicas):
            start(share)
            old.send_signal(signal.SIGTERM)
            assert old.wait(30) == 0

    start(0), start(0)
    ready[:] = replicas
    with ThreadPoolExecutor(5) as pool:
        running = [pool.submit(balance), *(pool.submit(talk, seed) for seed in range(4))]
        try:
            hold("before")
            assert everything_in(postgres) == b""
            roll(100), hold("all"), roll(0), hold("after")
        finally:
            done.set()
    for each in running:
        each.result()  # no request has failed, and none was tried twice
    stored = everything_in(postgres)
    assert all(each.is_whole and each.name.encode() in stored for each in begun["all"])
    assert max(len(each.messages) for each in begun["all"]) > 12
    assert not any(each.is_whole or each.name.encode() in stored for each in begun["after"])


@pytest.mark.parametrize("kind", ["plain", "examples", "filters"])
def test_the_share_is_one_of_conversations_however_long_they_are(replica, sqlite, kind):
    random.seed(1)
    url, examples = replica(sqlite, share=25).url, [user("2+2?"), {"role": "assistant", "content": "4"}]
    conversations = [Conversation(examples * (kind == "examples")) for _ in range(40)]
    for each in conversations * 4:
        each.turn(url)
        strip_thinking(*each.messages * (kind == "filters"))
    stored = everything_in(sqlite)
    taken = [each for each in conversations if each.name.encode() in stored]
    assert 4 <= len(taken) <= 17  # 10 are expected; a draw on every turn would take 27
    assert kind == "filters" or taken == [each for each in conversations if each.is_whole]


def test_a_conversation_outside_the_share_is_retried_and_not_counted_as_repaired(replica, sqlite, caplog):
    server, conversation = replica(sqlite, share=0), Conversation()
    for _ in range(4):
        conversation.turn(server.url)
    eventually(lambda: metric(server, "repair_retries") == 3)
    assert [metric(server, name) for name in ("repaired_requests", "repair_blocks", "lost_blocks")] == [
        0,
        0,
        3,
    ]
    assert len(caplog.records) == 1


def test_a_stripped_block_that_later_fails_too_is_lost_once(replica, sqlite):
    chat = Chat(server := replica(sqlite, share=0))
    for day in (1, 2, 3):
        chat.turn("Go.", system=dated(day))
    eventually(lambda: metric(server, "repair_retries") == 6)
    assert metric(server, "lost_blocks") == 8  # each reply but the last has one block, which is replayed


def test_at_a_share_of_0_what_is_stored_still_expires(replica, sqlite):
    Conversation().turn(replica(sqlite, expiry=1).url)
    assert b"travel" in everything_in(sqlite)
    eventually(lambda: b"travel" not in everything_in(sqlite))


def test_forget_erases_one_user_in_every_account_and_nobody_else(emulator, replica, store):
    server, (ada, bob) = replica(store, user_header="X-User"), ("åda@example.com", "bob@example.com")
    by_header = Chat(None, sdk(server, api_key="other"), metadata={"user_id": bob}, tools=[])
    by_header.client._client.event_hooks["request"] = [
        lambda request: request.headers.update([(b"x-user", ada.encode())])
    ]
    chats = {"ada-1": Chat(server, metadata={"user_id": ada}, tools=[]), "ada-2": by_header}
    chats |= {"bob": Chat(server, metadata={"user_id": bob}, tools=[]), "nobody": Chat(server, tools=[])}
    for name, chat in chats.items():
        for day in (1, 2):
            emulator.script.add(Step(text=f"said-to-{name}"))
            chat.turn("Go.", system=dated(day, f"card-of-{name}"))
    before = everything_in(store)
    assert b"card-of-ada-1" in before and b"said-to-ada-2" in before and b"example.com" not in before

    result = cli("forget", "--store", store, "--user", ada)
    assert (result.exit_code, result.output) == (0, "Erased 4 stored replies of this user.\n")
    assert b"-ada-" not in everything_in(store)
    again = cli("forget", "--user", ada, env={"PREFIXKEEP_STORE": store})
    assert (again.exit_code, "holds nothing under this id" in again.output) == (0, True)

    upstream = Upstream(emulator)
    chats["ada-1"].messages.append(user("More."))
    eventually(lambda: chats["ada-1"].ask(system=dated(3, "card-of-ada-1")) and not upstream.holds("day 1"))
    for name in ("bob", "nobody"):
        chats[name].turn("More.", system=dated(3, f"card-of-{name}"))
        assert len(signatures(upstream.last["messages"])) == 2


def test_a_conversation_that_leaves_the_memory_during_a_request_keeps_its_thinking(
    emulate, sqlite, monkeypatch
):
    def answer(request):
        if len(request["messages"]) > 2 and not others:
            others.append(Chat(None, client, tools=[]))
            return Step(delay=0.05)
        return None

    monkeypatch.setattr("prefixkeep.repair.memory._CACHE_BYTES", 0)  # it then holds one conversation
    others, emulator = [], emulate(script=answer)
    with closing(Repair(store=sqlite)) as repair:
        chat = Chat(None, client := sdk(emulator, middleware=[repair]), tools=[])
        chat.turn("Go.", system=dated(1))
        chat.messages.append(user("More."))
        with client.beta.messages.stream(**chat.request | {"system": dated(2)}) as stream:
            others[0].turn("Hello.")
            chat.messages.append({"role": "assistant", "content": stream.get_final_message().content})
        upstream = Upstream(emulator)
        chat.turn("And?", system=dated(3))
    assert len(signatures(upstream.last["messages"])) == 2


def test_forget_says_when_a_reader_keeps_it_from_wiping_the_file(replica, sqlite, tmp_path):
    Chat(replica(sqlite), metadata={"user_id": "ada"}, tools=[]).turn("Go.", system="card-of-ada")
    with closing(sqlite3.connect(tmp_path / "repair.db", isolation_level=None)) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM prefixkeep_repair_replies").fetchall()
        result = cli("forget", "--store", sqlite, "--user", "ada")
    assert (result.exit_code, "run this again" in result.stderr) == (2, True)
    assert cli("forget", "--store", sqlite, "--user", "ada").exit_code == 0
    assert b"card-of-ada" not in everything_in(sqlite)


def test_forget_names_the_rows_that_it_cannot_tell_the_user_of(sqlite, tmp_path):
    with closing(sqlite3.connect(tmp_path / "repair.db")) as database:
        database.executescript((ROOT / "tests/formats/repair-1.sql").read_text())
    result = cli("forget", "--store", sqlite, "--user", "ada")
    assert (result.exit_code, "6 rows from release 0.2.0" in result.stderr) == (0, True)


def test_forget_refuses_what_is_no_store_and_an_empty_id(store, tmp_path, free_port):
    away = f"postgresql://app:hunter2@127.0.0.1:{free_port()}/db"
    cases = [(store, "ada", "no such store"), (store, "", "is empty"), (away, "ada", "failed")]
    for url, name, message in [*cases, ("repair.db", "ada", "should be a URL")]:
        result = cli("forget", "--store", url, "--user", name)
        assert (result.exit_code, message in result.stderr, "hunter2" in result.output) == (2, True, False)
    assert not list(tmp_path.iterdir())
