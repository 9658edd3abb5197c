"""Starts one RabbitMQ for the session from the installation at RABBITMQ_PREFIX, and one hutchmq per test."""

import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

pytest.register_assert_rewrite("regressions.broker_process")

from regressions.broker_process import HOST, Broker, find_free_ports

START_TIMEOUT_SECONDS = 180
PLUGINS = "[rabbitmq_management,rabbitmq_consistent_hash_exchange,rabbitmq_shovel]."


class RabbitMQ(Broker):
    """A RabbitMQ node with its own port mapper. All of its listeners are on the loopback interface."""

    port_mapper = None

    def start(self):
        prefix = Path(os.environ["RABBITMQ_PREFIX"])
        port_mapper_port, distribution_port = find_free_ports(2)
        settings = {
            "listeners.tcp.1": f"{HOST}:{self.amqp_port}",
            "management.tcp.ip": HOST,
            "management.tcp.port": self.http_port,
            "distribution.listener.interface": HOST,
            "log.console": "true",
        }
        config_path = self.directory / "rabbitmq.conf"
        config_path.write_text("".join(f"{name} = {value}\n" for name, value in settings.items()))
        (self.directory / "plugins").write_text(PLUGINS)
        environment = {
            "PATH": f"{prefix / 'bin'}:{os.environ['PATH']}",
            "HOME": self.directory,
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(port_mapper_port),
            "RABBITMQ_DIST_PORT": str(distribution_port),
            "RABBITMQ_NODENAME": "cases@localhost",
            "RABBITMQ_CONFIG_FILE": config_path,
            "RABBITMQ_ENABLED_PLUGINS_FILE": self.directory / "plugins",
            "RABBITMQ_MNESIA_BASE": self.data_directory,
            "RABBITMQ_LOG_BASE": self.directory,
        }
        with open(self.directory / "log", "wb") as log:
            options = {"env": environment, "stdout": log, "stderr": log}
            self.port_mapper = subprocess.Popen([prefix / "bin/epmd"], **options)
            self.process = subprocess.Popen([prefix / "lib/rabbitmq/sbin/rabbitmq-server"], **options)
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while self.is_running() and time.monotonic() < deadline:
            with suppress(OSError):
                if self.send_request("GET", f"/health/checks/port-listener/{self.amqp_port}").status == 200:
                    return self
            time.sleep(0.2)
        raise RuntimeError(f"RabbitMQ did not start:\n{self.read_log()}")

    def stop(self):
        try:
            super().stop()
        finally:
            if self.port_mapper:
                self.port_mapper.terminate()
                self.port_mapper.wait()


@pytest.fixture(scope="session")
def rabbitmq(request, tmp_path_factory):
    if not os.environ.get("RABBITMQ_PREFIX"):
        pytest.fail("set RABBITMQ_PREFIX to a conda environment that contains rabbitmq-server")
    node = RabbitMQ(tmp_path_factory.mktemp("rabbitmq"))
    request.addfinalizer(node.stop)
    return node.start()


@pytest.fixture
def broker(request, tmp_path_factory):
    """A running hutchmq with a new data directory."""
    node = Broker(tmp_path_factory.mktemp("hutchmq"))
    request.addfinalizer(node.stop)
    return node.start()


@pytest.fixture
def vhost(rabbitmq):
    """The name of a vhost that does not exist yet, and is deleted from RabbitMQ after the test."""
    yield "shop"
    rabbitmq.close_connections()
    rabbitmq.send_request("DELETE", "/vhosts/shop/deletion/protection")
    rabbitmq.send_request("DELETE", "/vhosts/shop")
