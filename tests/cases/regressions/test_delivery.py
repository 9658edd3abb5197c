"""Publishing and consuming: ordering, transactions, prefetch, deduplication, timeouts and delays."""

import shutil
import socket
import struct
import subprocess
import time
from contextlib import suppress

import pytest
from pika import spec

from harness import build_dead_letter_arguments

from .broker_process import (
    HOST,
    Consumer,
    count_ready,
    declare_queue,
    drain_queue,
    get_message,
    publish_messages,
    wait_for_value,
)


@pytest.mark.hutchmq_only
def test_ack_does_not_overtake_a_blocked_publish_of_its_channel(broker):
    channel = broker.open_channel()
    declare_queue(channel, "results")
    publish_messages(channel, declare_queue(channel, "jobs"), ["job"])
    wire = broker.restart("--disk-free-limit", "1000TiB").open_wire()
    delivery_tag = wire.call(1, spec.Basic.Get(queue="jobs"), spec.Basic.GetOk).delivery_tag
    wire.read_content()

    wire.publish(1, "results", b"result", properties=b"\x10\x00\x02")  # delivery_mode=2
    wire.send(1, spec.Basic.Ack(delivery_tag))
    time.sleep(0.5)
    wire.close()

    channel = broker.restart().open_channel()
    assert drain_queue(channel, "jobs") + drain_queue(channel, "results") != []


def encode_field(number, value):
    """Encodes a protobuf field. `number` is below 32; an integer or a length is below 128."""
    key = number << 3 | (0 if isinstance(value, int) else 2)
    prefix = bytes([key]) if key < 128 else bytes([key, 1])
    return prefix + (bytes([value]) if isinstance(value, int) else bytes([len(value)]) + value)


@pytest.mark.hutchmq_only
def test_native_transaction_is_aborted_by_a_failed_publish(broker):
    publish, settle, open_channel, get, select_transactions, commit, hello = (
        3,
        4,
        5,
        9,
        13,
        14,
        16,
    )  # hutch.proto
    channel = broker.open_channel()
    publish_messages(channel, declare_queue(channel, "jobs"), ["job"])

    with (
        socket.create_connection((HOST, broker.native_port), 5) as connection,
        connection.makefile("rb") as reader,
    ):

        def send_request(kind, payload=b"", request_id=0, channel_id=1):
            """Waits for the response unless `request_id` is 0."""
            request = encode_field(1, request_id) + encode_field(2, channel_id) + encode_field(kind, payload)
            connection.sendall(struct.pack(">I", len(request)) + request)
            response = b""
            while request_id and not response.startswith(encode_field(1, request_id)):
                response = reader.read(struct.unpack(">I", reader.read(4))[0])

        login = (
            encode_field(1, 1) + encode_field(2, b"guest") + encode_field(3, b"guest") + encode_field(4, b"/")
        )
        send_request(hello, login, request_id=1, channel_id=0)
        send_request(open_channel, request_id=2)
        send_request(select_transactions, request_id=3)
        send_request(get, encode_field(1, b"jobs"), request_id=4)
        assert count_ready(channel, "jobs") == 0
        send_request(publish, encode_field(1, b"\x07missing\x03key\x00\x00\x00\x03\x10\x00\x02result"))
        send_request(settle, encode_field(1, b"\x01"))  # Acks delivery tag 1.
        send_request(commit, request_id=5)

    assert drain_queue(channel, "jobs", 1) == ["job"]


def test_basic_qos_changes_later_consumers_only(broker):
    channel = broker.open_channel()
    publish_messages(channel, declare_queue(channel, "slow"), "abcde")
    slow = Consumer(channel, "slow", prefetch=1)
    Consumer(channel, declare_queue(channel, "fast"), prefetch=100)
    assert slow.receive_bodies(1) == ["a"]


