"""Three ways to fill the context, since no one way starts every client's compaction.

- Long replies fill the window within one tool loop, for clients that count the text themselves.
- Long answers grow turn by turn. A memory that keeps whole turns shows its edit only if the latest fits.
- Rising counts hang on the thinking blocks, so they fall when a client clears old blocks. Such a
  client gives up on long replies, of which it can free nothing.
"""

from prefixkeep.emulator.options import Options
from prefixkeep.emulator.replies.prompt import Question
from prefixkeep.history.cache_points import BYTES_PER_TOKEN
from prefixkeep.rules.models import Model
from prefixkeep.rules.prefix import Transcript

# Shares of the window. Many agents stop after ten requests a turn, and 0.19 is just under 200,000 tokens.
# A turn with fewer rounds gets the first few of them.
_STAGES = (0.99, 0.93, 0.19, 0.8, 0.5, 0.11, 0.05, 0.015)
_STAGES_WITHOUT_TOOLS = sorted(_STAGES[:3])
ROUNDS = len(_STAGES) + 1  # in the last, the client has been told of the fullest count
_LONG_REPLIES = 2 * ROUNDS
# Short words, so that a real tokenizer also counts about four bytes a token.
_LINE = "\nThe old fox ran far and saw the big red sun set low over the bay, so we sat by it all day."


class Padding:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._left = _LONG_REPLIES if options.fill_context or options.long_answers else 0
        self._first_answer = options.long_answers * BYTES_PER_TOKEN
        self._last_answer = 0
        self._stages = sorted(_STAGES[: options.max_rounds or None])

    def needs_rounds(self, most_rounds: int) -> bool:
        """Tells whether the tool loop must go on, when the longest conversation has had `most_rounds`."""
        rising = self._options.rising_counts and most_rounds < ROUNDS
        return rising or (self._options.fill_context and self._left > 0)

    def text(self, prompt: Question, calls: bool) -> str:
        """Returns the text that takes the conversation to its next stage."""
        transcript, fills = prompt.transcript, self._options.fill_context
        if not self._left or prompt.asks_for_summary or prompt.callers:
            return ""
        if prompt.wants_a_label or (calls and not fills):
            return ""
        if fills and not (prompt.tools or transcript.slots):  # as likely a side request as a first one
            return ""
        self._left -= 1
        blocks = [block for node in transcript.nodes[transcript.start :] for block in node.message.blocks]
        size = transcript.system.size + transcript.tools.size + sum(block.size for block in blocks)
        full = prompt.model.window * BYTES_PER_TOKEN / max(self._options.token_scale, 1)
        if fills:
            goals = (stage * full for stage in (self._stages if calls else _STAGES_WITHOUT_TOOLS))
            missing = next((goal for goal in goals if goal > size * 1.05), size) - size
        else:
            said = sum(block.size for block in blocks if block.type == "text")
            missing = min(self._answer_size(said), max(_STAGES) * full - size)
        return _LINE * int(missing // (len(_LINE) + 1))  # a newline is two bytes of JSON

    def _answer_size(self, said: int) -> int:
        """Returns a little less than all the text so far, so that the turn fits any limit that held it."""
        if said < self._last_answer // 2:  # not even the last turn was kept, so the limit is lower
            self._first_answer //= 3
        has_long_answer = said > self._first_answer // 2
        self._last_answer = round(0.9 * said) if has_long_answer else self._first_answer
        return self._last_answer

    def least_tokens(self, transcript: Transcript, model: Model) -> int:
        """Returns what a request counts as at least: a stage for each thinking block, under rising counts."""
        if not self._options.rising_counts:
            return 0
        blocks = len(transcript.slots) - (0 if self._options.max_rounds else 1)
        return round(model.window * self._stages[:blocks][-1]) if blocks > 0 else 0
