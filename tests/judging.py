"""Histories for the judge, with no server. The direct tests reach `prefixkeep.rules` through here alone."""

from copy import deepcopy
from dataclasses import dataclass

import msgspec

from prefixkeep.rules import binding, canonical, content, judge, models, prefix, tools
from prefixkeep.rules.echo import echo
from prefixkeep.rules.platforms import Platform
from prefixkeep.support import memo

Malformed = canonical.Malformed
MAX_NESTING = canonical.MAX_NESTING
Memo = memo.Memo
Model = models.Model
Models = models.Models
plain_id = models.plain_id
tool_addition = tools.tool_addition
tool_removal = tools.tool_removal

CHECKING = "claude-fable-5-1"


def thinking(signature, text="Hm."):
    return {"type": "thinking", "thinking": text, "signature": signature}


def redacted(signature):
    return {"type": "redacted_thinking", "data": signature}


def text(value, **more):
    return {"type": "text", "text": value} | more


def call(id="call-1", **more):
    return {"type": "tool_use", "id": id, "name": "weather", "input": {"city": "Oslo"}} | more


def result(content="Sunny.", **more):
    return {"type": "tool_result", "tool_use_id": "call-1", "content": content} | more


def tool(name="weather", **more):
    return {"name": name, "input_schema": {"type": "object"}} | more


def user(*blocks):
    return {"role": "user", "content": _blocks(blocks)}


def assistant(*blocks):
    return {"role": "assistant", "content": _blocks(blocks)}


def system(*blocks, **more):
    return {"role": "system", "content": _blocks(blocks)} | more


def _blocks(blocks):
    return [text(block) if isinstance(block, str) else block for block in blocks]


def reads(reader, producer, platform="api"):
    find = Models().find
    return models.reads(find(f"claude-{reader}"), find(f"claude-{producer}"), Platform(platform))


def takes_message_effort(name, platform="api", thinking="adaptive"):
    return Models().find(f"claude-{name}").takes_message_effort(Platform(platform), thinking)


@dataclass
class Outcome:
    """A judgement in plain words."""

    blocks: dict  # by signature: "valid", "prefix: system", "unverifiable: url", "model" and so on
    failing: list  # paths
    flaws: list  # (kind, signature)
    checked: int
    inferred: int
    unsure: bool
    altered_summary: str | None
    changed_urls: list  # paths
    set_aside: dict  # a block neither valid nor unchecked, by signature: (its model, the parts that differ)
    ids: dict  # by signature
    chains: dict  # an unknown block, by signature: (the id before it, the length of the chain)


class History:
    """A client's request, which a test may edit, and the bindings of the replies that it got.

    `reading` says who receives a request: `model`, `platform`, `account`, `lets_through`, `strict`,
    `fetched`, `knows_accounts` and `assumes_unlisted`. Given here, it holds for every request.
    """

    def __init__(self, *messages, system="Plan trips.", tools=None, **reading):
        self.messages, self.system, self.tools = deepcopy((list(messages), system, tools))
        self.known = {}  # by signature; a test deletes an entry to play a response that nobody saw
        self.bound = None  # the newest reply, as it was bound
        self._reading = reading

    def add(self, *messages):
        self.messages += messages
        return self

    def turn(self, *signatures, **reading):
        """For each signature, a question and an answer with one thinking block."""
        for signature in signatures:
            self.add(user(f"Question {signature}."))
            self.reply(thinking(signature), f"Answer {signature}.", **reading)
        return self

    def reply(self, *blocks, basis="response", **reading):
        """Binds this reply to the request as it stands, and appends it."""
        judgement, blocks = self._judge(reading), _blocks(blocks)
        before, recipient = judgement.prefix, judgement.recipient
        self.bound = bound = binding.bind_reply(
            before,
            blocks,
            recipient.model,
            recipient.models.find,
            basis=binding.Basis[basis.upper()],
        )
        self.known |= {origin.slot.signature: origin.binding for origin in bound.origins}
        return self.add(assistant(*echo(deepcopy(blocks))))

    def compact(self, signature, count, model=CHECKING, **more):
        """Replaces the first `count` messages by a signed summary of them."""
        block = {"type": "compaction", "content": "So far.", "signature": signature} | more
        summarized = self._transcript(self.messages[:count])
        self.known[signature] = binding.bind_summary(summarized, Models().find(model), block)
        self.messages[:count] = [assistant(block)]
        return self

    def take_out(self, *signatures):
        for message in self.messages:
            message["content"] = [b for b in message["content"] if b.get("signature") not in signatures]
        return self

    def judge(self, **reading):
        judgement = self._judge(reading)
        fetched = judgement.recipient.fetched
        return Outcome(
            blocks={ruling.slot.signature: _in_words(ruling) for ruling in judgement.rulings},
            failing=[ruling.slot.path for ruling in judgement.failing],
            flaws=[(flaw.name.lower(), slot.signature) for flaw, slot in judgement.flaws],
            checked=judgement.checked,
            inferred=judgement.inferred,
            unsure=judgement.unsure,
            altered_summary=judgement.altered_summary,
            changed_urls=[
                judge.changed_url(ruling.slot, ruling.binding, fetched)
                for ruling in judgement.failing
                if judge.Difference.MEDIA in ruling.parts
            ],
            set_aside={
                v.slot.signature: (v.binding and v.binding.model, [part.name.lower() for part in v.parts])
                for v in judgement.flagged
            },
            ids={ruling.slot.signature: judgement.id_of(ruling) for ruling in judgement.rulings},
            chains={
                v.slot.signature: (v.chain.stored().last, v.chain.length)
                for v in judgement.rulings
                if v.chain
            },
        )

    def blocks(self, **reading):
        return self.judge(**reading).blocks

    def transcript(self):
        return self._transcript(self.messages)

    def _transcript(self, messages):
        parsed = [content.read_message(message) for message in deepcopy(messages)]
        first = next((block for message in parsed[:1] for block in message.blocks), None)
        link = prefix.ROOT
        if first and first.is_summary and first.signature in self.known:
            link = prefix.resume(first.signature, self.known[first.signature])
        for message in parsed:
            link = prefix.extend(link, message)
        system, tools = deepcopy((self.system, self.tools))
        return prefix.Transcript(content.read_system(system), content.read_tools(tools), link)

    def _judge(self, reading):
        transcript = self._transcript(self.messages)
        return judge.judge(
            transcript,
            _recipient(**self._reading | reading),
            lambda slots: [self.known.get(slot.signature) for slot in slots],
            is_forged=lambda slot: not slot.signature,
        )


def _recipient(
    model=CHECKING, platform="api", account="ours", lets_through=False, knows_accounts=True, **options
):
    table = Models()
    return judge.Recipient(
        model=table.find(model),
        models=table,
        platform=Platform(platform),
        account=account,
        lets_through=lets_through,
        same_account=(lambda one, other: one == other) if knows_accounts else None,
        **options,
    )


def _in_words(ruling):
    state = ruling.validity.name.lower()
    if state == "prefix":
        return f"prefix: {', '.join(part.name.lower() for part in ruling.parts)}"
    return f"{state}: {ruling.doubt.name.lower()}" if ruling.doubt else state


def stored(record):
    """The fields of a binding or a summary that the first release stored, as plain values."""
    return msgspec.to_builtins(record)[: 18 if isinstance(record, binding.Binding) else 9]


def restored(entry, block_type):
    """A record from the bytes that the shared ledger holds for a block of this type."""
    return msgspec.msgpack.decode(
        entry, type=prefix.Summary if block_type == "compaction" else binding.Binding
    )
