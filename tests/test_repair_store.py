"""The repair's store, on SQLite and on the PostgreSQL server that PREFIXKEEP_TEST_POSTGRES names."""

import json
import os
import random
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from uuid import uuid4

import anthropic
import pytest
import sqlalchemy
from helpers import HTTP, ROOT, Chat, cli, eventually, sdk, serving, user
from repairing import Upstream, instructions, signatures

from prefixkeep import Repair, Step


def dated(day):
    return f"You are a travel assistant.\nToday is day {day}."


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/repair.db"
    return os.environ.get("PREFIXKEEP_TEST_POSTGRES") or pytest.skip("PREFIXKEEP_TEST_POSTGRES is not set")


@pytest.fixture
def emulator(emulate):
    return emulate(seed=None)  # a server's database outlives the test, and ids must not repeat in it


@pytest.fixture
def replica(cleanup, emulator):
    def start(store, key="test-key", **options):
        repair = cleanup.enter_context(closing(Repair(store=store, **options)))
        client = sdk(emulator, api_key=key, middleware=[repair])
        client.repair = repair
        return client

    return start


def stored_bytes(store):
    if store.startswith("sqlite"):
        path = store.removeprefix("sqlite:///")
        files = [name for name in (path, f"{path}-wal") if os.path.exists(name)]
        return b"".join(map(read_bytes, files))
    engine = sqlalchemy.create_engine(sqlalchemy.make_url(store).set(drivername="postgresql+psycopg"))
    with engine.connect() as connection:
        rows = connection.exec_driver_sql("SELECT record, content FROM prefixkeep_repair_replies").all()
    engine.dispose()
    return b"".join(part or b"" for row in rows for part in row)


def read_bytes(path):
    """In another process, since closing a file gives up this one's SQLite locks on it."""
    return subprocess.run(["cat", path], capture_output=True, check=True).stdout


def test_replicas_take_turns_and_one_restarts(emulator, store, replica):
    upstream, clients = Upstream(emulator), [replica(store), replica(store)]
    chat = Chat(None, clients[0])
    for day in range(1, 7):
        chat.client = clients[day % 2] if day != 5 else replica(store)
        chat.turn("Go.", system=dated(day))
    upstream.assert_all_thinking_kept()
    assert len(instructions(upstream.last)) == 5
    assert [client.repair.report().exit_code for client in clients] == [0, 0]


def test_a_proxy_that_is_killed_at_any_moment_leaves_a_conversation_that_goes_on(emulator, store):
    upstream, rng, chat = Upstream(emulator), random.Random(1), Chat(emulator, tools=[])
    for _ in range(3):
        with serving("proxy", "--upstream", emulator.url, "--repair", "--store", store) as proxy:
            chat.client, before = sdk(proxy), len(chat.messages)
            killer = threading.Timer(rng.uniform(0, 0.1), proxy.kill)
            with suppress(anthropic.APIConnectionError):
                while True:
                    reply = chat.ask(messages=[*chat.messages, user("Go.")], system=dated(len(chat.messages)))
                    chat.messages.extend(
                        [user("Go."), {"role": "assistant", "content": reply.to_dict()["content"]}]
                    )
                    if len(chat.messages) == before + 4:
                        killer.start()
    assert {call["status"] for call in upstream.calls} == {200}
    sent = signatures(upstream.last["messages"])
    assert len(sent) >= 5 and sent == signatures(chat.messages)[: len(sent)]


def test_what_the_client_removed_is_deleted_and_no_credential_is_stored(emulator, store, replica):
    secret, said, key = (f"{name}-{uuid4().hex}" for name in ("card", "said", "sk"))
    chat = Chat(None, replica(store, key))
    emulator.script.add(Step(text=said))
    chat.turn("Go.", system=f"Card: {secret}\n{dated(1)}")
    chat.turn("More.", system=f"Card: {secret}\n{dated(2)}")
    kept = stored_bytes(store)
    assert secret.encode() in kept and said.encode() in kept and key.encode() not in kept
    del chat.messages[:2]
    chat.turn("And?", system=f"Card: [redacted]\n{dated(3)}")
    kept = stored_bytes(store)
    assert secret.encode() not in kept and said.encode() not in kept


