"""JSON in, with each fault worded as the API words it."""

import re
from typing import Any, TypeVar

import msgspec

from prefixkeep.rules.canonical import MAX_NESTING, Malformed

T = TypeVar("T")


def decode_json(data: bytes | str, shape: type[T] | Any = Any) -> T | Any:
    try:
        return msgspec.json.decode(data, type=shape)
    except msgspec.ValidationError as error:
        raise malformed(error) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Malformed("", f"The request body is not valid JSON: {error}") from None
    except RecursionError:
        raise Malformed("", f"The request body is nested more than {MAX_NESTING} levels deep") from None


def malformed(error: msgspec.ValidationError, within: str = "") -> Malformed:
    """Words a msgspec error as the API would: `messages.0.role: Field required`."""
    problem, _, place = str(error).partition(" - at `$")
    steps = [within, *re.findall(r"[^.\[\]`]+", place)]
    if named := re.fullmatch(r"Object (missing required|contains unknown) field `(.*)`", problem, re.DOTALL):
        steps.append(named[2])
        problem = "Field required" if named[1] == "missing required" else "Extra inputs are not permitted"
    return Malformed(".".join(step for step in steps if step), problem)
