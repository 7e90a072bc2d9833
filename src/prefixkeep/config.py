"""What a user can set: `[tool.prefixkeep]` in pyproject.toml, and a file of further models."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from prefixkeep.findings.catalog import RULES
from prefixkeep.rules.models import Model, Models
from prefixkeep.wire.decoding import malformed

T = TypeVar("T")

REMEMBERED_REQUESTS = 1000  # by the doors that run for ever


class ConfigError(ValueError):
    pass


class Settings(Struct, frozen=True):
    strict: bool = False
    ignore: frozenset[str] = frozenset()
    as_model: str | None = None
    models: Models = field(default_factory=Models)
    grid: bool = False  # note each block's state in each request, for the HTML report
    keep: int | None = None  # how many requests and findings a door that runs for ever remembers
    allow_unchecked: float = 0  # the percentage of requests that may go unchecked in a pass


class Config(Struct, rename="kebab", forbid_unknown_fields=True):
    strict: bool = False
    ignore: list[str] = []
    as_model: str | None = None
    no_content: bool = False
    format: Literal["text", "json", "junit", "html"] = "text"
    models: str | None = None
    allow_unchecked: Annotated[float, Meta(ge=0, le=100)] = 0


class _ModelsFile(Struct, forbid_unknown_fields=True):
    models: dict[str, dict[str, Any]] = {}
    aliases: dict[str, str] = {}


def find_config(start: Path) -> Config:
    """From the nearest pyproject.toml at or above `start`."""
    path = next(
        (found for folder in (start, *start.parents) if (found := folder / "pyproject.toml").is_file()), None
    )
    if path is None:
        return Config()
    tool = _read_toml(path).get("tool")
    table = tool.get("prefixkeep", {}) if isinstance(tool, dict) else {}
    if isinstance(table, dict):
        table = {key.replace("_", "-"): value for key, value in table.items()}
    config = _convert(table, Config, path, "tool.prefixkeep")
    check_rules(config.ignore, f"{path}: tool.prefixkeep.ignore: ")
    config.models = str(path.parent / config.models) if config.models else None
    return config


def to_settings(config: Config, *, grid: bool = False, keep: int | None = None) -> Settings:
    models = _read_models(Path(config.models)) if config.models else Models()
    check_rules(config.ignore)
    if config.as_model and not models.find(config.as_model).listed:
        checking = ", ".join(model.id for model in models.listed() if model.checks)
        raise ConfigError(
            f"as-model: {config.as_model!r} is not in the model table. These run the check: {checking}"
        )
    return Settings(
        config.strict, frozenset(config.ignore), config.as_model, models, grid, keep, config.allow_unchecked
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
        like = Models(added).find(str(fields.pop("like", "")))
        if not like.listed:
            raise ConfigError(f"{path}: models.{name}.like: should name a model that is in the table")
        inherited = msgspec.structs.asdict(like) | {"id": name, "read_by": None}
        added.append(_convert(inherited | fields, Model, path, f"models.{name}"))
    return Models(added, document.aliases)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _convert(value: object, shape: type[T], path: Path, within: str) -> T:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{path}: {malformed(error, within)}") from None
