"""One request's way through the emulator: validate, judge, refuse or reply, sign. No HTTP here."""

import time
from functools import partial

from msgspec import Struct, field
from msgspec.structs import replace

from prefixkeep.emulator import refusals
from prefixkeep.emulator.features import compaction, resumption, threads
from prefixkeep.emulator.features.context_management import Compact, Strategy, read_strategies
from prefixkeep.emulator.features.files import Files
from prefixkeep.emulator.features.toolbox import available_tools, hidden_tools, list_mcp_tools
from prefixkeep.emulator.incoming import Incoming
from prefixkeep.emulator.options import Options
from prefixkeep.emulator.replies.prompt import Prompt
from prefixkeep.emulator.replies.responder import Responder
from prefixkeep.emulator.replies.usage import (
    cached_usage,
    head_tokens,
    input_tokens,
    input_transformations,
    usage,
)
from prefixkeep.emulator.script import Script, Step
from prefixkeep.emulator.signer import Signer
from prefixkeep.emulator.validation import cache_markers, converse, parameters
from prefixkeep.emulator.validation.outline import (
    Outline,
    Outlines,
    block_tokens,
    unanswered_calls,
)
from prefixkeep.history.body import decode_json
from prefixkeep.history.cache import Cache, Layout, prompt_of, unmarked_tokens
from prefixkeep.history.cache_points import BYTES_PER_TOKEN
from prefixkeep.history.memory import History
from prefixkeep.history.parse import Request
from prefixkeep.rules.binding import BoundReply, Fetched, bind_reply, bind_summary
from prefixkeep.rules.canonical import JSON, Malformed
from prefixkeep.rules.content import THINKING_TYPES, Block
from prefixkeep.rules.judge import Judgement, Recipient, judge
from prefixkeep.rules.models import Model
from prefixkeep.rules.platforms import Platform
from prefixkeep.rules.prefix import Transcript
from prefixkeep.rules.prices import Usage
from prefixkeep.wire import betas
from prefixkeep.wire.accounts import account_label
from prefixkeep.wire.errors import ApiError
from prefixkeep.wire.exchange import Kind

_DEFAULT_FALLBACK = "claude-opus-4-8"
_ASSUMED_CACHE_MINIMUM = 512  # where none is published
_UNSCRIPTED = Step()
_FAULTS = {429: "Rate limited (scripted)", 529: "Overloaded"}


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


class Answer(Struct):
    judgement: Judgement | None = None
    error: ApiError | None = None
    message: JSON = {}
    opening: JSON = {}  # what `message_start` says differently
    bound: BoundReply | None = None
    step: Step | None = None


