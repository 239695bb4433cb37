import contextlib
import select
import socket
import threading
import time

import pytest

from durability import chaos
from durability.streams import Stream
from support import agents, jobs


@pytest.mark.timeout(600)
def test_a_short_run():
    done = chaos.check(range(8))
    assert done["server killed"] and done["workers killed"] and done["during renames"]


class Cable:
    """Carries connections to ``address``. While it is cut, it passes nothing and closes nothing."""

    def __init__(self, address):
        host, _, port = address.rpartition(":")
        self.target, self.is_whole = (host, int(port)), threading.Event()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.pool_address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.is_whole.set()
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        while True:
            threading.Thread(
                target=self.carry, args=self.listener.accept()[:1], daemon=True
            ).start()

    def carry(self, near):
        with contextlib.suppress(OSError), near, socket.create_connection(self.target) as far:
            while (ready := select.select([near, far], [], [])[0][0]) and self.is_whole.wait():
                if not (data := ready.recv(1 << 16)):
                    return
                (far if ready is near else near).sendall(data)


def test_a_stream_outlasts_a_cut_in_its_only_pools_network(tmp_path):
    # The cut is longer than a pool may be silent, and than a new job waits for one.
    with agents.server_with_pools("--worker-start-timeout=10") as server:
        cable = Cable(server.pool_address)
        with agents.pool(cable):
            stream = Stream(tmp_path, *jobs.docker_flags(server.endpoint, "team/worker")).goes_on()
            cable.is_whole.clear()
            time.sleep(28)
            cable.is_whole.set()
            stream.goes_on().drain_and_check()
            assert "No pool serves" in stream.messages(server)
