"""What Bedrock refuses of a Converse request before the model sees it."""

from prefixkeep.emulator.incoming import Incoming
from prefixkeep.rules.platforms import Platform
from prefixkeep.rules.prefix import Transcript
from prefixkeep.wire.dialects.aws_errors import BedrockError
from prefixkeep.wire.exchange import Kind


def check_request(incoming: Incoming, transcript: Transcript) -> None:
    if incoming.platform is not Platform.CONVERSE:
        return
    messages = [node.message for node in transcript.nodes]
    kinds = {block.type for message in messages for block in message.blocks}
    if not transcript.tools.declared and kinds & {"tool_use", "tool_result"}:
        raise BedrockError(
            "The toolConfig field must be defined when using toolUse and toolResult content blocks."
        )
    if incoming.kind is Kind.MESSAGE and messages and messages[-1].role == "system":
        raise BedrockError("This model requires the last turn in the conversation to be a user message.")
