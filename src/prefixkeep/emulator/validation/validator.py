"""Runs the checks on a request in the API's order, which decides the error that wins."""

from msgspec import Struct, field

from prefixkeep.emulator.features import compaction, resumption, threads
from prefixkeep.emulator.features.context_management import Strategy, read_strategies
from prefixkeep.emulator.features.files import Files
from prefixkeep.emulator.features.toolbox import available_tools, list_mcp_tools
from prefixkeep.emulator.incoming import Incoming
from prefixkeep.emulator.script import Script
from prefixkeep.emulator.signer import Signer
from prefixkeep.emulator.validation import cache_markers, parameters
from prefixkeep.emulator.validation.outline import Outline, Outlines
from prefixkeep.history.parse import Parser, Request
from prefixkeep.rules.canonical import JSON, Malformed
from prefixkeep.rules.models import Model, Models
from prefixkeep.rules.platforms import Platform
from prefixkeep.rules.prefix import Transcript
from prefixkeep.wire.errors import ApiError
from prefixkeep.wire.exchange import Kind


class Accepted(Struct):
    """A request that can be judged. One that is `invalid` is judged too, since an edit may be the reason."""

    incoming: Incoming
    request: Request
    transcript: Transcript
    model: Model
    thread: threads.Thread | None
    invalid: ApiError | None = None
    outline: Outline = field(default_factory=Outline)
    tools: dict[str, JSON] = {}
    strategies: list[Strategy] = []
    listings: dict[str, bytes] = {}
    pins: list[JSON] = []


class Validator:
    def __init__(self, models: Models, script: Script, parser: Parser, signer: Signer) -> None:
        self._models, self._script, self._parser, self._signer = models, script, parser, signer
        self.files, self.threads, self._outlines = Files(), threads.Threads(), Outlines(parser.tree)

    def accept(self, incoming: Incoming) -> Accepted:
        """Raises `ApiError` or `Malformed` for a request that cannot even be judged."""
        model = parameters.find_model(incoming.model, incoming.platform, self._models)
        request = self._parser.parse(incoming.body)
        thread = self.threads.find(incoming, request)
        earlier = thread.transcript if thread else None
        transcript = self._parser.transcript(request, self._signer.summary, earlier)
        accepted = Accepted(incoming, request, transcript, model, thread)
        try:
            self._validate(accepted)
        except (ApiError, Malformed) as error:
            accepted.invalid = ApiError.of(error)
        return accepted

    def _validate(self, accepted: Accepted) -> None:
        incoming, model, transcript = accepted.incoming, accepted.model, accepted.transcript
        body, tools = incoming.body, transcript.tools
        parameters.check_parameters(incoming, model)
        parameters.check_fallbacks(incoming, self._models)
        parameters.check_tools(tools)
        outline = accepted.outline = self._outlines.of(transcript.tail)
        accepted.strategies = read_strategies(incoming, model, outline)
        if body.thread is not None:
            threads.check_supported(incoming, accepted.strategies)
        if body.compaction is not None and incoming.kind is not Kind.COUNT:
            compaction.check_request(incoming, body.compaction, model, outline)
        resumes = resumption.check_request(incoming, transcript, outline, self._signer)
        parameters.check_history(incoming, model, outline, resumes)
        if incoming.platform is Platform.CONVERSE:
            parameters.check_converse(incoming, transcript)
        if accepted.thread is None:  # the markers of a thread's earlier requests do not add up
            cache_markers.check_all(accepted.request, outline.cache_markers)
        self.files.check_exist(outline.files, incoming.call.account)
        accepted.tools = available_tools(tools, outline)
        scripted = self._script.mcp_servers
        accepted.listings, accepted.pins = list_mcp_tools(incoming, tools, accepted.tools, outline, scripted)
