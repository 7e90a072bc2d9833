"""The Action's last step: runs `prefixkeep run --explore`, and makes the job summary from its SARIF."""

import html
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

SHOWN_CHARACTERS = 100_000  # GitHub drops a summary of more than 1 MiB, and escaping adds to the length


def arguments(sarif: Path) -> list[str]:
    command, shows_content = os.environ["INPUT_COMMAND"], os.environ["INPUT_SHOW_CONTENT"].lower()
    if not command.strip():
        raise ValueError("`command` is empty")
    if shows_content not in ("true", "false"):
        raise ValueError("`show-content` should be true or false")
    try:
        options = shlex.split(os.environ["INPUT_OPTIONS"])
    except ValueError as error:
        raise ValueError(f"`options`: {error}") from None
    options += ["--no-content"] * (shows_content == "false")
    options += ["--format", "sarif", "--output", str(sarif)]
    return ["run", "--explore", *options, "--", "bash", "-eo", "pipefail", "-c", command]


def report(run: dict[str, Any]) -> str:
    invocation = run["invocations"][0]
    notes = [note["message"]["text"] for note in invocation["toolExecutionNotifications"]]
    findings = [each["message"]["text"] for each in run["results"] if each["ruleId"] != "inconclusive"]
    text = "\n\n".join([invocation["exitCodeDescription"], "\n".join(notes), *findings])
    text = text.replace("{{", "{").replace("}}", "}")  # SARIF doubles them
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]}\n… The log has the rest."


def main() -> int:
    sarif = Path(os.environ["INPUT_SARIF"])
    try:
        words = arguments(sarif)
        sarif.unlink(missing_ok=True)  # or an earlier run's report could be taken for this one's
    except (OSError, ValueError) as error:
        print(f"prefixkeep: {error}", file=sys.stderr)
        return 2
    code = subprocess.call([sys.executable, "-I", "-m", "prefixkeep", *words], stdin=subprocess.DEVNULL)
    text = f"There is no report (exit code {code}). The log says why."
    if sarif.exists():
        text = report(json.loads(sarif.read_bytes())["runs"][0])
    with open(os.environ["GITHUB_STEP_SUMMARY"], "a", encoding="utf-8", errors="replace") as summary:
        summary.write(f"## prefixkeep\n\n<pre>{html.escape(text)}</pre>\n")
    return code


if __name__ == "__main__":
    sys.exit(main())
