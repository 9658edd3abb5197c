"""Prometheus's own checks of the metrics pages and of the alerting rules."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from cluster.nodes import Cluster, wait_until

ROOT = Path(__file__).parents[3]
RULES = ROOT / "conf/prometheus-alerts.yml"
FAMILIES = """
    node_coarse_metrics node_metrics connection_churn_metrics queue_coarse_metrics queue_consumer_count
    queue_metrics queue_delivery_metrics queue_exchange_metrics channel_queue_exchange_metrics
    stream_consumer_metrics vhost_status exchange_names exchange_bindings
"""
PATHS = [
    "/metrics",
    "/metrics?aggregate=true",
    "/metrics/per-object",
    "/metrics/detailed?" + "&".join(f"family={family}" for family in FAMILIES.split()),
]

pytestmark = [
    pytest.mark.hutchmq_only,
    pytest.mark.skipif(not os.environ.get("CASES_BINARY"), reason="starts its own brokers"),
    pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool"),
]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Has every kind of object that has metrics."""
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.start_stopped_nodes()
        # A node answers HTTP requests before it accepts its peers.
        wait_until("the cluster to form", lambda: cluster.run_init().returncode == 0)
        leader = cluster.wait_for_leader()
        with leader.open_channel() as channel:
            channel.confirm_delivery()
            channel.queue_declare('a "quoted" \\ name', durable=True)
            channel.basic_publish("", 'a "quoted" \\ name', b"job")
            channel.queue_declare("events", durable=True, arguments={"x-queue-type": "stream"})
            channel.basic_publish("", "events", b"event")
            channel.queue_declare("source", durable=True)
        for command in [
            "consume events --offset first --name billing -n 1",
            "shovel set mover --src-queue source --dest-queue events",
        ]:
            result = leader.run_command(*command.split())
            assert result.returncode == 0, result.stderr
        yield cluster
    finally:
        cluster.close()


def scrape_page(node, path):
    return wait_until(path, lambda: (response := node.send_request(path))[0] == 200 and response[1].decode())


def run_promtool(*arguments, input=""):
    result = subprocess.run(
        ["promtool", *arguments], input=input, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("path", PATHS)
def test_page_of_each_node_passes_the_check(cluster, path):
    for node in cluster.nodes:
        run_promtool("check", "metrics", input=scrape_page(node, path))


@pytest.mark.parametrize("path", PATHS[:2])
def test_page_has_every_metric_of_the_rules(cluster, path):
    expected = set(re.findall(r"\b(?:hutchmq|rabbitmq)_\w+", RULES.read_text()))
    actual = set(re.findall(r"^\w+", scrape_page(cluster.wait_for_leader(), path), re.MULTILINE))
    assert expected and not expected - actual


def test_rules_are_valid_and_fire_for_their_faults():
    run_promtool("check", "rules", RULES)
    run_promtool("test", "rules", ROOT / "tests/alerts/rules.test.yml")
