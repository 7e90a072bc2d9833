"""Decides whether a request that was judged is refused, and words the API's 400."""

from prefixkeep.changes.items import Item
from prefixkeep.diagnosis.edits import Edit, find_edits
from prefixkeep.emulator.features.compaction import check_replayed_block
from prefixkeep.emulator.validation.outline import unanswered_calls
from prefixkeep.emulator.validation.validator import Accepted
from prefixkeep.findings.catalog import Rule
from prefixkeep.history.replies import Replies
from prefixkeep.rules.judge import Difference, Flaw, Judgement, Ruling, changed_url
from prefixkeep.rules.prefix import Node, folded, folded_path
from prefixkeep.wire import betas, errors
from prefixkeep.wire.errors import ApiError, error_path
from prefixkeep.wire.exchange import Kind


def enforce(accepted: Accepted, judgement: Judgement, replies: Replies, keep_going: bool) -> None:
    """Raises the error that the API would give, if there is one."""
    incoming, outline = accepted.incoming, accepted.outline
    if accepted.invalid:
        raise accepted.invalid
    check_replayed_block(judgement)
    _check_flaws(judgement, keep_going)
    if judgement.failing and not judgement.recipient.lets_through:
        behavior = accepted.request.behavior or ("drop_block" if incoming.kind is Kind.BATCH else "error")
        if behavior != "drop_block":
            sentences = (
                f"{errors.mismatch_path(judgement)}: {errors.PREFIX_MISMATCH}",
                None if betas.BINDING_CONTROLS in incoming.betas else errors.NEEDS_HEADER,
                _closing_sentence(judgement, judgement.failing[0], replies),
            )
            raise ApiError(" ".join(filter(None, sentences)))
    # Checked last, so that a window which also cuts a tool round is still reported as the edit it is.
    if outline.unpaired:
        raise ApiError(outline.unpaired)
    if outline.open_calls and (outline.spoke == "user" or incoming.kind is not Kind.COUNT):
        raise ApiError(unanswered_calls(outline))
    # Another request may have continued the thread while this one's URLs were fetched.
    if accepted.thread and accepted.thread.continued:
        raise ApiError("Another request is continuing from this message", code="thread_continue_in_flight")


def _check_flaws(judgement: Judgement, keep_going: bool) -> None:
    for flaw, slot in judgement.flaws:
        path = error_path(judgement.transcript.nodes, slot)
        if flaw is Flaw.SIGNATURE:
            field = "signature" if slot.block.type == "thinking" else "data"
            if field not in slot.block.data:
                raise ApiError(f"{slot.path}.{slot.block.type}.{field}: Field required")
            raise ApiError(f"{path}: {errors.BAD_SIGNATURE}")
        if not keep_going and (flaw is Flaw.RUN or judgement.recipient.strict):
            raise ApiError(f"{path}: {errors.CANNOT_BE_MODIFIED}")


def _closing_sentence(judgement: Judgement, ruling: Ruling, replies: Replies) -> str | None:
    parts, binding = ruling.parts, ruling.binding
    assert binding is not None
    system, messages = Difference.SYSTEM in parts, Difference.MESSAGES in parts
    if Difference.TOOLS in parts or Difference.LISTING in parts:
        if messages:
            return errors.ALL_DIFFER if system else errors.TOOLS_AND_MESSAGES_DIFFER
        return errors.SYSTEM_AND_TOOLS_DIFFER if system else errors.TOOLS_DIFFER
    if system:
        return errors.SYSTEM_DIFFERS
    if Difference.MEDIA in parts:
        _, message, _, block = changed_url(ruling.slot, binding, judgement.recipient.fetched).split(".")
        node = judgement.transcript.nodes[int(message)]
        return errors.CONTENT_DIFFERS.format(folded_path(node, int(block)))
    if Difference.CHAIN in parts:
        if not binding.chain.last:
            return errors.NO_LONGER_FIRST
        sent = any(other.binding and other.binding.id == binding.chain.last for other in judgement.rulings)
        return None if sent else errors.PREDECESSOR_MISSING
    origin = replies.origin(binding.id) if messages else None
    if origin and (edits := find_edits(origin, judgement.transcript, ruling.slot)):
        return _about_content(edits[0], origin.node.path(), judgement.transcript.nodes)
    return None


def _about_content(edit: Edit, then: list[Node], now: list[Node]) -> str:
    old, new = edit.change.old, edit.change.new
    if not new:
        return errors.CONTENT_MISSING.format(_missing_path(old, then))
    if not old:
        return errors.CONTENT_INSERTED.format(_path(new[0], now))
    if old[0].digest == new[0].digest or edit.rule == Rule.HISTORY_SUMMARIZED:
        is_earlier = (old[0].message, old[0].block) <= (new[0].message, new[0].block)
        return errors.CONTENT_REWRITTEN.format(_path(old[0], then) if is_earlier else _path(new[0], now))
    return errors.CONTENT_DIFFERS.format(_path(new[0], now))


def _missing_path(gone: tuple[Item, ...], then: list[Node]) -> str:
    """Names a whole folded message by its number, and one folded into it by its first block."""
    first, places = then[gone[0].message], {(item.message, item.block) for item in gone}

    def is_gone(node: Node) -> bool:
        return all(
            (node.index, each.index) in places for each in node.message.blocks if each.signature is None
        )

    if first.role == "system" or not is_gone(first):
        return _path(gone[0], then)
    neighbours = [node for node in then if node.turn == first.turn]
    return f"messages.{folded(first)[0]}{'' if all(map(is_gone, neighbours)) else '.content.0'}"


def _path(item: Item, nodes: list[Node]) -> str:
    return folded_path(nodes[item.message], item.block)
