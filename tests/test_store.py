"""The conversation store, on SQLite and on the PostgreSQL server that PREFIXKEEP_TEST_POSTGRES names."""

import asyncio
import gc
import os
import random
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from uuid import uuid4

import anthropic
import pytest
import sqlalchemy
from helpers import MODEL, ROOT, lines, sdk, tool

from prefixkeep import AsyncConversation, ConflictError, Conversation, ConversationError
from prefixkeep.support.sql import Database

WRITER = """
import sys, anthropic, prefixkeep
client = anthropic.Anthropic(base_url=sys.argv[1], api_key="k")
chat = prefixkeep.Conversation.resume(client, store=sys.argv[2], id=sys.argv[3])
while True:
    chat.send("Go.")
    print(len(chat.messages), flush=True)
"""


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/chats.db"
    return os.environ.get("PREFIXKEEP_TEST_POSTGRES") or pytest.skip("PREFIXKEEP_TEST_POSTGRES is not set")


def start(emulator, store, **options):
    return Conversation(sdk(emulator), model=MODEL, max_tokens=77, store=store, **options)


def test_resume_restores_the_history_the_parameters_and_what_is_pending(emulator, store):
    name = f"'; DROP TABLE x; -- {uuid4()}"
    chat = start(emulator, store, id=name, system="S \x00 ü", tools=[tool("a")], tool_choice={"type": "none"})
    chat.send("Text with \x00 and 🙂 and hunter2.")
    chat.redact("hunter2")
    chat.instruct("Pending.")
    resumed = Conversation.resume(sdk(emulator), store=store, id=name)
    assert resumed.messages == chat.messages
    resumed.send("More.")
    first, second = (record["request"] for record in lines(emulator.record))
    assert second | {"messages": []} == first | {"messages": []}
    assert "Pending." in str(second)
    with pytest.raises(ConflictError, match="already exists"):
        start(emulator, store, id=name)
    with pytest.raises(ConversationError, match="no conversation"):
        Conversation.resume(sdk(emulator), store=store, id="absent")


def test_of_writers_that_race_exactly_one_wins(emulator, store):
    name, barrier = start(emulator, store).id, threading.Barrier(4)

    def write(number):
        chat = Conversation.resume(sdk(emulator), store=store, id=name)
        barrier.wait()
        chat.send(f"Writer {number}.")

    with ThreadPoolExecutor(4) as pool:
        errors = [future.exception() for future in [pool.submit(write, number) for number in range(4)]]
    assert sorted(type(error).__name__ for error in errors) == ["ConflictError"] * 3 + ["NoneType"]
    messages = Conversation.resume(sdk(emulator), store=store, id=name).messages
    assert (len(messages), messages[0]["content"]) == (2, f"Writer {errors.index(None)}.")


def test_kill_9_loses_no_turn_that_send_returned(emulator, store):
    name, rng = start(emulator, store).id, random.Random(1)
    for _ in range(3):
        with subprocess.Popen(
            [sys.executable, "-c", WRITER, emulator.url, store, name], stdout=subprocess.PIPE, text=True
        ) as writer:
            returned = [writer.stdout.readline()]
            time.sleep(rng.uniform(0, 0.15))
            writer.kill()
            returned += writer.stdout.readlines()
        stored = len(Conversation.resume(sdk(emulator), store=store, id=name).messages)
        assert stored - int(returned[-1]) in (0, 2)
    assert [each for each in emulator.report().findings if each.rule != "cache-unused"] == []


def test_a_turn_is_one_transaction_that_does_not_grow(emulator, store):
    chat, turns = start(emulator, store), []

    def count(connection, cursor, statement, parameters, *rest):
        turns[-1].append((statement.split()[0], len(str(parameters))))

    def trace(connection, *rest):
        connection.set_trace_callback(lambda statement: count(None, None, statement, statement))

    # On SQLite a turn goes straight to the driver, which reports an INSERT once for each row.
    on_sqlite = store.startswith("sqlite")
    listener = (
        (sqlalchemy.Pool, "checkout", trace)
        if on_sqlite
        else (sqlalchemy.Engine, "before_cursor_execute", count)
    )
    sqlalchemy.event.listen(*listener)
    try:
        for _ in range(30):
            turns.append([])
            chat.send("Go.")
    finally:
        sqlalchemy.event.remove(*listener)
    expected = ["BEGIN", "UPDATE", "INSERT", "INSERT", "COMMIT"] if on_sqlite else ["SET", "UPDATE", "INSERT"]
    assert [verb for verb, _ in turns[-1]] == expected
    assert sum(size for _, size in turns[-1]) < 1.1 * sum(size for _, size in turns[1])


