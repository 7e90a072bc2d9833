"""Where Claude is served."""

from enum import StrEnum


class Platform(StrEnum):
    API = "api"
    BEDROCK = "bedrock"
    VERTEX = "vertex"
    FOUNDRY = "foundry"
