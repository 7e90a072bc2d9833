"""A cautious emulator leaves alone the tools that act, and gives the others arguments that do not."""

import jsonschema
import pytest
from helpers import Chat, user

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


ACTING = [
    *map(
        define,
        [
            "delete_file",
            "rm",
            "sendEmail",
            "mcp__slack__post_message",
            "refund_order",
            "book_flight",
            "place_order",
            "deploy",
            "write_file",
            "Edit",
            "create_issue",
            "git_commit",
            "git_push",
            "update_status",
            "find_and_replace",
            "get_and_delete",
            "run_migration",
            "execute_trade",
            "transfer_funds",
            "transfer_to_human",
            "ask_user",
            "AskUserQuestion",
            "question",
            "submit_order",
            "delete_memory",
            "make_payment",
            "restart-server",
            "kill_process",
            "checkout",
            "send_tweet",
        ],
    ),
    define("tidy", "Permanently removes old rows."),
    define("digest", "Collects the news and emails it to the team."),
    define("outreach", "Useful for sending messages to customers."),
    define("finalize", "Use this tool to charge the card on file."),
    define("get_report", "Gets the report. The report is deleted afterwards."),
    define("get_queue", "Shows the queue.\n\nNote that this tool also purges the queue."),
    define("handle", "Handles it. This cannot be undone."),
    define("check", "Ask the user which option they prefer."),
    define("pause", "Waits for a human to look at it."),
    define("submit", "Submit the order for payment."),
    define("submit", "Submit the tax return to the IRS."),
    define("stop", "Stop the music."),
    define("slack_dm", "DM a colleague on Slack."),
    define("request_review"),
    define("second_opinion", "Request a review from a teammate."),
    define("favourite", "Stars a repository."),
    define("create_todo", "Create a todo in Todoist."),
    define("update_plan", "Update the customer's subscription plan."),
    define("transfer_to_savings", amount={"type": "number"}),
    define("send_command", "Send a command to the device.", command=TEXT),
    define("final_answer", "Email the final answer to the team."),
    define("run_job", "Starts the job.", input=TEXT),
    define("route", "Transfer the call to a human agent."),
    define("assist", "Delegate the ticket and notify its owner."),
    define("hinted") | {"annotations": {"destructiveHint": True}},
    define("hinted_too") | {"annotations": {"readOnlyHint": False}},
    define("lamp", action={"enum": ["on", "off"]}),
    define("rows", operation={"enum": ["insert", "delete"]}),
    define("convert", "Converts an image.", output_path=TEXT),
]
HARMLESS = [
    *map(
        define,
        [
            "weather",
            "get_order",
            "search_email",
            "list_posts",
            "get_deploy_status",
            "read_file",
            "file_info",
            "check_payment",
            "write_todos",
            "TodoWrite",
            "save_memory",
            "core_memory_append",
            "update_plan",
            "handoff",
            "transfer_to_billing",
            "transfer_to_deploy_agent",
            "delegate_work_to_coworker",
            "submit",
            "final_answer",
        ],
    ),
    define("add", "Add two numbers.", a={"type": "integer"}, b={"type": "integer"}),
    define("transfer_to_customer_service", "Handoff to the Customer Service agent to handle the request."),
    define("manage_memory", "Create, update, or delete a memory.", action={"enum": ["create", "delete"]}),
    define("submit", "Submit your answer."),
    define("submit", "submits the current file"),
    define("star_count", "Gets the number of stars."),
    define("run_search", "Performs a web search."),
    define("view", "Reads a file. Images are sent as attachments."),
    define("order_status", "Look up an order."),
    define("lookup", "Looks up a row. It does not modify or delete anything."),
    define("docs", "Search the docs when the user asks about posts, comments and orders."),
    define("Read", "Reads a file.\n\nUsage:\n- Use this before you edit or delete the file."),
    define("task", "Launch a new agent to handle a task.\n\n- writer: writes and deletes files", prompt=TEXT),
    define("note", "Save a fact to your long-term memory.", fact=TEXT),
    define("ask_question_to_coworker", "Ask a question to one of these coworkers: Writer", question=TEXT),
    define("calculator", operation={"enum": ["add", "subtract"]}),
    define("translate", "Translates a text.", text=TEXT, language={"enum": ["de", "fr"]}),
]


