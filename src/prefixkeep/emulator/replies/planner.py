"""Which tools a reply calls and with what, so that an agent gets somewhere and then ends."""

from collections import deque
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import chain
from random import Random

from msgspec import Struct

from prefixkeep.emulator.options import Options
from prefixkeep.emulator.replies import context_padding
from prefixkeep.emulator.replies.arguments import Arguments, Choice, Experience
from prefixkeep.emulator.replies.progress import REMEMBERED, Progress
from prefixkeep.emulator.replies.prompt import Question
from prefixkeep.emulator.replies.safe_arguments import SafeValues, built_in_kind, may_show_a_file
from prefixkeep.emulator.replies.samples import MADE_UP, UnusableSchema
from prefixkeep.emulator.replies.tool_roles import Tool
from prefixkeep.rules.canonical import JSON, encode
from prefixkeep.support.memo import Memo
from prefixkeep.support.regex import lazy_regex
from prefixkeep.wire.errors import ApiError
from prefixkeep.wire.prose_hints import ends_of, has_failed, result_text

_TRIES = 5  # calls of one tool for the sake of another candidate
_SUB_AGENT_ROUNDS = 2
_MAX_NESTING = 3
_MAX_ROUNDS = 60  # for every tool to be called
_FEW_ROUNDS = 6  # many tools are spread over about as many, since agents limit their steps
_FAULT_ROUNDS = 4
_RECENT_REPLIES = 50  # a call that is open for longer was given up
_LARGE_BYTES = 4000
_NUMBERED = lazy_regex(r"-\d")
_SKIPPED, _NO_READER = "--skip", "its name does not say that it only reads"

Callers = tuple[str, ...]  # the tools inside whose calls an agent runs; none for the main one
Workers = dict[str, Experience]  # the tools that may be called and do not finish, the least called first


class _Records(Memo[tuple[Callers, str], Experience]):
    """What has happened to each tool in the hands of each agent. One that is not known starts afresh."""

    def __missing__(self, key: tuple[Callers, str]) -> Experience:
        if (record := super().__missing__(key)) is None:
            self.put(key, record := Experience())
        return record


class _Call(Struct, gc=False):
    tool: Tool
    callers: Callers
    record: Experience
    chosen: list[Choice]
    answered: bool = False


