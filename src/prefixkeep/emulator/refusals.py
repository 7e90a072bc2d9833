"""Turns a judgement into the API's 400, word for word."""

from prefixkeep.diagnosis.edits import find_edits
from prefixkeep.findings.catalog import Rule
from prefixkeep.ledger.originals import Originals
from prefixkeep.rules.judge import Flaw, Judgement, Part, Ruling, changed_url
from prefixkeep.wire import errors
from prefixkeep.wire.errors import ApiError, error_path


def refuse_flaws(judgement: Judgement, keep_going: bool) -> ApiError | None:
    for flaw, slot in judgement.flaws:
        path = error_path(judgement.transcript.links, slot)
        if flaw is Flaw.SIGNATURE:
            field = "signature" if slot.block.type == "thinking" else "data"
            if field not in slot.block.data:
                return ApiError(f"{slot.path}.{slot.block.type}.{field}: Field required")
            return ApiError(f"{path}: {errors.BAD_SIGNATURE}")
        if not keep_going and (flaw is Flaw.RUN or judgement.recipient.strict):
            return ApiError(f"{path}: {errors.CANNOT_BE_MODIFIED}")
    return None


def refuse_mismatch(judgement: Judgement, originals: Originals, has_controls: bool) -> ApiError:
    sentences = (
        f"{errors.mismatch_path(judgement)}: {errors.PREFIX_MISMATCH}",
        None if has_controls else errors.NEEDS_HEADER,
        _closing_sentence(judgement, judgement.failing[0], originals),
    )
    return ApiError(" ".join(filter(None, sentences)))


def _closing_sentence(judgement: Judgement, ruling: Ruling, originals: Originals) -> str | None:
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
        return errors.CONTENT_DIFFERS.format(changed_url(ruling.slot, binding, judgement.recipient.fetched))
    if Part.CHAIN in parts:
        if not binding.chain.last:
            return errors.NO_LONGER_FIRST
        sent = any(other.binding and other.binding.id == binding.chain.last for other in judgement.rulings)
        return None if sent else errors.PREDECESSOR_MISSING
    origin = originals.of_block.get(binding.id) if messages else None
    edits = find_edits(origin, judgement.transcript, ruling.slot) if origin else []
    if not edits:
        return None
    edit = edits[0]
    if not edit.new:
        gone = edit.old[0]
        whole = all(
            block in [unit.block for unit in edit.old]
            for block in gone.link.message.blocks
            if block.signature is None
        )
        return errors.CONTENT_MISSING.format(f"messages.{gone.link.index}" if whole else gone.path)
    moved = bool(edit.old) and edit.old[0].block.digest == edit.new[0].block.digest
    if moved or edit.rule == Rule.HISTORY_SUMMARIZED:
        first = min(edit.old[0], edit.new[0], key=lambda unit: (unit.link.index, unit.block.index))
        return errors.CONTENT_REWRITTEN.format(first.path)
    return errors.CONTENT_DIFFERS.format(edit.new[0].path)
