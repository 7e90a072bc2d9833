"""Lays the command line over the settings file. A repeated option adds to its setting, and any other wins."""

import shlex
from pathlib import Path
from typing import Any

import click
from msgspec import field
from msgspec.structs import asdict, replace

from prefixkeep.changes.repair_rules import RulesError, read_rules
from prefixkeep.cli import report_file
from prefixkeep.cli.console import explained
from prefixkeep.cli.options import as_typed
from prefixkeep.config import REMEMBERED_REQUESTS, Config, ConfigError, Settings, find_config, to_settings

# The options that a report names: those that shape the verdict, and those that shape the traffic.
_NAMED_IN_REPORTS = (
    *("strict", "check_cache", "as_model", "ignore", "allow_unchecked", "baseline", "models", "repair_rules"),
    *("explore", "repair", "old_account", "keep_going", "script", "seed", "tool_rounds", "multi_block"),
    *("token_scale", "timeout", "max_requests", "add_beta", "turns", "skip_pass", "unconfined"),
)


class Choices(Config):
    """A field has the name of its option. Those that are added here are not in the settings file."""

    output: str | None = None
    source: list[str] = field(default_factory=list)
    update_baseline: bool = False
    update_repair_rules: bool = False
    only: str | None = None  # --pass
    upstream: str | None = None
    unconfined: bool = False
    settings: Settings = field(default_factory=Settings)  # for the judge, with the named files read

    def in_force(self) -> list[str]:
        """Returns the options as they would be typed, whether they were or come from the settings."""
        context, unset, uses = click.get_current_context(), Choices(), []
        options = {each.name: each for each in context.command.params}
        for name in _NAMED_IN_REPORTS:
            if option := options.get(name):
                value = getattr(self, name, context.params[name])
                if value is not None and value is not False and value != getattr(unset, name, option.default):
                    uses += as_typed(option, value)
        return list(map(shlex.join, uses))


def take_choices(given: dict[str, Any], *, grid: bool = False, for_ever: bool = False) -> Choices:
    """Takes the options that `Choices` has out of `given`, and checks the files that they name."""
    with explained(ConfigError, RulesError):
        choices = Choices(**asdict(find_config(Path.cwd())))
        for name in {"as_model", "baseline", "repair_rules"} - given.keys():  # not for every command
            setattr(choices, name, None)
        for name in given.keys() & Choices.__struct_fields__:
            if isinstance(value := given.pop(name), tuple):
                getattr(choices, name).extend(value)
            elif value is not None:
                setattr(choices, name, value)
        updating, drafting = choices.update_baseline, choices.update_repair_rules
        if updating and not choices.baseline:
            raise click.UsageError("--update-baseline needs --baseline FILE, or `baseline` in the settings")
        if drafting and not choices.repair_rules:
            raise click.UsageError(
                "--update-repair-rules needs --repair-rules FILE, or `repair-rules` in the settings"
            )
        rules = read_rules(choices.repair_rules, given.get("repair_keep", ()), may_be_new=drafting)
        choices.settings = replace(
            to_settings(choices, updating=updating),
            grid=grid or choices.format == "html",
            keep=REMEMBERED_REQUESTS if for_ever else None,
            repair_rules=rules,
            drafts_rules=drafting,
        )
    inputs = {"--models": choices.models, "--script": given.get("script"), "--replay": given.get("replay")}
    inputs |= {"--baseline": choices.baseline, "--repair-rules": choices.repair_rules}
    report_file.refuse_overlap("--record", given.get("record"), inputs)
    report_file.refuse_overlap("--output", choices.output, inputs | {"--record": given.get("record")})
    report_file.refuse_capture(choices.output)
    return choices