def test_a_deleted_file_is_made_anew_and_a_file_is_whole_once_its_conversations_are_gone(emulator, tmp_path):
    store = f"sqlite:///{tmp_path}/a.db"
    old = start(emulator, store, id="same")
    old.send("Old.")
    (tmp_path / "a.db").unlink()
    start(emulator, store, id="same").send("New.")
    del old
    gc.collect()
    assert [file.name for file in tmp_path.iterdir()] == ["a.db"]
    assert Conversation.resume(sdk(emulator), store=store, id="same").messages[0]["content"] == "New."


def test_a_file_that_exists_keeps_its_journal_mode(emulator, tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as application:
        application.execute("CREATE TABLE own (x)")
        start(emulator, f"sqlite:///{tmp_path}/a.db").send("Go.")
        assert application.execute("SELECT journal_mode FROM pragma_journal_mode").fetchone() == ("delete",)


FORKER = """
import os, sys, anthropic, prefixkeep
chat = prefixkeep.Conversation(anthropic.Anthropic(api_key="k"), model="m", store=sys.argv[1], id="c")
(child_wrote, tell_parent), (parent_left, tell_child) = os.pipe(), os.pipe()
if os.fork():
    os.read(child_wrote, 1)
else:
    os.close(tell_child)
    chat.add_turn("One.", "Reply.")
    os.write(tell_parent, b".")
    os.read(parent_left, 1)
    chat.add_turn("Two.", "Reply.")
    os._exit(0)
"""


def test_a_forked_worker_loses_no_turn_when_its_parent_ends(emulator, tmp_path):
    store = f"sqlite:///{tmp_path}/a.db"
    subprocess.run([sys.executable, "-c", FORKER, store], check=True, stdout=subprocess.PIPE)
    assert len(Conversation.resume(sdk(emulator), store=store, id="c").messages) == 4


def test_a_store_of_schema_1_still_opens_and_a_newer_one_says_so(emulator, tmp_path):
    store = f"sqlite:///{tmp_path}/old.db"
    with closing(sqlite3.connect(tmp_path / "old.db", isolation_level=None)) as database:
        database.executescript((ROOT / "tests/formats/store-1.sql").read_text())
        chat = Conversation.resume(sdk(emulator), store=store, id="c1")
        assert chat.send("Three.").input_transformations == []
        assert (len(chat.messages), len(chat.drops), emulator.report().totals.blocks_checked) == (7, 1, 2)
        database.execute("UPDATE prefixkeep_schema SET version = 99")
    with pytest.raises(ConversationError, match="needs a newer prefixkeep"):
        start(emulator, store)


def test_the_file_is_private_and_errors_hold_no_password(emulator, tmp_path, free_port):
    start(emulator, f"sqlite:///{tmp_path}/a.db")
    assert (tmp_path / "a.db").stat().st_mode & 0o077 == 0
    for store in (
        "chats.db",
        f"sqlite:///{tmp_path}/absent/a.db",
        f"postgresql://u:hunter2@127.0.0.1:{free_port()}/d",
        f"postgresql://u@127.0.0.1:{free_port()}/d?password=hunter2",
        "postgresql://u:a@hunter2@127.0.0.1/d",
    ):
        with pytest.raises(ConversationError) as caught:
            start(emulator, store)
        assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("store", "message"),
    [
        ("postgresql+pg8000://u@/d", "driver, pg8000, cannot be loaded"),
        ("postgresql+asyncpg://u@/d", "begin its URL with postgresql://"),
        ("sqlite+aiosqlite://", "begin its URL with sqlite://"),
        ("sqlite+unheard://", "begin its URL with sqlite://"),
    ],
)
def test_a_driver_that_cannot_be_used_is_named(emulator, monkeypatch, store, message):
    monkeypatch.setitem(sys.modules, "pg8000", None)
    with pytest.raises(ConversationError, match=message):
        start(emulator, store)


@pytest.mark.parametrize(
    "name", ["", "/:memory:", "/file::memory:?cache=shared&uri=true", "/file:chats?mode=memory&uri=true"]
)
def test_a_store_in_memory_serves_many_threads_and_writes_no_file(emulator, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    store, client = f"sqlite://{name}", sdk(emulator)

    def work(_):
        chat = Conversation(client, model=MODEL, max_tokens=9, store=store)
        for number in range(20):
            chat.instruct(f"Rule {number}.")
        chat.send("Go.")
        return len(Conversation.resume(client, store=store, id=chat.id).messages[1]["content"])

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(6))) == [20] * 6
    assert list(tmp_path.iterdir()) == []


