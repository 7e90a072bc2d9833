import compileall
import gc
import os
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest
from helpers import serving
from prerequisites import has_confinement

from prefixkeep import Emulator

# No test may reach a real endpoint, use a real key or send telemetry.
for name in [
    name for name in os.environ if name.startswith(("ANTHROPIC_", "LANGSMITH_", "LANGCHAIN_", "OTEL_"))
]:
    del os.environ[name]
os.environ |= {
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "NO_PROXY": "127.0.0.1,localhost",
    "no_proxy": "127.0.0.1,localhost",
}
os.environ.pop("PREFIXKEEP_UNCONFINED", None)
if not has_confinement():
    os.environ["PREFIXKEEP_UNCONFINED"] = "1"


def pytest_configure(config):
    # Under PYTHONDONTWRITEBYTECODE, every process that a test starts would compile the package anew.
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(Path(__file__).parent.parent / "src", quiet=2)
    # The SDKs and frameworks leave a million objects, and the collector would keep looking through them.
    gc.set_threshold(20_000, 20, 100)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def emulate(cleanup, tmp_path_factory):
    """Starts emulators that record their traffic."""

    def start(**options):
        record = tmp_path_factory.mktemp("emulator") / "capture.jsonl"
        return cleanup.enter_context(Emulator(**{"seed": 1, "record": record} | options))

    return start


@pytest.fixture
def emulator(emulate):
    return emulate()


@pytest.fixture
def free_port():
    def find():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return probe.getsockname()[1]

    return find


@pytest.fixture
def proxy(cleanup, tmp_path, free_port):
    def start(upstream, *options):
        log = tmp_path / f"{free_port()}.log"
        process = cleanup.enter_context(
            serving("proxy", "--upstream", getattr(upstream, "url", upstream), *options, log=log)
        )
        process.log = log
        return process

    return start
