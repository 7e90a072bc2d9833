"""Which tools a reply calls and with what, so that an agent gets somewhere and then ends."""

from collections import deque
from fnmatch import fnmatchcase
from itertools import chain
from random import Random
from typing import NamedTuple

from msgspec import Struct, field

from prefixkeep.emulator.options import Options
from prefixkeep.emulator.replies import filling, kinds
from prefixkeep.emulator.replies.arguments import (
    Arguments,
    Choice,
    Experience,
    built_in_input,
    make_arguments,
)
from prefixkeep.emulator.replies.caution import risk_of
from prefixkeep.emulator.replies.prompt import Prompt
from prefixkeep.emulator.replies.samples import MADE_UP, UnusableSchema
from prefixkeep.emulator.replies.vocabulary import Risk
from prefixkeep.rules.canonical import JSON
from prefixkeep.support.memo import Memo
from prefixkeep.support.regex import lazy_regex
from prefixkeep.wire.cues import ends_of, has_failed, result_text

_REMEMBERED = 4000
_TRIES = 5  # calls of one tool for the sake of another candidate
_SUB_AGENT_ROUNDS = 2
_MAX_NESTING = 3
_MAX_ROUNDS = 60  # for every tool to be called
_FEW_ROUNDS = 6  # many tools are spread over about as many, since agents limit their steps
_FAULT_ROUNDS = 4
_RECENT_REPLIES = 50  # a call that is open for longer was given up
_NUMBERED = lazy_regex(r"-\d")

Callers = tuple[str, ...]  # the tools inside whose calls an agent runs; none for the main one


class _Nature(NamedTuple):
    tool: JSON
    risk: Risk | None
    finishes: bool
    delegates: bool


class _Kit(NamedTuple):
    """The tools of a request, and three lists of their names."""

    tools: dict[str, JSON]
    callable: list[str]
    allowed: list[str]
    finishers: list[str]


class _Record(Struct):
    calls: int = 0
    failing: bool = False
    experience: Experience = field(default_factory=Experience)


class _Call(Struct):
    name: str
    callers: Callers
    chosen: list[Choice]
    delegates: bool
    answered: bool = False


