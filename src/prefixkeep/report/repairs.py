"""What the reports say of the repair: what it did, or what it would do."""

from prefixkeep.findings.finding import State
from prefixkeep.findings.repairs import Repairs
from prefixkeep.findings.results import Report
from prefixkeep.report.costs import dollars
from prefixkeep.rules.canonical import JSON
from prefixkeep.support.text import plural


def notes(report: Report) -> list[tuple[str, str]]:
    new = [finding for finding in report.findings if finding.state is State.NEW]
    left = [finding for finding in new if finding.repairable or report.fails_on(finding)]
    needing_rules = sum(finding.needs_rule for finding in left)
    drafting = [("rules", _drafting(needing_rules, report.live))] if needing_rules else []
    if report.repairs is None:
        curable = sum(finding.repairable for finding in left)
        return [("repair", _offer(curable, len(left), report)), *drafting] if curable else drafting
    lines = [("repair", _work(report.repairs))]
    if report.repairs.requests_repaired:
        lines.append(("saved", _savings(report.repairs.saved_usd)))
    if left:
        cured = sum(finding.state is State.REPAIRED for finding in report.findings)
        rules = ", ".join(dict.fromkeys(finding.rule for finding in left))
        lines.append(("not cured", f"{len(left)} of {plural(len(left) + cured, 'edit')}: {rules}"))
    untouched = [f"{plural(count, 'request')}: {why}" for why, count in report.repairs.untouched.items()]
    return lines + drafting + [("not repaired", text) for text in untouched]


def as_dict(repairs: Repairs) -> JSON:
    names = ("requests_repaired", "blocks_kept", "blocks_stripped", "retries", "faults", "saved_usd")
    return {name: getattr(repairs, name) for name in names} | {"untouched": dict(repairs.untouched)}


def _offer(curable: int, found: int, report: Report) -> str:
    which = f"{curable} of these {found} edits"
    if curable == found:
        which = {1: "this edit", 2: "both edits"}.get(found, f"all {found} edits")
    rules = [option for option in report.context.options if option.startswith("--repair-rules")]
    command = " ".join(["run" if report.live else "proxy", "--repair", *rules])
    return f"`prefixkeep {command}` would cure {which}, with no change to the program"


def _drafting(count: int, live: bool) -> str:
    options = "--repair-rules repair.toml --update-repair-rules"
    command = f"run {options} -- …" if live else f"audit {options} …"
    return f"`prefixkeep {command}` drafts rules with which `--repair` can cure {plural(count, 'edit')}"


def _savings(usd: float | None) -> str:
    if usd is None:
        return "unknown, for want of `usage` or prices"
    if usd < 0:
        return f"nothing; the repair added {dollars(-usd)} of input (estimated)"
    return f"{dollars(usd)} of input, net of what the repair added (estimated)"


def _work(repairs: Repairs) -> str:
    parts = [
        f"{plural(repairs.requests_repaired, 'request')} changed",
        f"{plural(repairs.blocks_kept, 'thinking block')} kept, {repairs.blocks_stripped} stripped",
    ]
    if repairs.retries:
        parts.append(f"{plural(repairs.retries, 'request')} sent once more after a refusal")
    if repairs.faults:
        parts.append(f"{plural(repairs.faults, 'fault')} of the store or the repair, which the log names")
    return "; ".join(parts)