def test_redaction_reaches_the_write_ahead_log(emulator, tmp_path):
    chat = start(emulator, f"sqlite:///file:{tmp_path}/a.db?uri=true")
    with closing(sqlite3.connect(tmp_path / "a.db")) as application:
        application.execute("PRAGMA journal_mode = WAL")
        application.execute("SELECT * FROM prefixkeep_schema").fetchall()
        chat.send("The key is hunter2.")
        assert b"hunter2" in (tmp_path / "a.db-wal").read_bytes()
        chat.redact("hunter2")
        files = {f.name: (b"hunter2" in f.read_bytes(), f.stat().st_mode & 0o077) for f in tmp_path.iterdir()}
    assert files == dict.fromkeys(["a.db", "a.db-wal", "a.db-shm"], (False, 0))


def test_redaction_leaves_no_scrap_in_the_unused_space_of_the_file(emulator, tmp_path):
    chat = start(emulator, f"sqlite:///{tmp_path}/a.db")
    chat.update_context("The key is hunter2.")
    with closing(sqlite3.connect(tmp_path / "a.db", isolation_level=None)) as database:
        database.executescript(
            "PRAGMA secure_delete = OFF; CREATE TABLE old AS SELECT head FROM prefixkeep_conversations;"
            "DROP TABLE old"
        )
    assert chat.redact("hunter2") == 1
    assert b"hunter2" not in (tmp_path / "a.db").read_bytes()


def test_a_finished_write_lets_go_of_the_connection_that_other_threads_get(tmp_path):
    table = sqlalchemy.Table("numbers", sqlalchemy.MetaData(), sqlalchemy.Column("n", sqlalchemy.Integer))
    with closing(Database(f"sqlite:///{tmp_path}/a.db")) as database:
        with database.transaction() as connection:
            table.create(connection)
        with database.writing() as write:
            assert write(table.insert(), [{"n": 1}]) == 1
        with pytest.raises(sqlite3.ProgrammingError, match="closed cursor"):
            write(table.insert(), [{"n": 2}])


def test_the_store_takes_writes_after_ctrl_c(tmp_path):
    program = f"""
import random, signal, threading, anthropic, prefixkeep
client = anthropic.Anthropic(base_url="http://127.0.0.1:1", api_key="k")
def start():
    return prefixkeep.Conversation(client, model="{MODEL}", max_tokens=9, store="sqlite:///{tmp_path}/a.db")
def write(chat):
    while True:
        chat.instruct("Be brief.")
for _ in range(3):
    threading.Thread(target=write, args=[start()], daemon=True).start()
signal.signal(signal.SIGALRM, signal.default_int_handler)
random.seed(1)
for _ in range(60):
    chat = start()
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(0.001, 0.02), 1)
        write(chat)
    except KeyboardInterrupt:
        signal.setitimer(signal.ITIMER_REAL, 0)
start()
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=120, check=False).returncode == 0


@pytest.mark.parametrize("cancelled", [False, True])
def test_the_event_loop_runs_while_the_store_is_locked(emulator, tmp_path, cancelled):
    store = f"sqlite:///{tmp_path}/a.db"

    async def main(other):
        async with anthropic.AsyncAnthropic(base_url=emulator.url, api_key="k") as client:
            chat = AsyncConversation(client, model=MODEL, max_tokens=9, store=store)
            chat.instruct("Use French.")
            other.execute("BEGIN IMMEDIATE")
            waiting = threading.Event()

            def notice(*_):
                waiting.set()

            sqlalchemy.event.listen(sqlalchemy.Pool, "checkout", notice)
            turn = asyncio.create_task(chat.send("Go."))
            assert await asyncio.to_thread(waiting.wait, 30)
            assert not turn.done()
            if cancelled:
                turn.cancel()
            other.execute("COMMIT")
            await asyncio.wait([turn])
            sqlalchemy.event.remove(sqlalchemy.Pool, "checkout", notice)
            assert turn.cancelled() == cancelled
            await chat.send("More.")
            return AsyncConversation.resume(client, store=store, id=chat.id).messages

    with closing(sqlite3.connect(tmp_path / "a.db", isolation_level=None, timeout=30)) as other:
        roles = [message["role"] for message in asyncio.run(main(other))]
    assert roles == ["user", "system", "assistant"] + ([] if cancelled else ["user", "assistant"])