class Planner:
    def __init__(self, options: Options, random: Random) -> None:
        self._options, self._random = options, random
        self._natures: Memo[str, _Nature] = Memo(_REMEMBERED)
        self._records: Memo[tuple[Callers, str], _Record] = Memo(_REMEMBERED)
        self._by_id: Memo[str, _Call] = Memo(_REMEMBERED)
        self._by_made_up_word: Memo[str, _Call] = Memo(_REMEMBERED)
        self._delegations: deque[list[_Call]] = deque(maxlen=_RECENT_REPLIES)  # of each reply
        self._long_loop = options.long_loop
        self._kit = _Kit({}, [], [], [])  # the latest
        self.left_alone: dict[str, str] = {}

    def learn(self, prompt: Prompt) -> None:
        """Takes in the results of earlier calls, and finds the `callers`. Every reply begins with this."""
        self._delegations.append([])
        for result in prompt.results:
            call = self._by_id.get(result["tool_use_id"])
            if call and not call.answered:
                call.answered, record = True, self._record(call.callers, call.name)
                record.failing = has_failed(result)
                if record.failing:
                    record.experience.blame(call.chosen, ends_of(result_text(result)))
        prompt.callers = self._callers(prompt)

    def _callers(self, prompt: Prompt) -> Callers:
        """A sub-agent gives itself away: its task holds a word that we made up for a call."""
        for word in _made_up_words(prompt.opening):
            call = self._by_made_up_word.get(word)
            if call and (call.delegates or not call.answered):  # a sub-agent may run in the background
                return (*call.callers, call.name)
        return ()

    def choose(self, prompt: Prompt, done: int, *, fills: bool, faults: bool) -> list[str]:
        """The tools to call after `done` rounds. `fills`, `faults`: those still need requests."""
        must = (prompt.body.tool_choice or {}).get("type") == "any"
        if prompt.forbids_calls and not must:
            return []
        if self._kit.tools is not prompt.tools:
            self._kit = self._sorted(prompt.tools)
        callers, (_, names, allowed, finishers) = prompt.callers, self._kit
        barred = {
            *finishers,
            *(allowed if len(callers) >= _MAX_NESTING else callers),
            *self._nested_too_deep(),
        }
        records = {name: self._record(callers, name) for name in allowed if name not in barred}
        workers = sorted(records, key=lambda name: records[name].calls)

        if self._options.every_tool and done < _MAX_ROUNDS and (owed := self._owed(prompt, callers, workers)):
            return owed
        if workers and done < self._rounds(done, callers, fills, faults):
            for name in workers:
                if records[name].failing and self._has_untried(prompt, callers, name):
                    return [name]
            return workers[:1]
        answered = (self._by_id.get(result["tool_use_id"]) for result in prompt.results)
        finished = any(call and call.name in finishers for call in answered)
        if finishers and (must or not (finished or done > self._most_rounds())):
            return finishers[:1]
        if must:  # the request leaves no choice but the least bad
            return (workers or allowed or sorted(names, key=self._is_skipped))[:1]
        return []

    def arguments(self, prompt: Prompt, name: str, call_id: str) -> JSON:
        callers, nature = prompt.callers, self._nature(prompt.tools[name])
        made, record = self._make(prompt, callers, name, self._random), self._record(callers, name)
        record.calls += 1
        for choice in made.chosen:
            record.experience.uses[choice] += 1
        call = _Call(name, callers, made.chosen, nature.delegates)
        self._by_id.put(call_id, call)
        self._delegations[-1] += [call] if call.delegates else []
        for word in _made_up_words(str(made.values)):
            self._by_made_up_word.put(word, call)
        return made.values

    def finishes(self, tool: JSON) -> bool:
        return self._nature(tool).finishes

    def _sorted(self, tools: dict[str, JSON]) -> _Kit:
        natures = {name: self._nature(tool) for name, tool in tools.items() if is_callable(tool)}
        allowed = [
            name for name, nature in natures.items() if not (nature.risk and self._avoids(nature.tool))
        ]
        return _Kit(tools, list(natures), allowed, [name for name in allowed if natures[name].finishes])

    def _rounds(self, done: int, callers: Callers, fills: bool, faults: bool) -> int:
        rounds = self._options.tool_rounds
        if callers:
            return min(rounds, _SUB_AGENT_ROUNDS)
        if done >= self._long_loop:  # one long loop is enough
            self._long_loop = 0
        return max(rounds, self._long_loop, filling.ROUNDS if fills else 0, _FAULT_ROUNDS if faults else 0)

    def _most_rounds(self) -> int:
        """Where a client replaces our ids, only this tells that the finishing tool has been called."""
        options = self._options
        explores = options.every_tool or options.fill_context or options.rising_counts or options.faults
        return max(options.tool_rounds, options.long_loop, _MAX_ROUNDS if explores else 0)

    def _owed(self, prompt: Prompt, callers: Callers, workers: list[str]) -> list[str]:
        """The next of the calls that are still to be made. A handoff may not come back, so it is last."""
        owed = [
            name
            for name in workers
            if not self._record(callers, name).calls
            or self._deserves_retry(prompt, callers, name)
            or (self._nature(prompt.tools[name]).delegates and self._has_untried(prompt, callers, name))
        ]
        plain = [name for name in owed if not self._nature(prompt.tools[name]).delegates]
        at_once = 1 if prompt.one_call_only else 1 + len(workers) // (_FEW_ROUNDS + 1)
        return plain[:at_once] or owed[:1]

    def _deserves_retry(self, prompt: Prompt, callers: Callers, name: str) -> bool:
        return self._record(callers, name).failing and self._has_untried(prompt, callers, name)

    def _has_untried(self, prompt: Prompt, callers: Callers, name: str) -> bool:
        try:
            return (
                self._record(callers, name).calls < _TRIES
                and self._make(prompt, callers, name, Random(0)).untried
            )
        except UnusableSchema:
            return False

    def _nested_too_deep(self) -> list[str]:
        """Where nothing of a call shows in the sub-agent's task, the calls still open tell the depth."""
        if not any(self._delegations):  # as for most agents, and far quicker to see
            return []
        still_open = [call.name for call in chain.from_iterable(self._delegations) if not call.answered]
        return [name for name in still_open if still_open.count(name) >= _MAX_NESTING]

    def _make(self, prompt: Prompt, callers: Callers, name: str, random: Random) -> Arguments:
        return make_arguments(
            prompt.tools[name],
            prompt.transcript.system.text,
            self._record(callers, name).experience,
            random,
            cautious=self._options.cautious,
            fixed=self._options.arguments.get(name),
        )

    def _avoids(self, tool: JSON) -> bool:
        name, risk = tool["name"], self._nature(tool).risk
        if risk and len(self.left_alone) < _REMEMBERED:
            self.left_alone[name] = risk.value
        return risk is not None

    def _is_skipped(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self._options.skip)

    def _nature(self, tool: JSON) -> _Nature:
        name, options = tool["name"], self._options
        nature = self._natures.get(name)
        if nature is None or (nature.tool is not tool and nature.tool != tool):
            trusted = built_in_input(tool) or any(fnmatchcase(name, pattern) for pattern in options.call)
            risk = risk_of(tool) if options.cautious and not trusted else None
            risk = Risk.SKIPPED if self._is_skipped(name) else risk
            self._natures.put(
                name, nature := _Nature(tool, risk, kinds.finishes(tool), kinds.delegates(tool))
            )
        return nature

    def _record(self, callers: Callers, name: str) -> _Record:
        record = self._records.get((callers, name))
        if record is None:
            self._records.put((callers, name), record := _Record())
        return record


def _made_up_words(text: str) -> list[str]:
    return MADE_UP.findall(text) if _NUMBERED.search(text) else []  # the second is far quicker


def is_callable(tool: JSON) -> bool:
    callers = tool.get("allowed_callers")
    direct = not isinstance(callers, list) or "direct" in callers
    return direct and "name" in tool and ("type" not in tool or built_in_input(tool) is not None)
