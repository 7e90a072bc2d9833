"""What a user can set: prefixkeep.toml or `[tool.prefixkeep]`, and a file of further models."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from prefixkeep.changes.repair_rules import NO_RULES, RepairRules
from prefixkeep.findings.baseline import Baseline, BaselineError, read_baseline
from prefixkeep.findings.catalog import RULES
from prefixkeep.findings.finding import Finding
from prefixkeep.history.body import malformed
from prefixkeep.rules.models import Model, Models

T = TypeVar("T")

REMEMBERED_REQUESTS = 1000  # by whatever runs for ever


class ConfigError(ValueError):
    pass


class Settings(Struct, frozen=True):
    """What judging and reporting depend on, with any files read."""

    strict: bool = False
    ignore: frozenset[str] = frozenset()
    as_model: str | None = None
    models: Models = field(default_factory=Models)
    grid: bool = False  # note each block's state in each request, for the HTML report
    keep: int | None = None  # how many requests and findings to remember where the traffic has no end
    allow_unchecked: float = 0  # the percentage of requests that may go unchecked in a pass
    check_cache: bool = False
    baseline: Baseline | None = None
    repair_rules: RepairRules = NO_RULES
    drafts_rules: bool = False  # gather what rules can be drafted from

    def accepts(self, finding: Finding) -> bool:
        return finding.rule in self.ignore or bool(self.baseline and self.baseline.accepts(finding))


class Config(Struct, rename="kebab", forbid_unknown_fields=True):
    """The keys of the settings file."""

    strict: bool = False
    ignore: list[str] = []
    as_model: str | None = None
    no_content: bool = False
    format: Literal["text", "json", "junit", "html", "sarif"] = "text"
    models: str | None = None
    allow_unchecked: Annotated[float, Meta(ge=0, le=100)] = 0
    check_cache: bool = False
    baseline: str | None = None
    repair_rules: str | None = None
    explore: bool = False
    timeout: Annotated[float, Meta(gt=0)] | None = None
    max_requests: Annotated[int, Meta(ge=1)] | None = None
    call: list[str] = []
    skip: list[str] = []
    intercept: list[str] = []
    turns: Annotated[int, Meta(ge=0)] | None = None
    again: str | None = None
    skip_pass: list[str] = []
    writable: list[str] = []
    allow: list[str] = []


class _ModelsFile(Struct, forbid_unknown_fields=True):
    models: dict[str, dict[str, Any]] = {}
    aliases: dict[str, str] = {}


def find_config(start: Path) -> Config:
    """Reads the prefixkeep.toml, or else the pyproject.toml, of the nearest folder at or above `start`."""
    for folder in (start, *start.parents):
        for name in ("prefixkeep.toml", "pyproject.toml"):
            if (folder / name).is_file():
                return _read_config(folder / name)
    return Config()


def _read_config(path: Path) -> Config:
    table, within = _read_toml(path), ""
    if path.name == "pyproject.toml" or table.keys() == {"tool"}:  # the table may have been moved as it was
        tool, within = table.get("tool"), "tool.prefixkeep"
        table = tool.get("prefixkeep", {}) if isinstance(tool, dict) else {}
    if isinstance(table, dict):
        table = {key.replace("_", "-"): value for key, value in table.items()}
    config = _convert(table, Config, path, within)
    check_rules(config.ignore, f"{path}: {within}{'.' if within else ''}ignore: ")
    config.models = str(path.parent / config.models) if config.models else None
    config.baseline = str(path.parent / config.baseline) if config.baseline else None
    config.writable = [str(path.parent / Path(each).expanduser()) for each in config.writable]
    config.repair_rules = str(path.parent / config.repair_rules) if config.repair_rules else None
    return config


def to_settings(config: Config, *, updating: bool = False) -> Settings:
    """Reads the files that `config` names. A baseline that we are `updating` need not exist yet."""
    models = _read_models(Path(config.models)) if config.models else Models()
    check_rules(config.ignore)
    if config.as_model and not models.find(config.as_model).listed:
        checking = ", ".join(model.id for model in models.listed() if model.checks)
        raise ConfigError(
            f"as-model: {config.as_model!r} is not in the model table. These run the check: {checking}"
        )
    try:
        baseline = read_baseline(config.baseline, may_be_new=updating) if config.baseline else None
    except BaselineError as error:
        raise ConfigError(str(error)) from None
    return Settings(
        strict=config.strict,
        ignore=frozenset(config.ignore),
        as_model=config.as_model,
        models=models,
        allow_unchecked=config.allow_unchecked,
        check_cache=config.check_cache,
        baseline=baseline,
    )


def check_rules(names: Iterable[str], place: str = "") -> None:
    for name in names:
        if name not in RULES:
            from difflib import get_close_matches

            similar = "".join(f" Did you mean '{match}'?" for match in get_close_matches(name, RULES, 1))
            raise ConfigError(f"{place}there is no rule {name!r}.{similar} `prefixkeep explain` lists them.")


def _read_models(path: Path) -> Models:
    document = _convert(_read_toml(path), _ModelsFile, path, "")
    added: list[Model] = []
    for name, fields in document.models.items():
        like = Models(added).find(str(fields.pop("like", name)))
        if not like.listed:
            raise ConfigError(f"{path}: models.{name}.like: should name a model that is in the table")
        # A model that is only like another does not have its readers or its prices.
        own = {} if like.id == name else {"id": name, "read_by": None, "prices": None}
        inherited = msgspec.to_builtins(like) | own
        added.append(_convert(inherited | fields, Model, path, f"models.{name}"))
    return Models(added, document.aliases)


def _read_toml(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _convert(value: object, shape: type[T], path: Path, within: str) -> T:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{path}: {malformed(error, within)}") from None
