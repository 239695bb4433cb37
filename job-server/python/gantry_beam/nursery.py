"""Forks a job's first workers from its submitter, which saves each the time to import Beam.

That is done only when a copy of the submitter is as good as a new interpreter: it has one thread,
no open file, and no module but Beam's. The server starts a ``stand_in`` for each such worker.
"""

import atexit
import contextlib
import gc
import marshal
import os
import resource
import secrets
import select
import signal
import socket
import sys
import threading
import traceback
import types
import warnings
import weakref
from collections.abc import Callable

from gantry_beam import stand_in

# What importing Beam loads. Any other module may hold a seed, a connection or a device.
_FORKABLE = sys.stdlib_module_names | {
    *("__main__", "__mp_main__", "_cffi_backend", "_distutils_hack", "_openssl", "_virtualenv"),
    *("apache_beam", "beartype", "bson", "certifi", "charset_normalizer", "cloudpickle"),
    *("cryptography", "cython_runtime", "dateutil", "dill", "fastavro", "gantry_beam", "google"),
    *("grpc", "grpc_health", "grpc_reflection", "httplib2", "idna", "numpy", "objsize"),
    *("packaging", "pandas", "proto", "pyarrow", "pymongo", "pyparsing", "pytz", "requests"),
    *("six", "sortedcontainers", "typing_extensions", "urllib3", "yaml", "zstandard"),
}
_GENERATED = ("_cython_", "_sysconfigdata_")
# Workers would keep alive whatever the submitter frees later.
_LARGEST_SUBMITTER_KIB = 512 << 10
_IDLE_SECONDS = 5


def start(run_worker: Callable[[list[str]], None]) -> list[str]:
    """Returns what goes before a worker's usual arguments, which is nothing if it cannot fork."""
    if not _is_like_a_new_interpreter():
        return []
    address = f"gantry-{secrets.token_hex(16)}"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0{address}")
        listener.listen()
        sys.stdout.flush()
        sys.stderr.flush()
        # The other end stays open for as long as this process lives.
        lifeline, _ = os.pipe()
        # Forking twice leaves the submitter no child to reap.
        os.waitpid(_fork(lambda: _fork(lambda: _serve(listener, lifeline, run_worker))), 0)
    os.close(lifeline)
    return ["-I", "-S", stand_in.__file__, address]


def _is_like_a_new_interpreter() -> bool:
    others = {name.partition(".")[0] for name in sys.modules} - _FORKABLE
    return (
        sys.platform == "linux"
        and threading.active_count() == 1
        and signal.getsignal(signal.SIGCHLD) == signal.SIG_DFL
        and all(name.startswith(_GENERATED) for name in others)
        and "unittest.mock" not in sys.modules
        and (sys.stdout, sys.stderr) == (sys.__stdout__, sys.__stderr__)
        and None not in (sys.stdin, sys.stdout, sys.stderr)
        and resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < _LARGEST_SUBMITTER_KIB
        and not any(map(_was_opened_here, open_descriptors()))
    )


def open_descriptors() -> list[int]:
    numbers = map(int, os.listdir("/dev/fd"))
    return [number for number in numbers if number > 2 and os.path.exists(f"/dev/fd/{number}")]


def _was_opened_here(descriptor: int) -> bool:
    return not os.get_inheritable(descriptor)


def _fork(run: Callable[[], object]) -> int:
    """The child never returns into the submitter's code."""
    with warnings.catch_warnings():
        # It is about the idle threads of NumPy and Arrow, which prepare for a fork.
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if child:
        return child
    try:
        run()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def _serve(listener: socket.socket, lifeline: int, run_worker: Callable[[list[str]], None]) -> None:
    os.setsid()
    gc.freeze()
    # Whoever reads the submitter's output must not wait for this process.
    for descriptor in set(open_descriptors()) - {listener.fileno(), lifeline}:
        os.close(descriptor)
    with open(os.devnull, "r+b") as nothing:
        for descriptor in range(3):
            os.dup2(nothing.fileno(), descriptor)
    _forget_submitter()

    def keep(connection: socket.socket) -> None:
        listener.close()
        os.close(lifeline)
        _keep(connection, run_worker)

    while select.select([listener.fileno(), lifeline], [], [], _IDLE_SECONDS)[0] == [
        listener.fileno()
    ]:
        with listener.accept()[0] as connection:
            if stand_in.is_own_user(connection):
                _fork(lambda: keep(connection))


def _forget_submitter() -> None:
    atexit._clear()
    weakref.finalize._registry.clear()  # type: ignore[attr-defined]
    weakref.finalize._registered_with_atexit = False  # type: ignore[attr-defined]
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    sys.modules["__main__"] = sys.modules["__mp_main__"] = types.ModuleType("__main__")
    sys.excepthook = sys.__excepthook__
    sys.settrace(None)
    sys.setprofile(None)


def _keep(connection: socket.socket, run_worker: Callable[[list[str]], None]) -> None:
    """Runs one worker. It and its children are killed when it or its stand-in ends."""
    _, streams, *_ = socket.recv_fds(connection, 1, 3)
    with connection.makefile("rb") as request:
        arguments, variables, folder = marshal.load(request)

    def become_worker() -> None:
        os.setpgid(0, 0)
        connection.close()
        for descriptor, stream in enumerate(streams):
            os.dup2(stream, descriptor)
            os.close(stream)
        os.environ.clear()
        os.environ.update(variables)
        os.chdir(folder)
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed()
        run_worker(arguments)

    def kill() -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(worker, signal.SIGKILL)

    def watch_stand_in() -> None:
        with contextlib.suppress(OSError):
            connection.sendall(b".")
            connection.recv(1)
        kill()

    worker = _fork(become_worker)
    with contextlib.suppress(OSError):
        os.setpgid(worker, worker)
    threading.Thread(target=watch_stand_in, daemon=True).start()
    # Left unreaped, the worker keeps its id from being given to another process.
    ending = os.waitid(os.P_PID, worker, os.WEXITED | os.WNOWAIT)
    kill()
    assert ending
    status = ending.si_status if ending.si_code == os.CLD_EXITED else -ending.si_status
    connection.sendall(b"%d" % status)
