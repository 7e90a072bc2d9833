"""Process 1 of a sandbox. It opens ports, writes files and starts programs there, as `Sandbox` asks.

It runs as a script for every pass, so it imports little, and only from the standard library. When the
channel closes it exits, and the kernel then ends everything else in the sandbox.
"""

import marshal
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

if sys.platform != "win32":
    import fcntl
    import termios

_HEADER = 4
_PR_CAP_AMBIENT, _CLEAR_ALL = 47, 4
_SIOCSIFADDR = 0x8916


def send(channel: socket.socket, message: Any, descriptors: Sequence[int] = ()) -> None:
    data = marshal.dumps(message)
    socket.send_fds(channel, [len(data).to_bytes(_HEADER)], descriptors)
    channel.sendall(data)


def receive(channel: socket.socket) -> tuple[Any, list[int]]:
    """Raises `EOFError` once the other side has gone."""
    header, descriptors, _, _ = socket.recv_fds(channel, _HEADER, 3)
    size, data = int.from_bytes(header), b""
    while len(data) < size and (more := channel.recv(size - len(data))):
        data += more
    return marshal.loads(data), descriptors


def take_terminal() -> None:
    """Makes standard input the terminal of a new session, whose background jobs outlive its leader."""
    os.setsid()
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)


def _listen(address: str, port: int, kind: int) -> socket.socket:
    server = socket.socket(type=kind)
    if not address.startswith("127."):  # a second name for the loopback device takes the address
        packed = socket.inet_aton(address)
        name, family = f"lo:{packed.hex()}".encode(), socket.AF_INET.to_bytes(2, sys.byteorder)
        fcntl.ioctl(server, _SIOCSIFADDR, name.ljust(16, b"\0") + family + bytes(2) + packed + bytes(16))
    server.bind((address, port))
    if kind == socket.SOCK_STREAM:
        server.listen(socket.SOMAXCONN)
    return server


def _write(files: dict[str, str]) -> None:
    for path, text in files.items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "w") as file:
            file.write(text)


def _start(
    streams: list[int], command: list[str], environment: dict[str, str], on_terminal: bool
) -> "subprocess.Popen[bytes]":
    import ctypes

    def prepare() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        ctypes.CDLL(None).prctl(_PR_CAP_AMBIENT, _CLEAR_ALL, 0, 0, 0)  # only our ports needed those
        if on_terminal:
            take_terminal()

    stdin, stdout, stderr = streams
    return subprocess.Popen(
        command, env=environment, stdin=stdin, stdout=stdout, stderr=stderr, preexec_fn=prepare
    )


def _serve(channel: socket.socket) -> None:
    programs: dict[int, subprocess.Popen[bytes]] = {}

    def reap(*_: object) -> None:
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            if program := programs.pop(pid, None):
                program.returncode = os.waitstatus_to_exitcode(status)
                send(channel, program.returncode)

    signal.signal(signal.SIGCHLD, reap)
    while True:
        (verb, *arguments), descriptors = receive(channel)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])  # the answer comes before the status
        try:
            if verb == "listen":
                with _listen(*arguments) as server:
                    send(channel, 0, [server.fileno()])
            elif verb == "write":
                _write(*arguments)
                send(channel, 0)
            else:
                program = _start(descriptors, *arguments)
                programs[program.pid] = program
                send(channel, program.pid)
        except OSError as error:
            send(channel, (error.errno, error.strerror, error.filename))
        for descriptor in descriptors:
            os.close(descriptor)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])


if __name__ == "__main__":
    try:
        _serve(socket.socket(fileno=int(sys.argv[1])))
    except (EOFError, ConnectionError):
        os._exit(0)
