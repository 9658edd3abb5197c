"""TCP relays in front of the nodes' cluster ports, which can hold or slow the bytes of each directed link."""

import os
import socket
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

HOST = "127.0.0.1"


def owns_port(pid, port):
    """Returns whether the process `pid` has a TCP socket with the local `port`."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    targets = {f"socket:[{row[9]}]" for row in rows if int(row[1].split(":")[1], 16) == port}
    with suppress(OSError):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                if os.readlink(descriptor) in targets:
                    return True
    return False


class Network:
    def __init__(self):
        self.nodes, self.listeners = [], []
        self.blocked_links = set()
        self.bytes_per_second = None
        self.changed = threading.Condition()

    def add_node(self, node):
        """Returns the address of a new relay to `node`."""
        listener = socket.create_server((HOST, 0))
        self.nodes.append(node)
        self.listeners.append(listener)
        threading.Thread(target=self.accept_connections, args=(listener, node), daemon=True).start()
        return f"{HOST}:{listener.getsockname()[1]}"

    def block(self, links):
        """Holds the bytes of each (sender, receiver) in `links`, and releases all others."""
        with self.changed:
            self.blocked_links = set(links)
            self.changed.notify_all()

    def isolate(self, node):
        self.block(
            link for other in self.nodes for link in [(node, other), (other, node)] if other is not node
        )

    def heal(self):
        self.block([])

    def close(self):
        self.heal()
        for listener in self.listeners:
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()

    def accept_connections(self, listener, target):
        with suppress(OSError):
            while True:
                client, (_, port) = listener.accept()
                threading.Thread(
                    target=self.relay_connection, args=(client, port, target), daemon=True
                ).start()

    def relay_connection(self, client, port, target):
        @cache
        def find_source():
            """Slow, so it is called only while some link is blocked."""
            return next(
                (node for node in self.nodes if node.process and owns_port(node.process.pid, port)), None
            )

        with client, suppress(OSError), socket.create_connection((HOST, target.cluster_port)) as server:
            arguments = (server, client, lambda: (target, find_source()))
            reverse = threading.Thread(target=self.copy_bytes, args=arguments, daemon=True)
            reverse.start()
            self.copy_bytes(client, server, lambda: (find_source(), target))
            reverse.join()

    def copy_bytes(self, reader, writer, find_link):
        with suppress(OSError):
            writer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := reader.recv(65536):
                self.wait_until_open(find_link)
                if self.bytes_per_second:
                    time.sleep(len(data) / self.bytes_per_second)
                writer.sendall(data)
        self.wait_until_open(find_link)
        with suppress(OSError):
            writer.shutdown(socket.SHUT_RDWR)

    def wait_until_open(self, find_link):
        if self.blocked_links:
            link = find_link()
            with self.changed:
                self.changed.wait_for(lambda: link not in self.blocked_links)
