"""`explain`, which describes a rule or lists them all."""

from textwrap import fill

import click

from prefixkeep.cli.console import explained, show


@click.command()
@click.argument("rule", required=False)
def explain(rule: str | None) -> None:
    """Say what a rule means and how to fix it, or list the rules."""
    from prefixkeep.config import ConfigError, check_rules
    from prefixkeep.findings.catalog import OTHER_FIXES, RULES, Rule, Severity
    from prefixkeep.report.wording import cost

    if rule is None:
        show("".join(f"{each.severity:8} {each.name:23} {each.title}\n" for each in RULES.values()))
        return
    with explained(ConfigError):
        check_rules([rule])
    entry = RULES[rule]
    parts = [click.style(f"{entry.severity}[{entry.name}]: {entry.title}", bold=True)]
    texts = [entry.meaning, f"Fix: {entry.fix}.", *(f"Or: {fix}." for fix in OTHER_FIXES.get(rule, ()))]
    parts += [fill(text, 100, break_on_hyphens=False) for text in texts]
    if entry.usual_causes:
        parts.append("\n  - ".join(["Usual causes:", *entry.usual_causes]))
    if entry.severity is Severity.ERROR or entry.name in (Rule.THINKING_LOST, Rule.ERROR_HIDDEN):
        parts.append(fill(f"A model that loses its thinking has to work it out again. {cost()}", 100))
    show("\n\n".join(parts) + "\n")
