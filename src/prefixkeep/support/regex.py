"""Regular expressions that cost nothing until they are used. Compiling them all would slow every start."""

import re
from typing import Any, AnyStr, cast


class _Lazy:
    def __init__(self, source: str | bytes, flags: int) -> None:
        self._source, self._flags = source, flags

    def __getattr__(self, name: str) -> Any:
        value = getattr(re.compile(self._source, self._flags), name)
        setattr(self, name, value)  # so that it is found at once from now on
        return value


def lazy_regex(source: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Returns a pattern that compiles on first use. Call its methods, since `re`'s functions refuse it."""
    return cast(re.Pattern[AnyStr], _Lazy(source, flags))