class Planner:
    def __init__(self, options: Options, random: Random, progress: Progress) -> None:
        self._options, self._random, self._progress = options, random, progress
        self._safe = SafeValues(options.files, options.large_results)
        self._tools: Memo[str, Tool] = Memo(REMEMBERED)
        self._records = _Records(REMEMBERED)
        self._by_id: Memo[str, _Call] = Memo(REMEMBERED)
        self._by_made_up_word: Memo[str, _Call] = Memo(REMEMBERED)
        self._delegations: deque[list[_Call]] = deque(maxlen=_RECENT_REPLIES)  # of each reply
        # The rest is about the latest request.
        self._offered: dict[str, JSON] = {}
        self._callable: dict[str, Tool] = {}
        self._allowed: list[str] = []
        self.finishers: list[str] = []

    def learn(self, prompt: Question) -> None:
        """Takes in the results of earlier calls, and finds the `callers`. Every reply begins with this."""
        self._delegations.append([])
        for result in prompt.results:
            call = self._by_id.get(result["tool_use_id"])
            if call and not call.answered:
                call.answered, record = True, call.record
                if call.tool.name in self._progress.usable:
                    self._progress.returned.add(call.tool.name)
                record.failing = has_failed(result)
                if record.failing:
                    record.blame(call.chosen, ends_of(result_text(result)))
                if self._options.large_results:
                    record.result_bytes = len(encode(result))
        prompt.callers = self._callers(prompt)

    def _callers(self, prompt: Question) -> Callers:
        """Recognises a sub-agent by its task, which holds a word that we made up for a call."""
        for text in prompt.opening():
            for word in _made_up_words(ends_of(text)):
                call = self._by_made_up_word.get(word)
                if call and (call.tool.delegates or not call.answered):  # it may run in the background
                    return (*call.callers, call.tool.name)
        return ()

    def choose(self, prompt: Question, fills: bool) -> list[str]:
        """Returns the tools to call next. `fills` says that the context is still to be filled."""
        must, options = prompt.choice.get("type") == "any", self._options
        if prompt.forbids_calls and not must:
            return []
        if self._offered is not prompt.tools:
            self._take_tools(prompt.tools)
        callers, done = prompt.callers, prompt.rounds
        barred = {*self.finishers, *callers, *self._nested_too_deep()}
        allowed = self._allowed if len(callers) < _MAX_NESTING else []
        records = {name: self._records[callers, name] for name in allowed if name not in barred}
        workers = dict(sorted(records.items(), key=lambda item: item[1].calls))

        if workers and not 0 < options.max_rounds <= done:
            if options.every_tool and done < _MAX_ROUNDS and (owed := self._owed(prompt, workers)):
                return owed
            if done < self._rounds(prompt, fills):
                return [self._next_worker(prompt, workers)]
        answered = (self._by_id.get(result["tool_use_id"]) for result in prompt.results)
        finished = any(call and call.tool.finishes for call in answered)
        if self.finishers and (must or not (finished or done > self._most_rounds())):
            return self.finishers[:1]
        return self._demanded(list(workers)) if must and self._callable else []

    def arguments(self, prompt: Question, name: str, call_id: str) -> JSON:
        tool, record = self._tool(prompt.tools[name]), self._records[prompt.callers, name]
        made = Arguments(tool, prompt.transcript.system.text, record, self._safe, self._options)
        values = made.make(self._random)
        record.calls += 1
        for choice in made.chosen:
            record.uses[choice] += 1
        call = _Call(tool, prompt.callers, record, made.chosen)
        self._by_id.put(call_id, call)
        if tool.delegates:
            self._delegations[-1].append(call)
        for word in MADE_UP.findall(str(values)):
            self._by_made_up_word.put(word, call)
        return values

    def _take_tools(self, offered: dict[str, JSON]) -> None:
        progress, self._offered, self._allowed, self.finishers = self._progress, offered, [], []
        self._callable = {name: self._tool(tool) for name, tool in offered.items() if is_callable(tool)}
        news = []
        for name, tool in self._callable.items():
            if reason := self._reason_to_leave(tool):
                if name not in progress.left_alone and len(progress.left_alone) < REMEMBERED:
                    progress.left_alone[name] = reason
                    if reason == _NO_READER:
                        news.append(name)
                continue
            self._allowed.append(name)
            if tool.finishes:
                self.finishers.append(name)
            elif name not in progress.usable and len(progress.usable) < REMEMBERED:
                progress.usable.add(name)
                progress.uncalled.add(name)
        if news and self._options.on_left_alone:
            self._options.on_left_alone(news)

    def _reason_to_leave(self, tool: Tool) -> str:
        options = self._options
        if any(fnmatchcase(tool.name, pattern) for pattern in options.skip):
            return _SKIPPED
        if tool.only_reads or not options.cautious:
            return ""
        return "" if any(fnmatchcase(tool.name, pattern) for pattern in options.call) else _NO_READER

    def _demanded(self, workers: list[str]) -> list[str]:
        """Returns a tool for a request that demands some call when none is due."""
        unskipped = [tool for tool in self._callable.values() if self._reason_to_leave(tool) != _SKIPPED]
        only = list(self._callable) if len(self._callable) == 1 else []  # the program itself has chosen it
        if names := [tool.name for tool in unskipped if tool.answers] or workers or self._allowed or only:
            return names[:1]
        raise ApiError(
            "tool_choice demands a call, but prefixkeep leaves each tool alone; allow one with --call"
        )

    def _rounds(self, prompt: Question, fills: bool) -> int:
        """Returns how many rounds this turn is to have."""
        options = self._options
        if prompt.callers:
            return min(options.tool_rounds, _SUB_AGENT_ROUNDS)
        return max(
            options.tool_rounds,
            options.long_loop if self._progress.loop_rounds < options.long_loop else 0,
            context_padding.ROUNDS if fills else 0,
            _FAULT_ROUNDS if self._progress.faults_left else 0,
        )

    def _most_rounds(self) -> int:
        """Where a client replaces our ids, only this bound tells that the finishing tool has been called."""
        options = self._options
        explores = options.every_tool or options.fill_context or options.rising_counts or options.faults
        return max(options.tool_rounds, options.long_loop, _MAX_ROUNDS if explores else 0)

    def _owed(self, prompt: Question, workers: Workers) -> list[str]:
        """Returns the next of the calls still to be made. A handoff may not come back, so it is last."""
        owed = []
        for name, record in workers.items():
            may_retry = record.failing or self._callable[name].delegates
            if not record.calls or (may_retry and self._has_untried(prompt, name, record)):
                owed.append(name)
        plain = [name for name in owed if not self._callable[name].delegates]
        at_once = 1 if prompt.one_call_only else 1 + len(workers) // (_FEW_ROUNDS + 1)
        return plain[:at_once] or owed[:1]

    def _next_worker(self, prompt: Question, workers: Workers) -> str:
        """Returns the first of `workers`, unless another may give a large result or deserves a new try."""
        if self._options.large_results:
            for name, record in workers.items():
                if not record.calls and may_show_a_file(self._callable[name]):
                    return name
            largest = max(workers, key=lambda name: workers[name].result_bytes)
            if workers[largest].result_bytes >= _LARGE_BYTES:
                return largest
        for name, record in workers.items():
            if record.failing and self._has_untried(prompt, name, record):
                return name
        return next(iter(workers))

    def _has_untried(self, prompt: Question, name: str, record: Experience) -> bool:
        """Tells whether the next call would use a value that the request offers and no call has used."""
        if record.calls >= _TRIES:
            return False
        safe = SafeValues(self._options.files, False)  # the real one would move on to the next file
        made = Arguments(self._callable[name], prompt.transcript.system.text, record, safe, self._options)
        try:
            made.make(Random(0))
        except UnusableSchema:
            return False
        return made.untried

    def _nested_too_deep(self) -> list[str]:
        """Where nothing of a call shows in the sub-agent's task, the calls still open tell the depth."""
        if not any(self._delegations):  # as for most agents, and far quicker to see
            return []
        still_open = [call.tool.name for call in chain.from_iterable(self._delegations) if not call.answered]
        return [name for name in still_open if still_open.count(name) >= _MAX_NESTING]

    def _tool(self, definition: JSON) -> Tool:
        tool = self._tools.get(definition["name"])
        if tool is None or (tool.definition is not definition and tool.definition != definition):
            self._tools.put(definition["name"], tool := Tool(definition))
        return tool


@lru_cache(maxsize=64)
def _made_up_words(text: str) -> list[str]:
    return MADE_UP.findall(text) if _NUMBERED.search(text) else []  # the second is far quicker


def is_callable(tool: JSON) -> bool:
    callers = tool.get("allowed_callers")
    direct = not isinstance(callers, list) or "direct" in callers
    return direct and "name" in tool and ("type" not in tool or built_in_kind(tool) is not None)
