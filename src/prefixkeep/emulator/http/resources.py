"""Models, files, message batches and Google's tokens over HTTP."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

import msgspec
from msgspec import Meta, Raw, Struct
from msgspec.structs import replace
from starlette.applications import Starlette
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route, Router
from starlette.types import Message, Scope, Send

from prefixkeep.emulator.environment import DUMMY_KEY, TOKEN_PATH
from prefixkeep.emulator.features.files import FILE_ID_PREFIX, File
from prefixkeep.emulator.service import Service
from prefixkeep.emulator.validation.parameters import find_model
from prefixkeep.history.body import decode_json
from prefixkeep.rules.canonical import JSON, Malformed, digest
from prefixkeep.rules.models import Model
from prefixkeep.rules.platforms import Platform
from prefixkeep.support.memo import Memo
from prefixkeep.wire import routes
from prefixkeep.wire.call import Call, now
from prefixkeep.wire.errors import ApiError, unsupported
from prefixkeep.wire.exchange import Kind

_BATCH_ROUTE = routes.Route(Kind.BATCH, Platform.API)
_BASES = ("/v1", "/anthropic/v1", "/foundry/anthropic/v1", "")
_BATCH_BYTES = 64 * 2**20
_OUTCOMES = ("processing", "succeeded", "errored", "canceled", "expired")


class _Item(Struct):
    custom_id: Annotated[str, Meta(pattern=r"^[a-zA-Z0-9_-]{1,64}$")]
    params: Raw


class _NewBatch(Struct):
    requests: Annotated[list[_Item], Meta(min_length=1, max_length=100_000)]


class _Batch(Struct):
    """Its items are answered at once, and it ends when it is first looked at again."""

    id: str
    account: str
    results: dict[str, JSON]
    created_at: str
    canceled_at: str | None = None
    ended_at: str | None = None

    def view(self, request: Request) -> JSON:
        counts = dict.fromkeys(_OUTCOMES, 0)
        for result in self.results.values():
            counts[result["type"] if self.ended_at else "processing"] += 1
        status = "canceling" if self.canceled_at else "in_progress"
        results_url = f"{request.base_url}v1/messages/batches/{self.id}/results"
        return {
            "id": self.id,
            "type": "message_batch",
            "processing_status": "ended" if self.ended_at else status,
            "request_counts": counts,
            "created_at": self.created_at,
            "expires_at": (datetime.fromisoformat(self.created_at) + timedelta(days=1)).isoformat(),
            "ended_at": self.ended_at,
            "cancel_initiated_at": self.canceled_at,
            "archived_at": None,
            "results_url": results_url if self.ended_at else None,
        }

    def ended(self) -> "_Batch":
        self.ended_at = self.ended_at or now()
        return self


class Resources:
    def __init__(self, service: Service) -> None:
        self._service, self._engine = service, service.engine
        self._files = service.engine.validator.files
        self._batches: Memo[str, _Batch] = Memo(_BATCH_BYTES)
        table = (
            ("GET", "/models", self.list_models),
            ("GET", "/models/{id}", self.get_model),
            ("POST", "/files", self.upload_file),
            ("GET", "/files", self.list_files),
            ("GET", "/files/{id}", self.get_file),
            ("GET", "/files/{id}/content", self.download_file),
            ("DELETE", "/files/{id}", self.delete_file),
            ("POST", "/messages/batches", self.create_batch),
            ("GET", "/messages/batches", self.list_batches),
            ("GET", "/messages/batches/{id}", self.get_batch),
            ("GET", "/messages/batches/{id}/results", self.batch_results),
            ("POST", "/messages/batches/{id}/cancel", self.cancel_batch),
        )
        own = [Route(path, endpoint, methods=[method]) for method, path, endpoint in table]
        mounts = [Mount(base, Router(own, redirect_slashes=False)) for base in _BASES]
        self._app = Starlette(
            routes=[Route(TOKEN_PATH, self.issue_token, methods=["POST"]), *mounts],
            exception_handlers=dict.fromkeys((ApiError, Malformed, HTTPException), self.refuse),
        )

    async def serve(self, call: Call, scope: Scope, send: Send) -> None:
        """Answers a call whose body has been read. An endpoint finds it as `request["call"]`."""

        async def replay() -> Message:
            return {"type": "http.request", "body": call.request}

        await self._app({**scope, "call": call}, replay, send)

    async def refuse(self, request: Request, fault: Exception) -> Response:
        if isinstance(fault, HTTPException) and fault.status_code in (404, 405):
            error = unsupported(f"{request.method} {request['path']}", 404)
        else:
            error = fault if isinstance(fault, ApiError) else ApiError(str(getattr(fault, "detail", fault)))
        if request.method == "POST":
            self._service.refuse(error, request["call"])
        return _json(error.body(), error.status)

    async def issue_token(self, request: Request) -> Response:
        return _json({"access_token": DUMMY_KEY, "token_type": "Bearer", "expires_in": 86_400})

    async def list_models(self, request: Request) -> Response:
        return _page([_model_info(model) for model in self._engine.options.models.listed()], request)

    async def get_model(self, request: Request) -> Response:
        model = find_model(request.path_params["id"], Platform.API, self._engine.options.models)
        return _json(_model_info(model))

    async def upload_file(self, request: Request) -> Response:
        async with request.form(max_files=1) as form:
            upload = form.get("file")
            if not isinstance(upload, UploadFile):
                raise ApiError("file: Field required")
            data = await upload.read()
        metadata = {
            "id": FILE_ID_PREFIX + self._engine.responder.unique(digest(data[:1024])).hex(),
            "type": "file",
            "filename": upload.filename or "unnamed",
            "mime_type": upload.content_type or "application/octet-stream",
            "size_bytes": len(data),
            "created_at": now(),
            "downloadable": True,
        }
        self._files.add(File(metadata, request["call"].account, data))
        return _json(metadata)

    async def list_files(self, request: Request) -> Response:
        files = self._files.of(request["call"].account)
        return _page(_newest_first([file.metadata for file in files]), request)

    async def get_file(self, request: Request) -> Response:
        return _json(self._file(request).metadata)

    async def download_file(self, request: Request) -> Response:
        return Response(self._file(request).data, media_type="application/octet-stream")

    async def delete_file(self, request: Request) -> Response:
        file = self._file(request)
        file.deleted, file.data = True, b""
        return _json({"id": file.metadata["id"], "type": "file_deleted"})

    async def create_batch(self, request: Request) -> Response:
        items: list[_Item] = decode_json(await request.body(), _NewBatch).requests
        if len({item.custom_id for item in items}) < len(items):
            raise ApiError("requests: `custom_id` values must be unique within a batch")
        results = {item.custom_id: await self._answer_item(request, bytes(item.params)) for item in items}
        batch = _Batch(
            f"msgbatch_pk{self._engine.responder.unique().hex()}", request["call"].account, results, now()
        )
        self._batches.put(batch.id, batch, 4 * len(msgspec.json.encode(results)))
        return _json(batch.view(request))

    async def list_batches(self, request: Request) -> Response:
        own = [batch for batch in self._batches.remembered() if batch.account == request["call"].account]
        return _page(_newest_first([batch.ended().view(request) for batch in own]), request)

    async def get_batch(self, request: Request) -> Response:
        return _json(self._batch(request).ended().view(request))

    async def batch_results(self, request: Request) -> Response:
        results = self._batch(request).ended().results
        lines = [{"custom_id": custom_id, "result": result} for custom_id, result in results.items()]
        return Response(msgspec.json.Encoder().encode_lines(lines), media_type="application/x-jsonl")

    async def cancel_batch(self, request: Request) -> Response:
        batch = self._batch(request)
        if batch.ended_at:
            raise ApiError(f"Batch {batch.id} has already ended and cannot be canceled")
        batch.canceled_at = now()
        batch.results = {custom_id: {"type": "canceled"} for custom_id in batch.results}
        return _json(batch.view(request))

    async def _answer_item(self, request: Request, raw: bytes) -> JSON:
        answer = await self._service.receive(replace(request["call"], request=raw), _BATCH_ROUTE)
        if answer.error:
            return {"type": "errored", "error": answer.error.body()}
        return {"type": "succeeded", "message": answer.message}

    def _file(self, request: Request) -> File:
        return self._files.get(request.path_params["id"], request["call"].account)

    def _batch(self, request: Request) -> _Batch:
        batch = self._batches.get(request.path_params["id"])
        if batch is None or batch.account != request["call"].account:
            raise ApiError(f"Message batch not found: {request.path_params['id']}", 404)
        return batch


def _json(content: JSON, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type="application/json")


def _model_info(model: Model) -> JSON:
    epoch = datetime.fromtimestamp(0, UTC)  # the API's value for an unknown release date
    return {
        "type": "model",
        "id": model.id,
        "display_name": model.id,
        "created_at": epoch,
        "lifecycle": "active",
    }


def _newest_first(items: list[JSON]) -> list[JSON]:
    return sorted(items, key=lambda item: item["created_at"])[::-1]


def _page(items: list[JSON], request: Request) -> Response:
    query, ids = request.query_params, [item["id"] for item in items]
    limit = query.get("limit", "20")
    if not (limit.isdecimal() and len(limit) < 5 and 1 <= int(limit) <= 1000):
        raise ApiError("limit: Input should be between 1 and 1000")
    if (before := query.get("before_id")) in ids:
        rest = items[: ids.index(before)]
        page = rest[-int(limit) :]
    else:
        after = query.get("after_id") or query.get("page")
        rest = items[ids.index(after) + 1 :] if after in ids else items
        page = rest[: int(limit)]
    first, last = (page[0]["id"], page[-1]["id"]) if page else (None, None)
    more = len(rest) > len(page)
    return _json(
        {
            "data": page,
            "has_more": more,
            "first_id": first,
            "last_id": last,
            "next_page": last if more else None,
        }
    )
