"""One request's way through the emulator: validate, judge, then refuse or reply. There is no HTTP here."""

from functools import partial

from prefixkeep.emulator.answer import Answer
from prefixkeep.emulator.options import Options
from prefixkeep.emulator.refusals import enforce
from prefixkeep.emulator.replies.faults import chosen_faults, unscripted_step
from prefixkeep.emulator.replies.progress import Progress
from prefixkeep.emulator.replies.prompt import Question
from prefixkeep.emulator.replies.responder import Responder
from prefixkeep.emulator.replies.writer import Writer
from prefixkeep.emulator.script import Script, Step
from prefixkeep.emulator.signer import Signer
from prefixkeep.emulator.validation.validator import Accepted, Validator
from prefixkeep.history.body import decode_json
from prefixkeep.history.memory import History
from prefixkeep.rules.binding import Fetched
from prefixkeep.rules.judge import Judgement, Recipient, judge
from prefixkeep.rules.models import Model
from prefixkeep.rules.prefix import Transcript
from prefixkeep.wire.accounts import account_label
from prefixkeep.wire.errors import ApiError
from prefixkeep.wire.exchange import Kind

_DEFAULT_FALLBACK = "claude-opus-4-8"


class Engine:
    def __init__(self, options: Options, script: Script) -> None:
        self.options, self._script, self._signer = options, script, Signer()
        self.history = History(ledger=self._signer)  # the service's auditor adds the replies
        self.validator = Validator(options.models, script, self.history.parser, self._signer)
        self.progress = Progress(faults_left=list(chosen_faults(options.faults)))
        self.responder = Responder(options, self.progress)
        self._writer = Writer(options, self.responder, self._signer)
        self._links = [{*map(account_label, keys)} for keys in options.linked_keys]

    def answer(self, accepted: Accepted, urls: Fetched) -> Answer:
        judgement = self._judge(accepted, accepted.model, {**urls, **accepted.listings})
        answer = Answer(judgement)
        try:
            enforce(accepted, judgement, self.history.replies, self.options.keep_going)
            if accepted.incoming.kind is Kind.COUNT:
                answer.message = self._writer.count(accepted, judgement)
            else:
                self._reply(answer, accepted, judgement)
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
            incoming.call.account,
            lets_through,
            options.strict,
            fetched,
            self._same_account,
            assumes_unlisted=True,
        )
        find = partial(self._signer.records, transcript, "")
        return judge(transcript, recipient, find, self.history.walks, is_forged=lambda _: True)

    def _same_account(self, one: str, other: str) -> bool:
        return one == other or any(one in linked and other in linked for linked in self._links)

    def _reply(self, answer: Answer, accepted: Accepted, judgement: Judgement) -> None:
        incoming, body, prompt = accepted.incoming, accepted.incoming.body, Question(accepted)
        step = answer.step = self._next_step(prompt)
        if step.status and (step.cut_after is None or not incoming.stream):  # a cut stream ends in its error
            unavailable = step.status == 529 and body.compaction is not None
            raise step.error("compaction_unavailable" if unavailable else None)
        if body.compaction is not None:
            answer.message = self._writer.summary(prompt, judgement, step)
            return
        serving = judgement
        if step.fallback and body.fallbacks:
            name = _DEFAULT_FALLBACK if isinstance(body.fallbacks, str) else body.fallbacks[0]["model"]
            target = self.options.models.find(name).on(incoming.platform)
            serving = self._judge(accepted, target, judgement.recipient.fetched)
        reply = self._writer.reply(answer, prompt, judgement, serving)
        if body.thread is not None and step.cut_after is None:
            if accepted.thread:
                accepted.thread.continued = True
            whole = Transcript(accepted.transcript.system, accepted.transcript.tools, reply)
            self.validator.threads.store(answer.message["id"], incoming, whole, accepted.request.weight)

    def _next_step(self, prompt: Question) -> Step:
        script = self._script
        if prompt.body.max_tokens == 0:  # it only warms the cache
            return Step(content=[], stop_reason="max_tokens")
        if not (script.steps or script.function):
            return unscripted_step(prompt, self.progress)
        try:
            step = script.next(prompt.text, lambda: decode_json(prompt.accepted.incoming.raw))
        except Exception as error:
            raise ApiError(f"the emulator's script failed: {error!r}") from error
        step = step or unscripted_step(prompt, self.progress)
        script.mcp_servers |= step.mcp_servers or {}
        return step
