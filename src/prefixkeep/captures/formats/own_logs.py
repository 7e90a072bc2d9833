"""A team's own log, whose bodies are where `--request-field` and `--response-field` say."""

from typing import Any

import msgspec

from prefixkeep.captures.formats.base import Format, Logged, first, text_at, unreadable
from prefixkeep.captures.formats.bodies import chat_entries, is_chat_body, is_request_body
from prefixkeep.captures.formats.recorders import stored_response
from prefixkeep.history.body import decode_json
from prefixkeep.rules.canonical import Malformed
from prefixkeep.support.json_values import dict_or_empty
from prefixkeep.wire.call import Call, Unchecked


class OwnLog(Format):
    name = "your own log"

    def fits(self, record: Any) -> bool:
        fields = self.surroundings.fields
        has_request = field_at(record, fields.request) is not None
        return has_request or (fields.request is not None and "claude" in self._answering_model(record))

    def _answering_model(self, record: Any) -> str:
        response = self.surroundings.fields.response
        return str(field_at(record, f"{response}.model") or "").lower() if response else ""

    def read(self, record: Any, document: Any) -> list[Logged]:
        fields, found = self.surroundings.fields, self.surroundings.on_field_found
        body = field_at(record, fields.request)
        if body is None:  # the logger has left it out
            return [unreadable(Unchecked.NO_BODY, self._answering_model(record), Call(b""))]
        found(str(fields.request))
        if isinstance(body, str):
            try:
                body = decode_json(body.encode())
            except Malformed:
                raise Malformed("", f"{fields.request} is not whole JSON text") from None
        model = text_at(body, "model")
        no_body = Malformed("", f"{fields.request} is no request body, which is an object with `messages`")
        if not isinstance(body, dict):
            raise no_body
        stored = field_at(record, fields.response)
        if stored is not None:
            found(str(fields.response))
        response = stored_response(stored, None)
        call = Call(msgspec.json.encode(body), response, time=text_at(record, "time timestamp") or None)
        if is_chat_body(body) or first(response, "choices"):
            return chat_entries(body, call)
        if is_request_body(body):
            return [Logged(call, response_lost=bool(stored) and response is None)]
        if "claude" in model.lower() or (not model and "messages" in body):
            return [unreadable(Unchecked.ABRIDGED, model, call)]
        if not model:
            raise no_body
        return []


def field_at(value: Any, path: str | None) -> Any:
    """Follows a path of keys, which may hold dots, and of indexes. JSON text on the way is decoded."""
    if path is None:
        return None
    if not path.strip("."):
        return value
    if isinstance(value, str):
        try:
            value = decode_json(value.encode())
        except Malformed:
            return None
    steps = path.lstrip(".").split(".")
    if isinstance(value, list):
        value = {str(index): item for index, item in enumerate(value)}
    for count in range(len(steps), 0, -1):
        if (key := ".".join(steps[:count])) in dict_or_empty(value):
            return field_at(value[key], ".".join(steps[count:]))
    return None
