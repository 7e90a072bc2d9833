"""Blocks that meet another model or another account."""

from prefixkeep.diagnosis.causes import Cause
from prefixkeep.rules.judge import Doubt, Judgement, State


def check_switches(judgement: Judgement) -> list[Cause]:
    reader = judgement.reader
    causes: dict[str, Cause] = {}

    def add(rule: str, path: str, block: bytes, detail: str) -> None:
        causes.setdefault(rule, Cause(rule, path, detail=detail)).blocks.append(block)

    for verdict in judgement.exceptions:
        if (binding := verdict.binding) and verdict.state is State.MODEL:
            add(
                "model-switch",
                verdict.slot.path,
                binding.id,
                f"{reader.model.id} does not read {binding.model}",
            )
        elif binding and verdict.state is State.ORGANIZATION:
            add(
                "account-switch",
                verdict.slot.path,
                binding.id,
                f"{binding.model} binds thinking to the account",
            )
        elif binding and verdict.parts and verdict.doubt is Doubt.PAIR:
            detail = (
                f"the prefix has changed, but it is not known whether {reader.model.id} checks these blocks"
            )
            causes.setdefault("unjudged", Cause("model-switch", verdict.slot.path, detail=detail))
    if reader.account and not reader.same_account:
        for verdict in judgement.verdicts:
            binding = verdict.binding
            if (
                binding
                and binding.account not in ("", reader.account)
                and reader.models.find(binding.model).account_bound
            ):
                add(
                    "account-switch",
                    verdict.slot.path,
                    binding.id,
                    f"{binding.model} binds thinking to the account",
                )
    return list(causes.values())
