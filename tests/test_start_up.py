"""A command imports only what it needs, since a short audit spends most of its time on imports."""

import subprocess
import sys

import pytest
from helpers import Chat, cli

from prefixkeep.cli import main


def test_an_audit_imports_nothing_for_other_commands(emulator):
    Chat(emulator).turn("Plan a day.")
    words = [sys.executable, "-X", "importtime", "-m", "prefixkeep", "audit", emulator.record]
    lines = subprocess.run(words, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    ours = ("runner", "emulator", "proxy", "repair", "conformance", "cli.log", "cli.repair_options")
    assert "prefixkeep.logs" in imported
    assert not imported & {"asyncio", "logging", "subprocess", *(f"prefixkeep.{name}" for name in ours)}


@pytest.mark.parametrize("name", main.commands)
def test_each_command_is_listed_and_found_under_its_name(name):
    assert main.commands[name].name == name
    assert f"\n  {name} " in cli("--help").stdout