def test_a_secret_that_is_redacted_in_the_newest_reply_is_deleted(emulator, store, replica):
    secret, chat = uuid4().hex, Chat(None, replica(store), tools=[])
    emulator.script.add(Step(text=secret))
    chat.turn("Go.", system=dated(1))
    chat.messages[1]["content"][-1]["text"] = "[redacted]"
    chat.turn("More.", system=dated(2))
    assert secret.encode() not in stored_bytes(store)


def test_a_replica_does_not_send_what_the_client_removed_through_another(emulator, store, replica):
    upstream, first, second = Upstream(emulator), replica(store), replica(store)
    chat = Chat(None, first)
    chat.turn("Go.", system=f"You may pay.\n{dated(1)}")
    chat.client = second
    chat.turn("More.", system=dated(2))
    chat.client = first
    chat.turn("And?", system=dated(3))
    assert not upstream.holds("You may pay")
    assert signatures(upstream.last["messages"]) == signatures(chat.messages[6:-1])


def test_rows_expire(emulator, store, replica):
    mark = uuid4().hex
    chat = Chat(None, replica(store, store_expiry=2), tools=[])
    chat.turn("Go.", system=f"{mark}\n{dated(1)}")
    assert mark.encode() in stored_bytes(store)
    eventually(
        lambda: Chat(None, chat.client, tools=[]).turn("Hi.") and mark.encode() not in stored_bytes(store)
    )
    assert chat.turn("More.", system=dated(2)).stop_reason == "end_turn"


def test_the_file_is_for_its_owner_only_and_grows_with_the_conversation(emulator, replica, tmp_path):
    chat, sizes = Chat(None, replica(f"sqlite:///{tmp_path}/repair.db"), tools=[]), []
    for day in range(40):
        chat.turn("Go. " * 500, system=f"{'Be brief. ' * 500}\n{dated(day)}")
        with closing(sqlite3.connect(tmp_path / "repair.db")) as database:
            query = "SELECT sum(length(record) + length(content)) FROM prefixkeep_repair_replies"
            sizes.append(database.execute(query).fetchone()[0])
    assert sizes[39] - sizes[29] < 1.1 * (sizes[11] - sizes[1]) < 10 * 5000
    assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("repair.db*")} == {0o600}


@pytest.mark.parametrize("frozen", [False, True])
def test_a_server_that_is_down_fails_no_request(cleanup, emulator, free_port, tmp_path, frozen):
    port = (
        cleanup.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        if frozen
        else free_port()
    )
    options = ["--repair", "--store", f"postgresql://app:hunter2@127.0.0.1:{port}/db"]
    proxy = cleanup.enter_context(
        serving("proxy", "--upstream", emulator.url, *options, log=tmp_path / "log")
    )
    chat = Chat(proxy, tools=[])
    chat.turn("Go.", system=dated(1))
    assert chat.turn("More.", system=dated(2)).stop_reason == "end_turn"

    def faults():
        metrics = HTTP.request("GET", f"{proxy.url}/_prefixkeep/metrics").data.decode()
        return 'prefixkeep_repair_faults_total{kind="store"} 0.0' not in metrics

    eventually(faults)
    log = (tmp_path / "log").read_text()
    assert "the store" in log and "hunter2" not in log and "Traceback" not in log