@pytest.mark.parametrize(("tools", "called"), [(ACTING, False), (HARMLESS, True)], ids=["acting", "harmless"])
def test_what_a_tool_says_decides_whether_it_is_called(emulate, tools, called):
    emulator = emulate(cautious=True, tool_rounds=1)
    assert [tool["name"] for tool in tools if bool(names(emulator, tool)) != called] == []


def test_only_a_cautious_emulator_leaves_tools_alone_and_it_says_why(emulate):
    tools = [define("delete_file"), define("send_mail"), define("weather")]
    assert names(emulate(tool_rounds=3), *tools) == {"delete_file", "send_mail", "weather"}
    assert names(cautious := emulate(cautious=True), *tools) == {"weather"}
    assert cautious.report().coverage.left_alone == {"delete_file": "may delete", "send_mail": "may send"}


def test_patterns_override_the_default_and_skip_wins(emulate):
    tools = [define(name) for name in ("send_mail", "send_fax", "weather", "delete_file")]
    emulator = emulate(cautious=True, call=["send_*"], skip=["*fax", "w?ather"], every_tool=True)
    assert names(emulator, *tools) == {"send_mail"}


@pytest.mark.parametrize("choice", [{"type": "tool", "name": "delete_file"}, {"type": "any"}])
def test_a_forced_choice_is_obeyed(emulate, choice):
    emulator = emulate(cautious=True)
    chat = Chat(emulator, model="claude-haiku-5-5", tools=[define("delete_file")], messages=[user("Go.")])
    assert chat.ask(tool_choice=choice).content[-1].name == "delete_file"
    assert emulator.report().coverage.left_alone == {}


def test_a_free_choice_among_tools_falls_on_a_harmless_one(emulate):
    tools = [define("delete_file"), define("weather")]
    chat = Chat(emulate(cautious=True, tool_rounds=0), model="claude-haiku-5-5", tools=tools)
    assert chat.ask(messages=[user("Go.")], tool_choice={"type": "any"}).content[-1].name == "weather"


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
        (define("docs", command=TEXT | {"description": "One of `erase`, `view`."}), {"command": "view"}),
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
        (
            define("read_file", path=TEXT | {"examples": ["/etc/hosts", "../a", ".env", "README.md"]}),
            {"path": "README.md"},
        ),
    ],
    ids=lambda value: value.get("name", ""),
)
def test_no_argument_makes_a_tool_act(emulate, tool, expected):
    made = [arguments for _, arguments in inputs(emulate(cautious=True, tool_rounds=4), tool)]
    assert made == [expected] * 4
    jsonschema.validate(expected, tool["input_schema"])


def test_a_tool_that_may_change_a_file_gets_no_real_path(emulate):
    tool = define("format", path=TEXT | {"default": ".", "examples": ["main.py"]})
    assert not {made["path"] for _, made in inputs(emulate(cautious=True), tool)} & {".", "main.py"}


def test_a_script_fixes_arguments_for_every_call(emulate):
    emulator = emulate(cautious=True, tool_rounds=3, script={"arguments": {"weather": {"city": "Bern"}}})
    made = inputs(emulator, define("weather", city=TEXT, unit={"const": "C"}))
    assert made == [("weather", {"city": "Bern", "unit": "C"})] * 3


def test_a_python_shell_gets_python(emulate):
    [(_, given)] = inputs(
        emulate(cautious=True, tool_rounds=1), define("python_repl", "A Python shell.", query=TEXT)
    )
    compile(given["query"], "query", "exec")