@pytest.mark.hutchmq_only
def test_deduplication_without_x_cache_ttl_ends_when_the_original_is_acked(broker):
    channel, headers = broker.open_channel(), {"x-deduplication-header": "rebuild-index"}
    declare_queue(channel, "jobs", {"x-message-deduplication": True})
    publish_messages(channel, "jobs", ["original", "duplicate"], headers=headers)
    channel.basic_ack(get_message(channel, "jobs").method.delivery_tag)

    publish_messages(channel, "jobs", ["next"], headers=headers)

    assert drain_queue(channel, "jobs") == ["next"]


@pytest.mark.hutchmq_only
def test_single_active_consumer_yields_to_its_standby_after_a_timeout(broker):
    channel = broker.open_channel()
    declare_queue(channel, "invoices", {"x-single-active-consumer": True, "x-consumer-timeout": 1000})
    Consumer(broker.open_channel(), "invoices", prefetch=1)
    standby = Consumer(broker.open_channel(), "invoices", auto_ack=True)
    log_offset = len(broker.read_log())

    publish_messages(channel, "invoices", ["job"])

    assert standby.receive_bodies(1) == ["job"]
    wait_for_value(lambda: "invoices" in broker.read_log()[log_offset:], True)


def test_non_numeric_x_delay_is_an_ordinary_header_on_an_ordinary_exchange(broker):
    channel = broker.open_channel()
    publish_messages(channel, declare_queue(channel, "jobs"), ["job"], headers={"x-delay": "PT5S"})
    assert get_message(channel, "jobs").properties.headers == {"x-delay": "PT5S"}


@pytest.mark.hutchmq_only
def test_delayed_message_keeps_its_handle_when_it_is_due(broker):
    channel = broker.open_channel()
    publish_messages(channel, declare_queue(channel, "jobs"), ["job"], headers={"x-delay": 1000})
    [delayed] = broker.call_api("POST", "/queues/%2F/jobs/peek", {"state": "delayed"})["messages"]
    wait_for_value(lambda: count_ready(channel, "jobs"), 1)
    [ready] = broker.call_api("POST", "/queues/%2F/jobs/peek", {"state": "ready"})["messages"]
    assert ready["handle"] == delayed["handle"]


@pytest.mark.hutchmq_only
def test_content_header_frame_does_not_exceed_frame_max(broker):
    channel = broker.open_channel()
    declare_queue(channel, "jobs", build_dead_letter_arguments(declare_queue(channel, "failed")))
    publish_messages(channel, "jobs", ["job"], headers={"large": "x" * 9000})
    wire = broker.open_wire(frame_max=8192)
    wire.sock.settimeout(1)

    wire.send(1, spec.Basic.Consume(queue="jobs"))

    with suppress(TimeoutError, EOFError):
        while True:
            frame_size = len(wire.read_frame().payload) + 8
            assert frame_size <= 8192
    wire.close()
    wait_for_value(lambda: count_ready(channel, "jobs") + count_ready(channel, "failed"), 1)


@pytest.mark.hutchmq_only
@pytest.mark.skipif(not shutil.which("faketime"), reason="requires the faketime command")
def test_clock_correction_after_the_start_does_not_expire_messages_at_the_next_restart(broker, tmp_path):
    library = subprocess.check_output(
        ["faketime", "-m", "-f", "+0", "printenv", "LD_PRELOAD"], text=True
    ).strip()
    offset_file = tmp_path / "offset"
    offset_file.write_text("-2h")
    broker.stop()
    broker.start(
        LD_PRELOAD=library,
        FAKETIME_TIMESTAMP_FILE=str(offset_file),
        FAKETIME_NO_CACHE="1",
        FAKETIME_DONT_FAKE_MONOTONIC="1",
    )
    offset_file.write_text("+0")
    time.sleep(2)
    channel = broker.open_channel()
    publish_messages(channel, declare_queue(channel, "jobs", {"x-message-ttl": 3_600_000}), "abc")

    assert drain_queue(broker.restart().open_channel(), "jobs") == list("abc")
