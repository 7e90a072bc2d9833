"""One sandbox, in which the commands of one pass run on the same files.

Its ports are opened inside and handed out to us, so that the program finds our servers at their usual
addresses. Its name server knows no name, and tells us which ones were asked for.
"""

import select
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from http.client import HTTPS_PORT
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

import psutil

from prefixkeep.runner import sandbox_init
from prefixkeep.runner.confinement import Confinement, Unavailable
from prefixkeep.runner.intercept import Interceptor
from prefixkeep.runner.process_tree import Streams, descendants, is_alive
from prefixkeep.support.hosting import LOOPBACK

_NAME_SERVER = IPv4Address("127.80.0.1")  # the hosts that answer get the addresses after it
_DNS_PORT = 53


class Sandbox:
    """Starts programs as `ProcessTree` does. Raises `Unavailable` if bubblewrap fails."""

    def __init__(
        self, confinement: Confinement, interceptor: Interceptor, ports: Iterable[int], shared: Iterable[Path]
    ) -> None:
        """`ports` are those of our servers. The program sees what we write to the folders in `shared`."""
        hosts = sorted({*interceptor.hosts, *(host for host, _ in confinement.allowed)})
        addresses = {host: _address(host, number) for number, host in enumerate(hosts, 1)}
        self.pid = 0
        self._status: int | None = None
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="prefixkeep-")))
            self._launch(confinement, [*_name_files(folder, addresses), *((p, p) for p in shared)], stack)
            interceptor.listener.refuse_names(self._listen(str(_NAME_SERVER), _DNS_PORT, socket.SOCK_DGRAM))
            # By address, since each can be opened only once.
            routes = {(addresses[host], port): (host, port) for host, port in confinement.allowed}
            routes |= {(addresses[host], HTTPS_PORT): (host, HTTPS_PORT) for host in interceptor.hosts}
            routes |= {(LOOPBACK, port): (LOOPBACK, port) for port in ports}
            for inside, outside in routes.items():
                interceptor.listener.forward(self._listen(*inside, socket.SOCK_STREAM), *outside)
            [self._init] = psutil.Process(self._bubblewrap.pid).children()
            self.close = stack.pop_all().close

    def write(self, files: Mapping[str, str]) -> None:
        self._ask(("write", dict(files)))

    def start(self, command: Sequence[str], environment: Mapping[str, str], streams: Streams) -> None:
        given = (streams.stdin, streams.stdout, streams.stderr)
        descriptors = [own if each is None else each for own, each in enumerate(given)]
        inner, _ = self._ask(("start", list(command), dict(environment), streams.is_terminal), descriptors)
        self._status = None
        self.pid = next((each.pid for each in self._init.children() if _inner_pid(each) == inner), 0)

    def wait(self, seconds: float) -> int | None:
        if self._status is not None:
            return self._status
        if select.select([self._channel], [], [], seconds)[0]:
            try:
                self._status = sandbox_init.receive(self._channel)[0]
            except (EOFError, ConnectionError):
                self._status = -signal.SIGKILL
        return self._status

    def alive(self) -> list[psutil.Process]:
        return list(filter(is_alive, descendants(self._init)))

    def has_failed_to_connect(self) -> bool:
        """Says whether a connection inside has found nobody listening."""
        with suppress(OSError):
            lines = Path(f"/proc/{self._init.pid}/net/snmp").read_text().splitlines()
            names, counts = (line.split() for line in lines if line.startswith("Tcp:"))
            return counts[names.index("AttemptFails")] != "0"
        return False

    def _launch(self, confinement: Confinement, shared: list[tuple[Path, Path]], stack: ExitStack) -> None:
        self._channel, theirs = socket.socketpair()
        init = [sys.executable, "-I", "-S", sandbox_init.__file__, str(theirs.fileno())]
        # It shares our process group, and would die of the Ctrl-C that is meant for the program.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGCHLD})
        try:
            self._bubblewrap = subprocess.Popen(
                confinement.command(init, shared),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()
        stack.enter_context(self._bubblewrap)
        stack.enter_context(self._channel)

    def _listen(self, address: str, port: int, kind: socket.SocketKind) -> socket.socket:
        return socket.socket(fileno=self._ask(("listen", address, port, int(kind)))[1][0])

    def _ask(self, message: tuple[Any, ...], descriptors: Sequence[int] = ()) -> tuple[int, list[int]]:
        try:
            sandbox_init.send(self._channel, message, descriptors)
            answer, handed = sandbox_init.receive(self._channel)
        except (EOFError, ConnectionError):
            complaint = self._bubblewrap.communicate()[0].decode(errors="replace").strip()
            raise Unavailable(f"the sandbox failed ({complaint}); --unconfined does without it") from None
        if isinstance(answer, tuple):
            raise OSError(*answer)
        return answer, handed


def _address(host: str, number: int) -> str:
    with suppress(ValueError):
        return str(IPv4Address(host))
    return LOOPBACK if host == "localhost" else str(_NAME_SERVER + number)


def _name_files(folder: Path, addresses: Mapping[str, str]) -> list[tuple[Path, Path]]:
    """Writes the sandbox's own `hosts` and `resolv.conf`. Returns each with the file that it covers."""
    lines = [f"{address} {host}\n" for host, address in addresses.items()]
    with suppress(OSError):  # the user's names for loopback may be those of the program's own servers
        known = Path("/etc/hosts").read_text(errors="replace").splitlines()
        lines += [
            f"{line}\n" for line in known if line.startswith("127.") and not addresses.keys() & line.split()
        ]
    texts = {
        "hosts": f"{LOOPBACK} localhost {socket.gethostname()}\n{''.join(lines)}",
        "resolv.conf": f"nameserver {_NAME_SERVER}\nsearch .\n",
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    return [(folder / name, Path("/etc", name).resolve()) for name in texts if Path("/etc", name).exists()]


def _inner_pid(process: psutil.Process) -> int:
    with suppress(OSError):
        for line in Path(f"/proc/{process.pid}/status").read_bytes().splitlines():
            if line.startswith(b"NSpid:"):
                return int(line.split()[-1])
    return 0
