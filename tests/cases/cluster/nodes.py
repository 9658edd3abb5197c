"""A cluster of hutchmq child processes."""

import base64
import json
import os
import shutil
import signal
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import closing, contextmanager, suppress

import pika

from regressions.broker_process import HOST, find_free_ports

from .relay import Network

TIMEOUT_SECONDS = 60


def wait_until(description, condition, timeout=TIMEOUT_SECONDS):
    """Returns the first true result of `condition`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {description}"
        time.sleep(0.05)
    return result


def run_command(*arguments):
    command = [os.environ["CASES_BINARY"], *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


class Node:
    def __init__(self, cluster, directory):
        self.cluster, self.directory = cluster, directory
        self.data_directory = directory / "data"
        self.amqp_port, self.http_port, self.native_port, self.cluster_port = find_free_ports(4)
        self.process, self.flags, self.variables = None, [], {}
        self.address = cluster.network.add_node(self)
        self.url = f"hutch://guest:guest@{HOST}:{self.native_port}/"
        directory.mkdir()

    def __repr__(self):
        return self.directory.name

    def start(self, is_standalone=False):
        command = [os.environ["CASES_BINARY"], "serve", "--data-dir", self.data_directory]
        command += ["--listen", f"{HOST}:{self.native_port}", "--amqp-listen", f"{HOST}:{self.amqp_port}"]
        command += [
            "--http-listen",
            f"{HOST}:{self.http_port}",
            "--journal-size=256KiB",
            "--segment-size=256KiB",
        ]
        if not is_standalone:
            command += [
                "--cluster-listen",
                f"{HOST}:{self.cluster_port}",
                "--cluster-advertise",
                self.address,
            ]
            command += ["--cluster-peers", ",".join(node.address for node in self.cluster.nodes)]
            command += ["--cluster-secret-file", self.cluster.secret_file]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HUTCHMQ_")}
        with open(self.directory / "log", "ab") as log:
            self.process = subprocess.Popen(
                command + self.flags, env=environment | self.variables, stdout=log, stderr=log
            )
        wait_until(f"{self} to listen", lambda: self.send_request("/readyz")[0] or not self.is_running())

    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def stop(self):
        self.process.terminate()
        assert self.process.wait(TIMEOUT_SECONDS) == 0, self.read_log()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def wipe(self):
        shutil.rmtree(self.data_directory)

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def read_log(self):
        return (self.directory / "log").read_text(errors="replace")

    def send_request(self, path):
        """Returns the status and the body, or None for both if the node does not answer."""
        headers = {"authorization": "Basic " + base64.b64encode(b"guest:guest").decode()}
        request = urllib.request.Request(f"http://{HOST}:{self.http_port}{path}", headers=headers)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request, timeout=2
            ) as response:
                return response.status, response.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()
        except OSError:
            return None, None

    def is_ready(self):
        return self.send_request("/readyz")[0] == 200

    def get_status(self):
        status, body = self.send_request("/api/cluster")
        return json.loads(body) if status == 200 else {"leader": None, "members": []}

    def run_command(self, *arguments):
        return run_command("--url", self.url, *arguments)

    @contextmanager
    def open_channel(self):
        parameters = pika.ConnectionParameters(HOST, self.amqp_port, heartbeat=0)
        with closing(pika.BlockingConnection(parameters)) as connection:
            yield connection.channel()


class Cluster:
    def __init__(self, directory, size=3):
        self.directory, self.network, self.nodes = directory, Network(), []
        self.secret_file = directory / "secret"
        self.secret_file.write_text("a secret of enough bytes\n")
        for _ in range(size):
            self.add_node()

    def add_node(self):
        self.nodes.append(Node(self, self.directory / f"node-{len(self.network.nodes)}"))
        return self.nodes[-1]

    def start_stopped_nodes(self):
        for node in self.nodes:
            if not node.is_running():
                node.start()

    def run_init(self, *flags, node=None):
        address = (node or self.nodes[0]).address
        return run_command("cluster", "init", address, "--secret-file", self.secret_file, *flags)

    def form(self):
        self.start_stopped_nodes()
        result = self.run_init()
        assert result.returncode == 0, result.stderr

    def wait_for_leader(self, excluded=None):
        """Returns a node that serves as the leader, without asking `excluded`."""

        def find_leader():
            candidates = (node for node in self.nodes if node is not excluded and node.is_running())
            return next((node for node in candidates if node.get_status()["leader"] == node.address), None)

        return wait_until("a leader", lambda: (leader := find_leader()) and leader.is_ready() and leader)

    def list_followers(self):
        leader = self.wait_for_leader()
        return [node for node in self.nodes if node is not leader]

    def wait_until_healthy(self):
        """Waits until every node is ready, and the members are exactly the nodes, all voters."""
        expected = sorted((node.address, True) for node in self.nodes)

        def is_healthy(node):
            assert node.is_running(), node.read_log()
            members = sorted((member["address"], member["voter"]) for member in node.get_status()["members"])
            return node.is_ready() and members == expected

        wait_until("every node to be a ready voter", lambda: all(map(is_healthy, self.nodes)))

    def make_leader(self, node):
        wait_until(
            f"{node} to lead",
            lambda: node.run_command("cluster", "transfer-leader", node.address).returncode == 0,
        )

    def close(self):
        for node in self.network.nodes:
            with suppress(AttributeError):
                node.kill()
        self.network.close()
        for node in self.network.nodes:
            if node.process:
                print(f"--- {node} at {node.address}\n{node.read_log()}")
        assert not any("panicked" in node.read_log() for node in self.network.nodes if node.process)
