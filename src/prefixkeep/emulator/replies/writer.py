"""Makes a whole message of the responder's blocks: it signs their thinking, and adds what the API adds."""

from msgspec.structs import replace

from prefixkeep.emulator.answer import Answer
from prefixkeep.emulator.features import resumption
from prefixkeep.emulator.features.context_management import Compact
from prefixkeep.emulator.features.toolbox import net_changes
from prefixkeep.emulator.options import Options
from prefixkeep.emulator.replies.prompt import Question
from prefixkeep.emulator.replies.responder import Responder
from prefixkeep.emulator.replies.usage import (
    ModelInput,
    TokenMeter,
    head_tokens,
    input_transformations,
    usage,
)
from prefixkeep.emulator.script import UNSCRIPTED, Step
from prefixkeep.emulator.signer import Signer
from prefixkeep.emulator.validation.outline import block_tokens
from prefixkeep.emulator.validation.validator import Accepted
from prefixkeep.history.cache_points import BYTES_PER_TOKEN
from prefixkeep.rules.binding import BoundReply, bind_reply, bind_summary
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import THINKING_TYPES
from prefixkeep.rules.judge import Judgement
from prefixkeep.rules.platforms import Platform
from prefixkeep.rules.prefix import Node
from prefixkeep.wire import betas

_NEARLY_FULL = 0.9
_SUMMARY_TOKENS = 20


