"""`consume`, `queue import`, and signals."""

import json
import signal
import socket
import subprocess
import time
from contextlib import suppress

import pytest

from .broker_process import (
    count_ready,
    declare_queue,
    drain_queue,
    get_message,
    publish_messages,
    wait_for_value,
)

pytestmark = pytest.mark.hutchmq_only


def import_records(broker, records):
    return broker.run_command(
        "queue", "import", "jobs", input="".join(json.dumps(record) + "\n" for record in records)
    )


@pytest.mark.parametrize("output_type", ["pipe", "socket"])
def test_consume_does_not_ack_unread_output(broker, output_type):
    channel = broker.open_channel()
    publish_messages(channel, declare_queue(channel, "jobs"), ["job"] * 100)
    command = broker.build_command("consume", "jobs", "--idle", "1s")
    if output_type == "pipe":
        process = subprocess.Popen(command, stdout=subprocess.PIPE)
        reader = process.stdout
    else:
        reader, writer = socket.socketpair()
        with writer:
            process = subprocess.Popen(command, stdout=writer)

    try:
        with reader, suppress(subprocess.TimeoutExpired):
            process.wait(8)
        process.wait(5)
    finally:
        process.kill()

    wait_for_value(lambda: count_ready(channel, "jobs"), 100)


def test_import_fails_if_a_length_limit_discards_messages(broker):
    declare_queue(broker.open_channel(), "jobs", {"x-max-length": 10})
    assert import_records(broker, [{"payload": str(index)} for index in range(100)]).returncode == 1


def test_import_stores_a_record_whose_properties_lack_delivery_mode(broker):
    declare_queue(broker.open_channel(), "jobs")
    records = [
        {"payload": "without properties"},
        {"payload": "with headers", "properties": {"headers": {"attempt": 1}}},
    ]
    assert import_records(broker, records).returncode == 0
    assert drain_queue(broker.restart().open_channel(), "jobs") == ["without properties", "with headers"]


def test_import_refuses_a_truncated_body(broker):
    channel = broker.open_channel()
    declare_queue(channel, "jobs")
    publish_messages(channel, declare_queue(channel, "source"), ["0123456789"])
    result = import_records(
        broker, broker.call_api("POST", "/queues/%2F/source/peek", {"truncate": 4})["messages"]
    )
    assert (result.returncode, drain_queue(channel, "jobs")) == (1, [])


def test_import_keeps_the_exchange_name_or_reports_the_difference(broker):
    channel = broker.open_channel()
    declare_queue(channel, "jobs")
    channel.queue_bind(declare_queue(channel, "source"), "amq.topic", "#")
    publish_messages(channel, "order.paid", ["job"], "amq.topic")

    result = broker.run_command(
        "queue", "import", "jobs", input=broker.run_command("queue", "export", "source").stdout
    )

    if result.returncode == 0:
        assert get_message(channel, "jobs").method.exchange == "amq.topic"
    else:
        assert result.returncode == 1 and "exchange" in result.stdout + result.stderr


def test_rerun_of_a_failed_import_creates_no_duplicates(broker, tmp_path):
    channel, bodies = broker.open_channel(), list("abcdefghij")
    declare_queue(channel, "jobs", {"x-max-length": 5, "x-overflow": "reject-publish"})
    export_file = tmp_path / "jobs.jsonl"
    export_file.write_text("".join(json.dumps({"payload": body}) + "\n" for body in bodies))
    assert broker.run_command("queue", "import", "jobs", export_file).returncode != 0
    broker.call_api("PATCH", "/queues/%2F/jobs", {"arguments": {"x-max-length": None}})

    broker.run_command("queue", "import", "jobs", export_file)

    assert drain_queue(channel, "jobs") == bodies


def test_sighup_does_not_kill_the_broker(broker):
    broker.process.send_signal(signal.SIGHUP)
    time.sleep(1)
    assert broker.process.poll() != -signal.SIGHUP