def test_a_locked_file_fails_no_request_and_the_conversation_goes_on(emulator, replica, tmp_path):
    upstream, chat = Upstream(emulator), Chat(None, replica(f"sqlite:///{tmp_path}/r.db"), tools=[])
    chat.turn("Go.", system=dated(1))
    with closing(sqlite3.connect(tmp_path / "r.db", isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        chat.turn("More.", system=dated(2))
    assert chat.client.repair.report().repairs.faults == 1
    time.sleep(2.1)  # the store is left alone for this long
    chat.turn("And?", system=dated(3))
    upstream.assert_all_thinking_kept()
    chat.client = replica(f"sqlite:///{tmp_path}/r.db")
    assert chat.turn("Last.", system=dated(4)).stop_reason == "end_turn"


def test_a_forked_worker_still_reaches_the_store(emulator, tmp_path):
    program = f"""
import os, sys, anthropic
from prefixkeep import Repair
repair = Repair(store="sqlite:///{tmp_path}/r.db")
def ask():
    client = anthropic.Anthropic(base_url="{emulator.url}", api_key="k", middleware=[repair])
    messages = [dict(role="user", content="Hi.")]
    client.messages.create(model="claude-fable-5-1", max_tokens=99, messages=messages)
ask()
if os.fork() == 0:
    ask()
    os._exit(repair.report().repairs.faults)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=60, check=False).returncode == 0
    with closing(sqlite3.connect(tmp_path / "r.db")) as database:
        assert database.execute("SELECT count(*) FROM prefixkeep_repair_replies").fetchone() == (2,)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--repair", "--store", "repair.db"], "should be a URL such as sqlite:///"),
        (["--repair", "--store", "mysql://app:hunter2@localhost/db"], "a SQLite or a PostgreSQL URL"),
        (["--repair", "--store", "sqlite:///missing/repair.db"], "missing/repair.db"),
        (["--repair", "--store", "sqlite:///notes.txt"], "not a database"),
        (["--repair", "--store", "sqlite:///newer.db"], "needs a newer prefixkeep"),
        (["--repair", "--repair-keep", "(open"], "'(open' is not a regular expression"),
        (["--store", "sqlite:///repair.db"], "--store needs --repair"),
    ],
)
def test_options_that_can_never_work(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("My notes.\n" * 100)
    with closing(sqlite3.connect("newer.db")) as database:
        database.executescript("CREATE TABLE prefixkeep_repair_schema AS SELECT 99 AS version")
    result = cli("proxy", "--upstream", "http://127.0.0.1:1", *options)
    assert (result.exit_code, message in result.output, "hunter2" in result.output) == (2, True, False)
    assert (tmp_path / "notes.txt").read_text() == "My notes.\n" * 100


def test_an_erasure_that_meets_a_locked_file_is_done_later(emulator, replica, tmp_path):
    store = f"sqlite:///{tmp_path}/r.db"
    chat = Chat(None, replica(store), tools=[])
    chat.turn("Go.", system="The code is hunter2.")
    with closing(sqlite3.connect(tmp_path / "r.db", isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        chat.turn("More.", system="The code is [redacted].")
        assert b"hunter2" in stored_bytes(store)
    eventually(lambda: b"hunter2" not in stored_bytes(store))


@pytest.fixture
def store_of_version_1(store, tmp_path):
    with closing(sqlite3.connect(tmp_path / "repair.db")) as database:
        database.executescript((ROOT / "tests/formats/repair-1.sql").read_text())
    if store.startswith("sqlite"):
        return store
    url, schema, tables = sqlalchemy.make_url(store), f"old_{uuid4().hex}", sqlalchemy.MetaData()
    url = url.update_query_dict({"options": f"-csearch_path={schema}"})
    source = sqlalchemy.create_engine(f"sqlite:///{tmp_path}/repair.db", poolclass=sqlalchemy.NullPool)
    target = sqlalchemy.create_engine(url.set(drivername="postgresql+psycopg"), poolclass=sqlalchemy.NullPool)
    sqlalchemy.event.listen(
        tables, "column_reflect", lambda _, __, column: column.update(type=column["type"].as_generic())
    )
    tables.reflect(source)
    with source.connect() as old, target.begin() as new:
        new.exec_driver_sql(f"CREATE SCHEMA {schema}")
        tables.create_all(new)
        for table in tables.sorted_tables:
            new.execute(table.insert(), old.execute(table.select()).mappings().all())
    return url.render_as_string(hide_password=False)


@pytest.mark.parametrize("first", [{}, {"metadata": {"user_id": "first"}}])
def test_a_conversation_of_version_1_goes_on_for_the_first_user_to_continue_it(
    emulator, replica, store_of_version_1, first
):
    request = json.loads((ROOT / "tests/formats/repair-1-request.json").read_text())
    upstream, chat = Upstream(emulator), Chat(None, replica(store_of_version_1), **request)
    for _ in range(2):
        chat.ask(**first)
        assert (upstream.calls[-1]["status"], upstream.last["system"]) == (200, dated(1))
        assert (len(instructions(upstream.last)), len(signatures(upstream.last["messages"]))) == (2, 6)
        chat.client = replica(store_of_version_1)
        chat.ask(metadata={"user_id": "second"})
        assert (upstream.last["system"], instructions(upstream.last)) == (request["system"], [])
