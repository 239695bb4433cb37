"""Stands for a forked worker before the server: it has the worker's output, and ends as it does.

Arguments: the address of ``gantry_beam.nursery``, then the interpreter's for a worker that starts
afresh. This runs without site packages, and must start quickly.
"""

import marshal
import os
import socket
import struct
import sys


def is_own_user(connection: socket.socket) -> bool:
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
    return bool(struct.unpack("3i", peer)[1] == os.geteuid())


def _adopted(address: str, arguments: list[str]) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(f"\0{address}")
        if not is_own_user(connection):
            return None
        socket.send_fds(connection, [b"."], [0, 1, 2])
        connection.sendall(marshal.dumps((arguments, dict(os.environ), os.getcwd())))
        return connection if connection.recv(1) else None
    except OSError:
        return None


def _main() -> None:
    address, *arguments = sys.argv[1:]
    if not (connection := _adopted(address, arguments)):
        os.execv(sys.executable, [sys.executable, *arguments])
    status = int(connection.recv(16) or 1)
    if status < 0:
        import contextlib
        import signal

        # Python handles some signals itself, and SIGKILL takes no handler.
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


if __name__ == "__main__":
    _main()