class Engine:
    def __init__(self, options: Options, script: Script) -> None:
        self.options, self.script = options, script
        self.responder = Responder(options)
        self.files = Files()
        self.signer, self._cache = Signer(), Cache()
        self.history = History(ledger=self.signer)  # the service's auditor adds the replies
        self.parser, self._outlines = self.history.parser, Outlines(self.history.tree)
        self._threads = threads.Threads()
        self._links = [{*map(account_label, keys)} for keys in options.linked_keys]

    def accept(self, incoming: Incoming) -> Accepted:
        """Raises `ApiError` or `Malformed` for a request that cannot even be judged."""
        incoming.strict = self.options.strict
        model = parameters.find_model(incoming.model, incoming.platform, self.options.models)
        request = self.parser.parse(incoming.body)
        thread = self._threads.find(incoming, request)
        transcript = self.parser.transcript(
            request, self.signer.summary, thread.transcript() if thread else None
        )
        accepted = Accepted(incoming, request, transcript, model, thread)
        try:
            self._validate(accepted)
        except (ApiError, Malformed) as error:
            accepted.invalid = ApiError.of(error)
        return accepted

    def _validate(self, accepted: Accepted) -> None:
        incoming, model, tools = accepted.incoming, accepted.model, accepted.transcript.tools
        parameters.check_parameters(incoming, model)
        parameters.check_fallbacks(incoming, self.options.models)
        parameters.check_tools(tools)
        outline = accepted.outline = self._outlines.of(accepted.transcript.tail)
        accepted.strategies = read_strategies(incoming, model, outline)
        threads.check_supported(incoming, accepted.strategies)
        if incoming.body.compaction is not None and incoming.kind is not Kind.COUNT:
            compaction.check_request(incoming, incoming.body.compaction, model, outline)
        resumes = resumption.check_request(incoming, accepted.transcript, outline, self.signer)
        parameters.check_history(incoming, model, outline, resumes)
        converse.check_request(incoming, accepted.transcript)
        if accepted.thread is None:  # the markers of a thread's earlier requests do not add up
            cache_markers.check_all(accepted.request, outline.cache_markers, incoming.body.cache_control)
        self.files.check_exist(outline.files, incoming.account)
        accepted.tools = available_tools(tools, outline)
        scripted = self.script.mcp_servers
        accepted.listings, accepted.pins = list_mcp_tools(incoming, tools, accepted.tools, outline, scripted)

    def answer(self, accepted: Accepted, urls: Fetched) -> Answer:
        fetched = {**urls, **accepted.listings}
        answer = Answer(judgement := self._judge(accepted, accepted.model, fetched))
        try:
            self._enforce(accepted, judgement)
            if accepted.incoming.kind is Kind.COUNT:
                answer.message = self._count(accepted, judgement)
                return answer
            hidden = hidden_tools(accepted.transcript.tools, accepted.outline)
            prompt = Prompt(
                accepted.request.body, accepted.model, accepted.transcript, accepted.tools, hidden
            )
            step = answer.step = self._next_step(prompt, accepted)
            self._scripted_fault(accepted, step)
            if accepted.incoming.body.compaction is not None:
                self._summarize(answer, accepted, judgement, prompt, step)
            else:
                self._reply(answer, accepted, judgement, prompt, step)
        except ApiError as error:
            answer.error = error
        return answer

    def _judge(self, accepted: Accepted, model: Model, fetched: Fetched) -> Judgement:
        options, incoming, transcript = self.options, accepted.incoming, accepted.transcript
        behavior = accepted.request.behavior
        lenient = behavior is None and options.old_account and not model.always_enforces
        lets_through = lenient or (options.keep_going and behavior != "drop_block")
        recipient = Recipient(
            model,
            options.models,
            incoming.platform,
            incoming.account,
            lets_through,
            options.strict,
            fetched,
            self._same_account,
            assumes_unlisted=True,
        )
        find = partial(self.signer.records, transcript, "")
        return judge(transcript, recipient, find, self.history.walks, is_forged=lambda _: True)

    def _same_account(self, one: str, other: str) -> bool:
        return one == other or any(one in linked and other in linked for linked in self._links)

    def _enforce(self, accepted: Accepted, judgement: Judgement) -> None:
        incoming, outline, behavior = accepted.incoming, accepted.outline, accepted.request.behavior
        error = accepted.invalid or compaction.check_replayed_block(judgement)
        if error := error or refusals.refuse_flaws(judgement, self.options.keep_going):
            raise error
        drops = behavior == "drop_block" or (behavior is None and incoming.kind is Kind.BATCH)
        if judgement.failing and not (drops or judgement.recipient.lets_through):
            raise refusals.refuse_mismatch(
                judgement, self.history.replies, betas.BINDING_CONTROLS in incoming.betas
            )
        # Checked last, so that a window which also cuts a tool round is still reported as the edit it is.
        if outline.unpaired:
            raise ApiError(outline.unpaired)
        if outline.open_calls and (outline.spoke == "user" or incoming.kind is not Kind.COUNT):
            raise ApiError(unanswered_calls(outline))
        # Another request may have continued the thread while this one's URLs were fetched.
        if accepted.thread and accepted.thread.continued:
            raise ApiError(
                "Another request is continuing from this message", code="thread_continue_in_flight"
            )

    def _next_step(self, prompt: Prompt, accepted: Accepted) -> Step:
        script = self.script
        if accepted.request.body.max_tokens == 0:  # it only warms the cache
            return Step(content=[], stop_reason="max_tokens")
        if not (script.steps or script.function):
            return self.responder.unscripted(prompt)
        try:
            step = script.next(prompt.text, lambda: decode_json(accepted.incoming.raw))
        except Exception as error:
            raise ApiError(f"the emulator's script failed: {error!r}") from error
        step = step or self.responder.unscripted(prompt)
        script.mcp_servers |= step.mcp_servers or {}
        return step

    def _scripted_fault(self, accepted: Accepted, step: Step) -> None:
        streamed_in_part = step.cut_after is not None and accepted.incoming.stream
        if step.status and not streamed_in_part:
            unavailable = step.status == 529 and accepted.incoming.body.compaction is not None
            raise scripted_error(step, "compaction_unavailable" if unavailable else None)

    def _input_tokens(self, accepted: Accepted, judgement: Judgement) -> tuple[int, list[JSON], set[Block]]:
        least = self.responder.padding.least_tokens(judgement.transcript, judgement.recipient.model)
        return input_tokens(judgement, accepted.outline, accepted.strategies, self.options.token_scale, least)

    def _serve(self, accepted: Accepted, model: Model, tokens: int, omitted: set[Block]) -> Usage:
        incoming, request = accepted.incoming, accepted.request
        prompt = prompt_of(request, accepted.transcript, model, incoming.platform, incoming.betas)
        if unmarked_tokens(prompt) is not None:
            return Usage(0, 0, tokens)
        minimum = model.cache_minimum or _ASSUMED_CACHE_MINIMUM
        return self._cache.serve(Layout(prompt, omitted), tokens, minimum, time.time(), incoming.account)

    def _count(self, accepted: Accepted, judgement: Judgement) -> JSON:
        tokens, edits, _ = self._input_tokens(accepted, judgement)
        if accepted.incoming.body.context_management is None:
            return {"input_tokens": tokens}
        original = tokens + sum(edit["cleared_input_tokens"] for edit in edits)
        return {"input_tokens": tokens, "context_management": {"original_input_tokens": original}}

    def _summarize(
        self, answer: Answer, accepted: Accepted, judgement: Judgement, prompt: Prompt, step: Step
    ) -> None:
        transcript, content = accepted.transcript, []
        text = step.text or self.responder.summary(prompt)
        if step.content != [] and step.stop_reason is None:
            block = compaction.summary_block(accepted.incoming, transcript, accepted.tools, text)
            summary = bind_summary(transcript, accepted.model, block)
            content = [block | {"signature": self.signer.sign_summary(summary, self.responder.unique())}]
        tokens, _, _ = self._input_tokens(accepted, judgement)
        spent = usage(0, 0) | {
            "iterations": [usage(tokens, len(text) // BYTES_PER_TOKEN) | {"type": "compaction"}]
        }
        stop_reason = "compaction" if content else step.stop_reason or "max_tokens"
        answer.message = self._message(accepted, judgement, content, stop_reason, spent)

    def _reply(
        self, answer: Answer, accepted: Accepted, judgement: Judgement, prompt: Prompt, step: Step
    ) -> None:
        incoming, transcript = accepted.incoming, accepted.transcript
        serving, declined = self._fall_back(answer, accepted, judgement, prompt, step)
        tokens, edits, omitted = self._input_tokens(accepted, serving)
        content, iterations = [*accepted.pins, *declined], []
        # Inflated counts may stay above the trigger, and a summary alone is not summarised again.
        strategies = accepted.strategies if accepted.outline.last_block != "compaction" else []
        compact = next((s for s in strategies if isinstance(s, Compact) and tokens > s.threshold), None)
        if compact:
            block = {"type": "compaction", "content": self.responder.summary(prompt)}
            content.insert(0, block | {"encrypted_content": self.responder.unique().hex()})
            iterations.append(usage(tokens, 20) | {"type": "compaction"})
            tokens = 20 + head_tokens(judgement)
        refused = step.fallback is not None and serving is judgement
        paused = compact is not None and compact.pause_after_compaction
        if not (refused or paused):
            content += self.responder.reply(prompt, step)
        content = incoming.dialect.carried(content)

        first = serving if step.fallback == "sticky" else judgement
        bound = answer.bound = self._sign(first, content)
        calls = "tool_use" in [block.type for block in bound.node.message.blocks]
        stop_reason = (
            "refusal" if refused else "compaction" if paused else "tool_use" if calls else "end_turn"
        )
        served = (
            Usage(0, 0, tokens)
            if compact
            else self._serve(accepted, serving.recipient.model, tokens, omitted)
        )
        spent = cached_usage(served, sum(map(block_tokens, bound.node.message.blocks)))
        if serving is not judgement:
            iterations += (
                [usage(tokens, 0) | {"type": "message", "model": incoming.model}] if declined else []
            )
            iterations.append(spent | {"type": "fallback_message", "model": serving.recipient.model.id})
        elif iterations and not paused:
            iterations.append(spent | {"type": "message"})
        spent |= {"iterations": iterations} if iterations else {}
        message = answer.message = self._message(
            accepted, serving, content, step.stop_reason or stop_reason, spent
        )
        if details := resumption.stop_details(
            incoming, transcript, bound.node, message["stop_reason"], self.signer
        ):
            message["stop_details"] = (message.get("stop_details") or {}) | details
        if incoming.body.context_management is not None:
            message["context_management"] = {"applied_edits": edits}
        if incoming.body.thread is not None and step.cut_after is None:
            if accepted.thread:
                accepted.thread.continued = True
            self._threads.store(message["id"], incoming, transcript, bound.node, accepted.request.weight)

    def _fall_back(
        self, answer: Answer, accepted: Accepted, judgement: Judgement, prompt: Prompt, step: Step
    ) -> tuple[Judgement, list[JSON]]:
        """Returns the judgement for the model that serves the turn, and what precedes its output."""
        fallbacks = accepted.incoming.body.fallbacks
        if step.fallback is None:
            return judgement, []
        begun = self.responder.reply(prompt, _UNSCRIPTED) if step.fallback == "mid_stream" else []
        if not fallbacks:
            return judgement, [block for block in begun if block["type"] != "tool_use"]
        fallback = {"model": _DEFAULT_FALLBACK} if isinstance(fallbacks, str) else fallbacks[0]
        target = prompt.model = self.options.models.find(fallback["model"]).on(accepted.incoming.platform)
        prompt.body = replace(prompt.body, thinking=fallback.get("thinking") or prompt.body.thinking)
        serving = self._judge(accepted, target, judgement.recipient.fetched)
        if step.fallback == "sticky":
            return serving, []
        if step.fallback == "mid_stream":
            answer.opening = self._attribution(accepted, judgement)
        hop = {"from": {"model": accepted.incoming.model}, "to": {"model": target.id}}
        return serving, [
            *begun,
            {"type": "fallback", **hop, "trigger": {"type": "refusal", "category": None}},
        ]

    def _sign(self, judgement: Judgement, content: list[JSON]) -> BoundReply:
        prefix, platform = judgement.prefix, judgement.recipient.platform
        bound = bind_reply(
            prefix,
            content,
            judgement.recipient.model,
            lambda name: self.options.models.find(name).on(platform),
            lambda slot: self.responder.unique(slot.messages)[:8],
        )
        thinking = [block for block in content if block["type"] in THINKING_TYPES]
        for block, origin in zip(thinking, bound.origins, strict=True):
            key = "data" if origin.binding.redacted else "signature"
            origin.slot.signature = block[key] = self.signer.sign(origin.binding)
        return bound

    def _attribution(self, accepted: Accepted, judgement: Judgement) -> JSON:
        incoming, model = accepted.incoming, judgement.recipient.model
        as_asked = model is accepted.model and incoming.platform is Platform.API
        fields: JSON = {"model": incoming.model if as_asked else model.id}
        if betas.BINDING_CONTROLS in incoming.betas:
            fields["input_transformations"] = input_transformations(judgement)
        return fields

    def _message(
        self, accepted: Accepted, judgement: Judgement, content: list[JSON], stop_reason: str, spent: JSON
    ) -> JSON:
        return {
            "id": f"msg_pk{self.responder.unique(accepted.transcript.tail.digest).hex()}",
            "type": "message",
            "role": "assistant",
            "content": content,
            "stop_reason": stop_reason,
            "stop_sequence": None,
            "usage": spent,
        } | self._attribution(accepted, judgement)


def scripted_error(step: Step, code: str | None = None) -> ApiError:
    status = step.status or 500
    return ApiError(step.text or _FAULTS.get(status, "Scripted fault"), status, step.error_code or code)
