"""Turns a judgement into the API's 400, word for word."""

from prefixkeep.diagnosis.edits import Edit, Unit, find_edits
from prefixkeep.findings.catalog import Rule
from prefixkeep.history.replies import Replies
from prefixkeep.rules.judge import Flaw, Judgement, Part, Ruling, changed_url
from prefixkeep.rules.prefix import Node, folded, folded_path
from prefixkeep.wire import errors
from prefixkeep.wire.errors import ApiError, error_path


def refuse_flaws(judgement: Judgement, keep_going: bool) -> ApiError | None:
    for flaw, slot in judgement.flaws:
        path = error_path(judgement.transcript.nodes, slot)
        if flaw is Flaw.SIGNATURE:
            field = "signature" if slot.block.type == "thinking" else "data"
            if field not in slot.block.data:
                return ApiError(f"{slot.path}.{slot.block.type}.{field}: Field required")
            return ApiError(f"{path}: {errors.BAD_SIGNATURE}")
        if not keep_going and (flaw is Flaw.RUN or judgement.recipient.strict):
            return ApiError(f"{path}: {errors.CANNOT_BE_MODIFIED}")
    return None


def refuse_mismatch(judgement: Judgement, replies: Replies, has_controls: bool) -> ApiError:
    sentences = (
        f"{errors.mismatch_path(judgement)}: {errors.PREFIX_MISMATCH}",
        None if has_controls else errors.NEEDS_HEADER,
        _closing_sentence(judgement, judgement.failing[0], replies),
    )
    return ApiError(" ".join(filter(None, sentences)))


def _closing_sentence(judgement: Judgement, ruling: Ruling, replies: Replies) -> str | None:
    parts, binding = ruling.parts, ruling.binding
    assert binding is not None
    system, messages = Part.SYSTEM in parts, Part.MESSAGES in parts
    if Part.TOOLS in parts or Part.LISTING in parts:
        if messages:
            return errors.ALL_DIFFER if system else errors.TOOLS_AND_MESSAGES_DIFFER
        return errors.SYSTEM_AND_TOOLS_DIFFER if system else errors.TOOLS_DIFFER
    if system:
        return errors.SYSTEM_DIFFERS
    if Part.MEDIA in parts:
        _, message, _, block = changed_url(ruling.slot, binding, judgement.recipient.fetched).split(".")
        return errors.CONTENT_DIFFERS.format(
            folded_path(judgement.transcript.nodes[int(message)], int(block))
        )
    if Part.CHAIN in parts:
        if not binding.chain.last:
            return errors.NO_LONGER_FIRST
        sent = any(other.binding and other.binding.id == binding.chain.last for other in judgement.rulings)
        return None if sent else errors.PREDECESSOR_MISSING
    origin = replies.origin(binding.id) if messages else None
    edits = find_edits(origin, judgement.transcript, ruling.slot) if origin else []
    return _about_content(edits[0], origin.node) if origin and edits else None


def _about_content(edit: Edit, made: Node) -> str:
    if not edit.new:
        return errors.CONTENT_MISSING.format(_missing_path(edit.old, made))
    if not edit.old:
        return errors.CONTENT_INSERTED.format(_path(edit.new[0]))
    if edit.old[0].block.digest == edit.new[0].block.digest or edit.rule == Rule.HISTORY_SUMMARIZED:
        first = min(edit.old[0], edit.new[0], key=lambda unit: (unit.node.index, unit.block.index))
        return errors.CONTENT_REWRITTEN.format(_path(first))
    return errors.CONTENT_DIFFERS.format(_path(edit.new[0]))


def _missing_path(gone: list[Unit], made: Node) -> str:
    """A whole folded message by its number, and one of the messages folded into it by its first block."""
    first, blocks = gone[0], {unit.block for unit in gone}

    def is_gone(node: Node) -> bool:
        return all(block in blocks for block in node.message.blocks if block.signature is None)

    if first.role == "system" or not is_gone(first.node):
        return _path(first)
    neighbours = [node for node in made.path() if node.turn == first.node.turn]
    return f"messages.{folded(first.node)[0]}{'' if all(map(is_gone, neighbours)) else '.content.0'}"


def _path(unit: Unit) -> str:
    return folded_path(unit.node, unit.block.index)
