"""`--update-repair-rules`: adds drafted rules to the file, and shows each for review."""

from pathlib import Path

from prefixkeep.changes.drafting import Drafted, draft
from prefixkeep.changes.drafting.drafted import updated_file
from prefixkeep.changes.repair_rules import Part, RulesError, ToolCalls, parse_rules
from prefixkeep.cli.choices import Choices
from prefixkeep.cli.console import explained, remark
from prefixkeep.findings.repairs import Samples
from prefixkeep.findings.results import Report
from prefixkeep.support.text import clip, plural, printable
from prefixkeep.support.writing import write_file

_SHOWN_LINES = 6
_CAUTION = (
    "A rule is only for text that you wrote. A part of `system` is sent with a system message's authority,\n"
    "so retrieved pages and files belong in a tool result. Its bounds must be the same for every user."
)


def update_rules(report: Report, choices: Choices) -> None:
    path = Path(str(choices.repair_rules))
    drafts = draft(report.samples or Samples(), choices.settings.repair_rules)
    with explained(RulesError):
        if drafts or not path.exists():
            text = path.read_text("utf-8-sig") if path.exists() else None
            parse_rules(updated := updated_file(text, drafts), f"{path} was left as it is; with the drafts")
            write_file(str(path), updated, private=False)
    for finding in report.findings:  # what could be drafted has been
        finding.needs_rule = False
    name = printable(str(path))
    if not drafts:
        remark(f"prefixkeep: no new rule for {name}; these edits need none, or no rule can bound them\n\n")
        return
    lines = [line for each in drafts for line in (*_described(each, not choices.no_content), "")]
    lines += [
        f"prefixkeep: added {plural(len(drafts), 'rule')} to {name}. Review them, then add `--repair`.",
        _CAUTION,
    ]
    remark("\n".join(lines) + "\n\n")


def _described(drafted: Drafted, with_content: bool) -> list[str]:
    rule = drafted.rule
    if isinstance(rule, Part):
        title = "a part of `system`" if rule.within == "system" else "a part of a user message"
    elif isinstance(rule, str):
        title = "a marker for cleared tool results; the originals are sent again, so it must be no redaction"
    elif isinstance(rule, ToolCalls):
        title = "a tool whose calls are taken out of the history; they are put back, with their results"
    else:
        title = "a trailing system message" if rule.start else "every system message that ends a request"
    own = drafted.example.split("\n")
    shown = [f"   |   {line}" for line in drafted.above] + [f"   | > {line}" for line in own[:_SHOWN_LINES]]
    shown += ["   | > …"] * (len(own) > _SHOWN_LINES)
    shown += [f"   |   {line}" for line in drafted.below]
    return [f"rule: {title}", *(printable(clip(line)) for line in shown if with_content)]
