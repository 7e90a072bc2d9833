"""Bedrock's exceptions, as its service model has them."""

from prefixkeep.rules.canonical import JSON
from prefixkeep.wire.errors import ApiError

EXCEPTIONS = {
    400: "ValidationException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    424: "ModelErrorException",
    429: "ThrottlingException",
    500: "InternalServerException",
    503: "ServiceUnavailableException",
}
IN_CONVERSE_STREAM = {
    400: "validationException",
    429: "throttlingException",
    500: "internalServerException",
    503: "serviceUnavailableException",
}
IN_STREAM = IN_CONVERSE_STREAM | {408: "modelTimeoutException"}
OTHER_IN_STREAM = "modelStreamErrorException"
_NEAREST = {401: 403, 502: 503, 504: 408, 529: 503}


class BedrockError(ApiError):
    """A refusal by Bedrock itself, before the model has seen the request."""


def aws_status(status: int) -> int:
    return status if status in EXCEPTIONS else _NEAREST.get(status, 400 if status < 500 else 500)


def aws_message(error: ApiError) -> str:
    from_model = error.status == 400 and not isinstance(error, BedrockError)
    return f"The model returned the following errors: {error.message}" if from_model else error.message


def read_exception(name: str, payload: JSON) -> JSON | None:
    """Returns a stream's exception as a Claude API error, and None for any other event."""
    if not name.endswith("Exception"):
        return None
    status = {"validationException": 400, "throttlingException": 429}.get(name, 500)
    return ApiError(str(payload.get("message") or payload.get("Message") or ""), status).body()
