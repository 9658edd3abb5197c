"""Starts the broker for the test session, unless AMQP_URL is set."""

import os
import re
import subprocess
import time

import pytest

pytest.register_assert_rewrite("harness", "wire")

from harness import mq  # noqa: F401


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "ignore:BlockingConnection is deprecated")
    if not os.environ.get("AMQP_URL") and not os.environ.get("CASES_BINARY"):
        raise pytest.UsageError("use tests/cases/run, or set AMQP_URL")


@pytest.fixture(scope="session", autouse=True)
def broker(tmp_path_factory):
    if os.environ.get("AMQP_URL"):
        yield
        return
    directory = tmp_path_factory.mktemp("broker")
    log = directory / "log"
    listen_flags = ["--listen=off", "--http-listen=off", "--amqp-listen=127.0.0.1:0"]
    with log.open("w") as log_file:
        server = subprocess.Popen(
            [os.environ["CASES_BINARY"], "serve", *listen_flags], cwd=directory, stderr=log_file, env={}
        )
    try:
        while not (match := re.search(r"listening for amqp on (\S+)\n", log.read_text())):
            assert server.poll() is None, log.read_text()
            time.sleep(0.01)
        os.environ["AMQP_URL"] = f"amqp://guest:guest@{match[1]}/%2F"
        yield
        server.terminate()
        assert server.wait(15) == 0, log.read_text()
    finally:
        server.kill()
