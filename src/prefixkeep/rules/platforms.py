"""Where Claude is served, and what each place takes."""

from enum import StrEnum
from typing import NamedTuple


class Platform(StrEnum):
    API = "api"
    BEDROCK = "bedrock"
    CONVERSE = "converse"  # Bedrock too, through its own API
    VERTEX = "vertex"
    FOUNDRY = "foundry"

    @property
    def is_bedrock(self) -> bool:
        return self in (Platform.BEDROCK, Platform.CONVERSE)


class Offer(NamedTuple):
    """What the docs let us send there."""

    name: str
    client: str  # a part of the names of the SDK's clients for it
    inline_tools: bool = True  # otherwise a tool change can only refer to a declared tool
    on_demand_compaction: bool = True
    threads: bool = True
    mcp_connector: bool = True
    remote_media: bool = True  # by URL or by file id
    deferred_tools: bool = True
    tool_choice_none: bool = True
    final_system_message: bool = True
    context_editing: bool = True


_MANAGED = Offer("", "", inline_tools=False, threads=False, mcp_connector=False, remote_media=False)
OFFERS = {
    Platform.API: Offer("the Claude API", ""),
    Platform.BEDROCK: _MANAGED._replace(name="Amazon Bedrock", client="Bedrock", on_demand_compaction=False),
    Platform.CONVERSE: _MANAGED._replace(
        name="Bedrock Converse",
        on_demand_compaction=False,
        deferred_tools=False,
        tool_choice_none=False,
        final_system_message=False,
        context_editing=False,
    ),
    Platform.VERTEX: _MANAGED._replace(name="Vertex AI", client="Vertex"),
    Platform.FOUNDRY: Offer("Foundry", "Foundry"),
}
# What the live API was seen to take. Only the emulator goes by it.
ACCEPTED = OFFERS | {Platform.BEDROCK: OFFERS[Platform.BEDROCK]._replace(on_demand_compaction=True)}


def platform_of_client(name: str) -> Platform:
    """Finds the platform by the name of an SDK client's class."""
    named = (platform for platform, offer in OFFERS.items() if offer.client and offer.client in name)
    return next(named, Platform.API)
