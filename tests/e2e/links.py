"""TCP on the loopback interface."""

import contextlib
import socket
import threading
import time

LOOPBACK = "127.0.0.1"
CHUNK_BYTES = 1 << 18


def free_endpoint():
    with socket.create_server((LOOPBACK, 0)) as listener:
        return f"tcp://{LOOPBACK}:{listener.getsockname()[1]}"


class Relay:
    """Passes connections on to an endpoint, each at so many bytes a second each way."""

    def __init__(self, endpoint, bytes_per_s, record=False):
        self.target = (LOOPBACK, int(endpoint.rpartition(":")[2]))
        self.bytes_per_s = bytes_per_s
        self.sizes = []
        self.recording = bytearray() if record else None
        self.listener = socket.create_server((LOOPBACK, 0))
        self.endpoint = f"tcp://{LOOPBACK}:{self.listener.getsockname()[1]}"
        self.sockets = [self.listener]
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for end in self.sockets:
            with end, contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                ends = self.listener.accept()[0], socket.create_connection(self.target)
                self.sockets += ends
                for pair in ends, ends[::-1]:
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            while chunk := source.recv(CHUNK_BYTES):
                self.sizes.append(len(chunk))
                if self.recording is not None:
                    self.recording += chunk
                time.sleep(len(chunk) / self.bytes_per_s)
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_WR)