class Writer:
    def __init__(self, options: Options, responder: Responder, signer: Signer) -> None:
        self._models, self._responder, self._signer = options.models, responder, signer
        self._meter = TokenMeter(options.token_scale, responder.padding)

    def count(self, accepted: Accepted, judgement: Judgement) -> JSON:
        read = self._meter.input_of(accepted, judgement)
        if accepted.incoming.body.context_management is None:
            return {"input_tokens": read.tokens}
        original = read.tokens + sum(edit["cleared_input_tokens"] for edit in read.edits)
        return {"input_tokens": read.tokens, "context_management": {"original_input_tokens": original}}

    def summary(self, prompt: Question, judgement: Judgement, step: Step) -> JSON:
        """Answers a request for compaction."""
        accepted, content = prompt.accepted, []
        text = step.text or self._responder.summary(prompt)
        if step.content != [] and step.stop_reason is None:
            block: JSON = {"type": "compaction", "content": text}
            changes = net_changes(prompt.transcript.tools, accepted.tools)
            if changes and betas.INLINE_TOOLS in accepted.incoming.betas:
                block["tool_changes"] = changes
            summary = bind_summary(prompt.transcript, accepted.model, block)
            content = [block | {"signature": self._signer.sign_summary(summary, self._responder.unique())}]
        tokens = self._meter.input_of(accepted, judgement).tokens
        spent = usage(0, 0, iterations=[usage(tokens, len(text) // BYTES_PER_TOKEN, type="compaction")])
        stop_reason = "compaction" if content else step.stop_reason or "max_tokens"
        return self._message(accepted, judgement, content, stop_reason, spent)

    def reply(self, answer: Answer, prompt: Question, asked: Judgement, serving: Judgement) -> Node:
        """Fills the answer in, and returns its node. `serving` is not `asked` if a fallback takes over."""
        accepted, incoming, step = prompt.accepted, prompt.accepted.incoming, answer.step
        declined = self._decline(answer, prompt, asked, serving) if step.fallback else []
        stop_reason = "refusal" if step.fallback and serving is asked else None
        content, iterations = [*accepted.pins, *declined], []
        read = self._meter.input_of(accepted, serving)
        if compact := _due_compaction(accepted, read.tokens):
            block = {"type": "compaction", "content": self._responder.summary(prompt)}
            content.insert(0, block | {"encrypted_content": self._responder.unique().hex()})
            iterations.append(usage(read.tokens, _SUMMARY_TOKENS, type="compaction"))
            read = ModelInput(_SUMMARY_TOKENS + head_tokens(serving), read.edits, None)
        paused = compact is not None and compact.pause_after_compaction
        if not (stop_reason or paused):
            content += self._responder.reply(prompt, step)
        content = incoming.dialect.carried(content)
        answer.bound = self._sign(serving if step.fallback == "sticky" else asked, content)
        node = answer.bound.node

        output = sum(map(block_tokens, node.message.blocks))
        spent = self._meter.spent(accepted, serving.recipient.model, read, output)
        self._responder.progress.filled |= read.tokens >= _NEARLY_FULL * accepted.model.window
        if serving is not asked:
            if declined:
                iterations.append(usage(read.tokens, 0, type="message", model=incoming.model))
            iterations.append(spent | {"type": "fallback_message", "model": serving.recipient.model.id})
        elif compact and not paused:
            iterations.append(spent | {"type": "message"})
        if iterations:
            spent["iterations"] = iterations

        calls = "tool_use" in [block.type for block in node.message.blocks]
        usual = "compaction" if paused else "tool_use" if calls else "end_turn"
        stop_reason = step.stop_reason or stop_reason or usual
        answer.message = self._message(accepted, serving, content, stop_reason, spent)
        if details := resumption.stop_details(incoming, prompt.transcript, node, stop_reason, self._signer):
            answer.message["stop_details"] = details
        if incoming.body.context_management is not None:
            answer.message["context_management"] = {"applied_edits": read.edits}
        return node

    def _decline(self, answer: Answer, prompt: Question, asked: Judgement, serving: Judgement) -> list[JSON]:
        """Returns what the model that declines leaves in the reply, and hands the prompt to its fallback."""
        when, incoming = answer.step.fallback, prompt.accepted.incoming
        begun = self._responder.reply(prompt, UNSCRIPTED) if when == "mid_stream" else []
        if serving is asked:
            return [block for block in begun if block["type"] != "tool_use"]
        prompt.model, fallbacks = serving.recipient.model, incoming.body.fallbacks
        if isinstance(fallbacks, list) and (thinking := fallbacks[0].get("thinking")):
            prompt.body = replace(prompt.body, thinking=thinking)
        if when == "sticky":
            return []
        if when == "mid_stream":
            answer.opening = _attribution(prompt.accepted, asked)
        hop = {"from": {"model": incoming.model}, "to": {"model": prompt.model.id}}
        return [*begun, {"type": "fallback", **hop, "trigger": {"type": "refusal", "category": None}}]

    def _sign(self, judgement: Judgement, content: list[JSON]) -> BoundReply:
        bound = bind_reply(
            judgement.prefix,
            content,
            judgement.recipient.model,
            lambda name: self._models.find(name).on(judgement.recipient.platform),
            lambda slot: self._responder.unique(slot.messages)[:8],
        )
        thinking = [block for block in content if block["type"] in THINKING_TYPES]
        for block, origin in zip(thinking, bound.origins, strict=True):
            key = "signature" if block["type"] == "thinking" else "data"
            origin.slot.signature = origin.slot.block.signature = block[key] = self._signer.sign(
                origin.binding
            )
        return bound

    def _message(
        self, accepted: Accepted, judgement: Judgement, content: list[JSON], stop_reason: str, spent: JSON
    ) -> JSON:
        return {
            "id": f"msg_pk{self._responder.unique(accepted.transcript.tail.digest).hex()}",
            "type": "message",
            "role": "assistant",
            "content": content,
            "stop_reason": stop_reason,
            "stop_sequence": None,
            "usage": spent,
            **_attribution(accepted, judgement),
        }


def _due_compaction(accepted: Accepted, tokens: int) -> Compact | None:
    # Inflated counts may stay above the trigger, and a summary alone is not summarised again.
    if accepted.outline.last_block != "compaction":
        for strategy in accepted.strategies:
            if isinstance(strategy, Compact) and tokens > strategy.threshold:
                return strategy
    return None


def _attribution(accepted: Accepted, judgement: Judgement) -> JSON:
    incoming, model = accepted.incoming, judgement.recipient.model
    as_asked = model is accepted.model and incoming.platform is Platform.API
    fields: JSON = {"model": incoming.model if as_asked else model.id}
    if betas.BINDING_CONTROLS in incoming.betas:
        fields["input_transformations"] = input_transformations(judgement)
    return fields
