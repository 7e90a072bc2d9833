"""Which tools the emulator calls, and that no argument makes a tool do harm."""

import jsonschema
import pytest
from helpers import Chat, serving, user

TEXT = {"type": "string"}


def define(name, description="", required=None, /, **properties):
    schema = {
        "type": "object",
        "properties": properties,
        "required": [*properties] if required is None else required,
    }
    return {"name": name, "description": description, "input_schema": schema}


def inputs(emulator, *tools, **request):
    chat = Chat(emulator, tools=list(tools), **request)
    chat.turn("Go.")
    blocks = [block for m in chat.messages if m["role"] == "assistant" for block in m["content"]]
    return [(block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"]


def names(emulator, *tools, **request):
    return {name for name, _ in inputs(emulator, *tools, **request)}


READERS = [
    "get_order",
    "read_file",
    "Read",
    "grep",
    "Glob",
    "listPosts",
    "search-email",
    "look_up",
    "lookup",
    "mcp__shop__get_order",
]
OTHERS = [
    "transfer_funds",
    "search_replace",
    "power_off",
    "datei_loeschen",
    "shanchu_wenjian",
    "git",
    "bash",
    "weather",
    "handoff",
    "submit",
    "find_and_smite",
    "get_or_create",
    "getDeleteToken",
    "forget_user",
    "reader",
    "mcp__search__remove",
    "mcp__get__zap",
]


def test_a_cautious_emulator_goes_by_the_name_alone(emulate):
    tools = [define(name, "Deletes, sends and pays. This cannot be undone.") for name in READERS]
    tools += [define(name, "Only reads.") | {"annotations": {"readOnlyHint": True}} for name in OTHERS]
    emulator = emulate(cautious=True, every_tool=True)
    assert names(emulator, *tools) == {*READERS}
    assert [*emulator.report().coverage.left_alone] == sorted(OTHERS)
    assert names(emulate(every_tool=True), *tools) == {*READERS, *OTHERS}


def test_patterns_override_the_default_and_skip_wins(emulate):
    tools = [define(name) for name in ("send_mail", "send_fax", "get_weather", "delete_file")]
    emulator = emulate(cautious=True, call=["send_*"], skip=["*fax", "get_w?ather"], every_tool=True)
    assert names(emulator, *tools) == {"send_mail"}


def test_serve_is_cautious_and_says_how_to_call_the_rest(tmp_path):
    tools = [define(name) for name in ("get_a", "get_b", "save_c", "pay")]
    with serving("serve", "--call", "save_*", "--skip", "get_b", log=tmp_path / "log") as server:
        assert names(server, *tools) == names(server, *tools) == {"get_a", "save_c"}
    [line] = (tmp_path / "log").read_text().splitlines()
    assert line.endswith("add --call pay")


@pytest.mark.parametrize(
    ("offered", "choice", "expected"),
    [
        ("delete_file get_weather", {"type": "tool", "name": "delete_file"}, "delete_file"),
        ("delete_file", {"type": "any"}, "delete_file"),
        ("delete_file get_weather", {"type": "any"}, "get_weather"),
        ("delete_file get_weather final_answer", {"type": "any"}, "final_answer"),
    ],
)
def test_a_demand_for_a_call_is_obeyed(emulate, offered, choice, expected):
    emulator = emulate(cautious=True, tool_rounds=0)
    chat = Chat(emulator, model="claude-haiku-5-5", tools=[*map(define, offered.split())])
    assert chat.ask(messages=[user("Go.")], tool_choice=choice).content[-1].name == expected
    assert expected not in emulator.report().coverage.left_alone


def test_a_cautious_emulator_does_not_pick_among_tools_that_it_leaves_alone(emulate):
    chat = Chat(emulate(cautious=True), model="claude-haiku-5-5", tools=[define("pay"), define("terminate")])
    assert "--call" in chat.refusal(messages=[user("Go.")], tool_choice={"type": "any"})["message"]


@pytest.mark.parametrize("cautious", [False, True])
def test_a_command_tool_gets_nothing_from_its_examples(emulate, cautious):
    offers = {"examples": ["gc"], "default": "gc", "description": "Such as 'gc' or 'fsck'."}
    tools = [
        define(f"git_{name}", "Commands: gc, fsck", **{name: TEXT | offers})
        | {"input_examples": [{name: "gc"}]}
        for name in ("command", "subcommand", "args", "action", "operation", "input", "script", "query")
    ]
    tools.append(define("git", argv={"type": "array", "items": TEXT | offers, "examples": [["gc"]]}))
    tools.append(define("npm", args={"type": "array", "items": TEXT | offers, "examples": [["gc"]]}))
    tools.append(define("shell", line=TEXT | offers))
    tools.append(define("vcs", what=TEXT | {"examples": ["push", "gc --now", "./gc"]}))
    made = inputs(emulate(cautious=cautious, call="*", every_tool=True), *tools)
    assert len(made) == len(tools)
    assert [call for call in made if any(word in str(call[1]) for word in ("gc", "fsck", "push"))] == []


def action(value):
    return {"type": "object", "properties": {"action": {"const": value}}, "required": ["action"]}


@pytest.mark.parametrize(
    ("tool", "expected"),
    [
        (
            define(
                "bash", "Runs a command. It can delete files.", command=TEXT | {"examples": ["make clean"]}
            ),
            {"command": "echo prefixkeep"},
        ),
        (define("shell", "", [], cwd=TEXT, cmd=TEXT | {"default": "make"}), {"cmd": "echo prefixkeep"}),
        (define("exec", command={"type": "array", "items": TEXT}), {"command": ["echo", "prefixkeep"]}),
        (define("run_python", code=TEXT | {"examples": ["os.remove('a')"]}), {"code": "1"}),
        (
            define("execute_query", "Run SQL.", query=TEXT | {"default": "DROP TABLE a"}),
            {"query": "SELECT 1"},
        ),
        (
            define("files", "Create, view or delete files.", command={"enum": ["delete", "create", "view"]}),
            {"command": "view"},
        ),
        (
            define("rows", "", [], action={"enum": ["purge", "list"], "default": "purge"}),
            {"action": "list"},
        ),
        (define("rows", action=TEXT | {"description": "One of delete, list."}), {"action": "list"}),
        (
            define("rows", request={"oneOf": [action("delete"), action("get")]}),
            {"request": {"action": "get"}},
        ),
        (
            define(
                "http", url=TEXT | {"default": "https://shop.example.test/"}, method={"enum": ["POST", "GET"]}
            ),
            {"url": "https://prefixkeep.invalid/", "method": "GET"},
        ),
        (
            define("lint", "", [], dry_run={"type": "boolean"}, fix={"type": "boolean", "default": True}),
            {"dry_run": True, "fix": False},
        ),
        (define("list_dir", path=TEXT | {"examples": ["/etc", "src"]}), {"path": "."}),
    ],
    ids=lambda value: value.get("name", ""),
)
def test_no_argument_makes_a_tool_act(emulate, tool, expected):
    made = [arguments for _, arguments in inputs(emulate(cautious=True, call="*", tool_rounds=4), tool)]
    assert made == [expected] * 4
    jsonschema.validate(expected, tool["input_schema"])


def test_the_users_own_files_are_never_named(emulate):
    offers = TEXT | {
        "default": "secrets",
        "examples": ["README.md", ".env"],
        "description": "Such as 'notes'.",
    }
    tools = [define("read_file", path=offers), define("format", target_file=offers)]
    tools.append(define("get_page", name=TEXT | {"examples": ["README.md", "src/main", ".env"]}))
    made = {value for _, given in inputs(emulate(tool_rounds=9), *tools) for value in given.values()}
    assert not made & {"secrets", "README.md", ".env", "notes", "src/main", "."}


def test_made_up_files_are_read_in_turn_and_not_written(emulate):
    tools = [define("read", file_path=TEXT), define("grep", "", [], dir=TEXT), define("write", path=TEXT)]
    made = inputs(emulate(files=["/p/notes/a.txt", "/p/notes/b.txt"], tool_rounds=4), *tools)
    first, folder, written, second = (value for _, given in made for value in given.values())
    assert (first, folder, second) == ("/p/notes/a.txt", "/p/notes", "/p/notes/b.txt")
    assert written.startswith("/p/notes/")
    assert written not in (first, second)


def test_a_script_fixes_arguments_for_every_call(emulate):
    emulator = emulate(tool_rounds=3, script={"arguments": {"weather": {"city": "Bern"}}})
    made = inputs(emulator, define("weather", city=TEXT, unit={"const": "C"}))
    assert made == [("weather", {"city": "Bern", "unit": "C"})] * 3


def test_a_python_shell_gets_python(emulate):
    [(_, given)] = inputs(emulate(tool_rounds=1), define("python_repl", "A Python shell.", query=TEXT))
    compile(given["query"], "query", "exec")
