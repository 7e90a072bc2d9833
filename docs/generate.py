"""Writes the manual's two pages that are made from the code's tables. `make docs` runs this."""

from pathlib import Path
from textwrap import fill

from prefixkeep.findings.catalog import RULES
from prefixkeep.findings.frameworks import CURES
from prefixkeep.rules.evidence import CACHE_FACTS, CONVERSE_FACTS, FACTS, MODEL_FACTS
from prefixkeep.rules.models import TABLE
from prefixkeep.rules.prices import PRICES_AS_OF, PUBLISHED

NOTICE = "<!-- Made by `make docs` from the tables in the code. Edit those, not this page. -->"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def wrapped(text):
    return fill(text, 120, break_on_hyphens=False, break_long_words=False)


def rules():
    by_framework = [
        (cure.framework.name, f"[`{cure.rule}`](#{cure.rule})", cure.fix[0].upper() + cure.fix[1:])
        for cure in CURES
    ]
    parts = [
        "# Rules",
        "[Fixing edits](../fixing-edits.md) is the introduction. `prefixkeep explain RULE` prints an entry.",
        "## By framework",
        wrapped(
            "A finding names the cure of the framework that made the request, and of no other. The framework "
            "is known by the `User-Agent` header, or under `run` by the packages that the program imports. "
            "`make agents` tries each cure. A larger window only puts the edit off until it is full."
        ),
        table(["Framework", "Rule", "Its own cure"], by_framework),
        "## By rule",
    ]
    for rule in RULES.values():
        parts += [f"### {rule.name}", wrapped(f"{rule.severity.capitalize()}: {rule.title}. {rule.meaning}")]
        parts.append(wrapped(f"**Fix:** {rule.fix}."))
        if rule.usual_causes:
            parts.append(wrapped(f"**Usual causes:** {'; '.join(rule.usual_causes)}."))
    return parts


def model_row(model):
    unset = "400" if model.always_enforces else "400, dropped or let through" if model.checks else "no check"
    readers = [name.removeprefix("claude-") for name in model.read_by or () if name != model.id]
    features = {
        "system messages": model.system_messages,
        "a reminder after every tool result": model.system_messages and model.heeds_reminders,
        "effort messages": model.message_effort,
        "compaction": model.compaction,
        "forced tools": model.forced_tool_choice,
        "prefill": model.prefill,
    }
    return [
        f"`{model.id}`",
        unset,
        {True: "yes", False: "no", None: "unknown"}[model.account_bound],
        "all" if model.read_by_all else "unknown" if model.read_by is None else ", ".join(readers) or "none",
        ", ".join(model.thinking),
        ", ".join(name for name, present in features.items() if present),
    ]


def price_rows():
    for model, (minimum, first) in PUBLISHED.items():
        tiers = [(f"`{model}`", first)]
        tiers += [(f"`{model}`, above {first.up_to:,} tokens", first.above)] if first.above else []
        for name, each in tiers:
            prices = (each.input, each.write_5m, each.write_1h, each.read)
            yield name, f"{minimum:,}", *(f"{price:g}" for price in prices)


def evidence():
    def facts(rows):
        return table(["Name", "Label", "Statement", "Source"], [(f"`{f.name}`", *f[1:]) for f in rows])

    header = [
        "Model",
        "A mismatch, when unset",
        "Bound to the account",
        "Also read by",
        "Thinking types",
        "Takes",
    ]
    return [
        "# Evidence",
        wrapped(
            "*Documented* means that Anthropic's documentation or SDK says so. *Observed* means that "
            "somebody has reported it from the live API. *Assumed* is our choice where no source decides. "
            "None has been checked against the real API by this project; "
            "[`prefixkeep probe --rules`](gateway.md#probe-an-endpoint) lets you do that. Sources "
            "other than the SDK and Anthropic's pages on preserved thinking and prefix checks are cited at "
            "second hand."
        ),
        wrapped(
            "Where a measurement contradicts the documentation, the emulator and the verdict follow the "
            "measurement, and `--strict` follows the documentation. What prefixkeep sends or advises stays "
            "within both. Most measurements are single runs."
        ),
        "## Rules",
        facts(FACTS),
        "## Models",
        wrapped(
            "Where the table gives several outcomes, none is promised: `prefixkeep probe` shows which one "
            "your account gets. Models older than those listed are like the last row."
        ),
        table(header, map(model_row, TABLE)),
        facts(MODEL_FACTS),
        "## Bedrock Converse",
        facts(CONVERSE_FACTS),
        "## The prompt cache",
        wrapped("`probe --rules` does not try these."),
        facts(CACHE_FACTS),
        "### Minimums and prices",
        wrapped(
            f"These are Anthropic's list prices as of {PRICES_AS_OF}, in dollars for a million input tokens. "
            "Nothing is published for the other models."
        ),
        table(["Model", "Minimum", "Input", "Write, 5 min", "Write, 1 h", "Read"], price_rows()),
        "## Signatures and ledger entries of the first release",
        wrapped(
            "The first release counted the attribution block and effort levels, and its records do not show "
            "whether they held either. They are still checked. A block is unverifiable where that cannot be "
            "decided: when the system prompt differs and has an attribution block, or when the messages "
            "differ behind a summary from the other release or behind more than about three system "
            "messages. Keep sending the attribution block in a conversation from that release: leaving it "
            "out looks like a changed system prompt."
        ),
    ]


def pages():
    made = {"reference/rules.md": rules(), "reference/evidence.md": evidence()}
    return {
        Path(__file__).parent / name: "\n\n".join([NOTICE, *parts]) + "\n" for name, parts in made.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
