"""Files that hold traffic in a form that we do not read."""

import re
from typing import Any, ClassVar

from prefixkeep.captures.formats.base import RECORD_INSTEAD, CannotJudge, Logged, TextFormat
from prefixkeep.captures.formats.traces import LACKS_BODIES, Langfuse
from prefixkeep.support.regex import lazy_regex


class Unusable(TextFormat):
    sign: ClassVar[re.Pattern[bytes]]
    advice: ClassVar[str]

    def fits(self, record: Any) -> bool:
        return bool(self.sign.search(record))

    def read(self, record: Any, document: Any) -> list[Logged]:
        raise CannotJudge(f"{self.name}{self.advice}")


class MitmproxyFlows(Unusable):
    name = "a mitmproxy flow file"
    sign = lazy_regex(rb"\d+:\d+:[a-z_]+[;,]")
    advice = "; export it as HAR, with `mitmdump -nr FILE --set hardump=traffic.har`"

    def fits(self, record: Any) -> bool:
        return bool(self.sign.match(record))


class TypeScriptDebugLog(Unusable):
    name = "the TypeScript SDK's debug log"
    sign = lazy_regex(rb"\[log_(?<![^\n]\[log_)[0-9a-f]{6}\] sending request")  # This is far faster than ^.
    advice = f", which abbreviates the bodies; {RECORD_INSTEAD}"


class LangfuseTable(Unusable):
    name = f"{Langfuse.name} in CSV"
    advice = LACKS_BODIES

    def fits(self, record: Any) -> bool:
        columns = {name.strip(b'"\r') for name in record[:4096].partition(b"\n")[0].split(b",")}
        return {b"traceId", b"input", b"output"} <= columns and b"claude" in record
