"""Every format that we know. A record goes to the first that it fits."""

from prefixkeep.captures.formats.base import Format, TextFormat
from prefixkeep.captures.formats.bodies import ChatLog, MessageStore
from prefixkeep.captures.formats.claude_code import ClaudeCodeTranscript
from prefixkeep.captures.formats.debug_log import BuriedDebugLog, SdkDebugLog, WrappedDebugLog
from prefixkeep.captures.formats.gateways import BedrockLog, LiteLLM
from prefixkeep.captures.formats.own_logs import OwnLog
from prefixkeep.captures.formats.pi import PiSession
from prefixkeep.captures.formats.recorders import Recorded
from prefixkeep.captures.formats.traces import Langfuse, OpenTelemetry
from prefixkeep.captures.formats.unusable import LangfuseTable, MitmproxyFlows, TypeScriptDebugLog

RECORD_FORMATS: tuple[type[Format], ...] = (
    OwnLog,
    WrappedDebugLog,
    LiteLLM,
    BedrockLog,
    PiSession,
    ClaudeCodeTranscript,
    Langfuse,
    OpenTelemetry,
    ChatLog,
    Recorded,
    MessageStore,
    BuriedDebugLog,
)
TEXT_FORMATS: tuple[type[TextFormat], ...] = (MitmproxyFlows, SdkDebugLog, TypeScriptDebugLog, LangfuseTable)

_READ = (Recorded, LiteLLM, BedrockLog, SdkDebugLog, PiSession, ClaudeCodeTranscript)
FORMATS = ", ".join(each.name for each in _READ)
