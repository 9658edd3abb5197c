"""Dead-letter history, held dead letters, and redrive."""

import os
import time
from pathlib import Path

import pytest

from harness import build_dead_letter_arguments

from .broker_process import (
    QUORUM,
    count_confirms,
    count_ready,
    declare_queue,
    drain_queue,
    get_message,
    publish_messages,
    reject_next,
    wait_for_value,
)

AT_LEAST_ONCE = QUORUM | {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
FULL_AFTER_ONE = {"x-max-length": 1, "x-overflow": "reject-publish"}


def declare_full_queue(channel, name):
    publish_messages(channel, declare_queue(channel, name, FULL_AFTER_ONE), ["filler"])
    return name


def test_x_death_header_of_a_client_does_not_trigger_the_cycle_check(broker):
    """A Celery retry copies the delivered headers and passes through the same TTL queues again."""
    channel = broker.open_channel()
    declare_queue(channel, "jobs")
    declare_queue(channel, "delay-2", {"x-message-ttl": 50} | build_dead_letter_arguments("jobs"))
    declare_queue(channel, "delay-1", {"x-message-ttl": 50} | build_dead_letter_arguments("delay-2"))
    publish_messages(channel, "delay-1", ["first attempt"])
    headers = get_message(channel, "jobs", auto_ack=True).properties.headers

    publish_messages(channel, "delay-1", ["retry"], headers=headers)

    assert drain_queue(channel, "jobs", 1) == ["retry"]


@pytest.mark.hutchmq_only
def test_x_delivery_count_header_of_a_client_is_not_trusted(broker):
    channel = broker.open_channel()
    publish_messages(
        channel, declare_queue(channel, "jobs", QUORUM), ["job"], headers={"x-delivery-count": 3}
    )
    headers = get_message(channel, "jobs").properties.headers or {}
    assert headers.get("x-delivery-count", 0) == 0


def test_at_least_once_strategy_keeps_a_dead_letter_until_its_target_exists(broker):
    channel = broker.open_channel()
    publish_messages(
        channel,
        declare_queue(channel, "jobs", AT_LEAST_ONCE | build_dead_letter_arguments("failed")),
        ["job"],
    )
    reject_next(channel, "jobs")
    time.sleep(1)
    declare_queue(channel, "failed")

    broker.restart()  # Without a restart, RabbitMQ retries after 3 minutes.

    assert drain_queue(broker.open_channel(), "failed", 1) == ["job"]


def test_rejected_message_is_dead_lettered_when_its_queue_is_deleted_immediately(broker):
    channel = broker.open_channel()
    declare_queue(channel, "failed")
    for _ in range(100):
        publish_messages(
            channel, declare_queue(channel, "jobs", build_dead_letter_arguments("failed")), ["job"]
        )
        reject_next(channel, "jobs")
        channel.queue_delete("jobs")
    wait_for_value(lambda: count_ready(channel, "failed"), 100)


@pytest.mark.hutchmq_only
def test_discarded_dead_letters_are_logged_at_a_limited_rate(broker):
    channel = broker.open_channel()
    declare_queue(channel, "invoices", {"x-message-ttl": 1, "x-dead-letter-exchange": "amq.fanout"})
    log_offset = len(broker.read_log())
    publish_messages(channel, "invoices", ["job"] * 200)
    wait_for_value(lambda: "invoices" in broker.read_log()[log_offset:], True)
    assert broker.read_log().count("invoices") < 50


def test_full_dead_letter_target_does_not_block_the_other_targets(broker):
    channel = broker.open_channel()
    channel.queue_bind(declare_full_queue(channel, "full"), "amq.fanout")
    channel.queue_bind(declare_queue(channel, "unlimited"), "amq.fanout")
    publish_messages(
        channel,
        declare_queue(channel, "jobs", {"x-message-ttl": 10, "x-dead-letter-exchange": "amq.fanout"}),
        "abc",
    )
    assert drain_queue(channel, "unlimited", 3) == list("abc")


@pytest.mark.hutchmq_only
def test_100000_held_dead_letters_use_no_cpu(broker):
    def read_cpu_seconds():
        fields = Path(f"/proc/{broker.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")  # utime + stime

    channel = broker.open_channel()
    arguments = {"x-message-ttl": 1} | build_dead_letter_arguments(declare_full_queue(channel, "failed"))
    for index in range(200):
        channel.queue_bind(declare_queue(channel, f"jobs-{index}", arguments), "amq.fanout")
    result = broker.run_command(
        "publish", "--exchange", "amq.fanout", "--key", "key", "--transient", input="job\n" * 500
    )
    assert result.returncode == 0, result.stderr
    wait_for_value(
        lambda: sum(queue["messages_held"] for queue in broker.call_api("GET", "/queues")), 100_000, 20
    )

    def is_idle_for_three_seconds():
        initial_cpu_seconds = read_cpu_seconds()
        time.sleep(3)
        return read_cpu_seconds() - initial_cpu_seconds < 0.15

    wait_for_value(is_idle_for_three_seconds, True, 60)


def test_held_dead_letters_count_towards_the_length_limit_of_a_reject_publish_queue(broker):
    channel = broker.open_channel()
    arguments = AT_LEAST_ONCE | {"x-max-length": 5, "x-message-ttl": 1}
    declare_queue(
        channel, "jobs", arguments | build_dead_letter_arguments(declare_full_queue(channel, "failed"))
    )
    assert 5 <= count_confirms(channel, "jobs", ["job"] * 50, interval_seconds=0.02) < 10


@pytest.mark.hutchmq_only
def test_drop_head_queue_holds_at_most_its_length_limit_of_dead_letters(broker):
    channel, bodies = broker.open_channel(), [str(index) for index in range(100)]
    declare_queue(
        channel,
        "jobs",
        {"x-max-length": 10} | build_dead_letter_arguments(declare_full_queue(channel, "failed")),
    )
    publish_messages(channel, "jobs", bodies)

    def peek_held_bodies():
        page = broker.call_api("POST", "/queues/%2F/jobs/peek", {"state": "held"})
        return [message["payload"] for message in page["messages"]]

    wait_for_value(peek_held_bodies, bodies[80:90])
    assert drain_queue(channel, "jobs") == bodies[90:]


@pytest.mark.hutchmq_only
def test_redrive_moves_only_what_fits_within_the_length_limit(broker):
    channel = broker.open_channel()
    declare_queue(
        channel, "jobs", {"x-max-length": 3} | build_dead_letter_arguments(declare_queue(channel, "failed"))
    )
    for body in "abc":
        publish_messages(channel, "jobs", [body])
        reject_next(channel, "jobs")
    wait_for_value(lambda: count_ready(channel, "failed"), 3)
    publish_messages(channel, "jobs", ["live 1", "live 2"])

    result = broker.call_api("POST", "/queues/%2F/failed/redrive", {"all": True})

    assert drain_queue(channel, "jobs") == ["live 1", "live 2", "a"]
    assert (result["moved"], result["skipped"], drain_queue(channel, "failed")) == (1, 2, ["b", "c"])
