"""The job-queue features through AMQP. They are specific to hutchmq, so they are skipped on RabbitMQ."""

import re
import time
from pathlib import Path

import pytest
from pika.exceptions import ChannelClosedByBroker

from harness import build_dead_letter_arguments, decode_bodies, expect_channel_error, round_trip

HOUR_MILLIS = 3_600_000


@pytest.fixture(autouse=True)
def skip_on_rabbitmq(mq):
    if mq.connection._impl.server_properties["product"] == "RabbitMQ":
        pytest.skip("RabbitMQ lacks these features")


def get_delivery_count(message):
    return (message.properties.headers or {}).get("x-delivery-count")


def test_delayed_message_is_not_counted_and_is_delivered_with_x_delay_negated(mq):
    exchange = mq.declare_exchange("x-delayed-message", {"x-delayed-type": "direct"})
    queue = mq.declare_bound_queue(exchange, "key")
    mq.publish(exchange, "key", "later", headers={"x-delay": HOUR_MILLIS})
    assert mq.count_ready(queue) == 0
    started = time.monotonic()
    mq.publish(exchange, "key", "soon", headers={"x-delay": 100})
    message = mq.get_message(queue)
    assert time.monotonic() - started >= 0.1
    assert (message.body, message.properties.headers["x-delay"]) == (b"soon", -100)
    assert mq.confirm_channel.queue_purge(queue).method.message_count == 1


def test_requeued_message_backs_off_until_its_limit(mq):
    failed = mq.declare_queue()
    retry = {"x-delayed-retry-min": 30, "x-delayed-retry-max": HOUR_MILLIS, "x-delayed-retry-multiplier": 3}
    queue = mq.declare_queue({**retry, "x-delivery-limit": 2, **build_dead_letter_arguments(failed)})
    mq.publish_to_queue(queue, "poison")
    started, counts = time.monotonic(), []
    for _ in range(3):
        message = mq.get_message(queue)
        counts.append(get_delivery_count(message))
        mq.confirm_channel.basic_nack(message.method.delivery_tag)
    assert time.monotonic() - started >= 0.12
    assert counts == [None, 1, 2]
    assert mq.get_message(failed).properties.headers["x-first-death-reason"] == "delivery_limit"


def test_message_in_backoff_blocks_no_other(mq):
    queue = mq.declare_queue({"x-delayed-retry-min": HOUR_MILLIS})
    mq.publish_to_queue(queue, "fails", "next")
    mq.confirm_channel.basic_reject(mq.get_message(queue).method.delivery_tag, requeue=True)
    assert mq.drain_queue(queue) == ["next"]


def test_closing_a_connection_increments_the_delivery_count(mq):
    queue = mq.declare_queue({"x-delivery-limit": 5})
    mq.publish_to_queue(queue, "m")
    other = mq.connect()
    mq.get_message(queue, other.channel())
    other.close()
    assert get_delivery_count(mq.get_message(queue)) == 1


def test_duplicate_is_confirmed_but_not_queued(mq):
    queue = mq.declare_queue({"x-message-deduplication": True, "x-cache-ttl": HOUR_MILLIS})
    mq.publish_to_queue(queue, "by id", "duplicate", message_id="1", delivery_mode=2)
    mq.publish_to_queue(
        queue, "by header", "duplicate", message_id="1", headers={"x-deduplication-header": 7}
    )
    mq.publish_to_queue(queue, "no key", "no key", headers={"x-deduplication-header": None})
    assert mq.drain_queue(queue) == ["by id", "by header", "no key", "no key"]


def test_timed_out_delivery_is_requeued_and_its_late_ack_leaves_the_channel_open(mq):
    queue = mq.declare_queue({"x-consumer-timeout": 50})
    mq.publish_to_queue(queue, "slow")
    late = mq.get_message(queue)
    inbox = mq.consume(queue, arguments={"x-consumer-timeout": HOUR_MILLIS})
    assert mq.expect_deliveries(inbox, 1) == ["slow"]
    assert (inbox[0].method.redelivered, get_delivery_count(inbox[0])) == (True, 1)
    mq.confirm_channel.basic_ack(late.method.delivery_tag)
    round_trip(mq.confirm_channel)
    inbox.channel.close()
    assert mq.drain_queue(queue) == ["slow"]


def test_consumer_timeout_still_applies_after_an_ack_is_rolled_back(mq):
    queue, clock = (
        mq.declare_queue({"x-consumer-timeout": 100}),
        mq.declare_queue({"x-consumer-timeout": 200}),
    )
    mq.publish_to_queue(queue, "m")
    mq.publish_to_queue(clock, "tick")
    channel = mq.open_channel()
    channel.tx_select()
    channel.basic_ack(mq.get_message(queue, channel).method.delivery_tag)
    mq.get_message(clock, channel)
    mq.wait_for_ready_count(clock, 1)
    channel.tx_rollback()
    mq.wait_for_ready_count(queue, 1)


def test_group_is_delivered_sequentially_across_consumers(mq):
    queue = mq.declare_queue({"x-ordered-groups": True})
    first, second = mq.consume(queue), mq.consume(queue)
    for body in ("a1", "a2", "b1"):
        mq.publish_to_queue(queue, body, headers={"x-group-id": body[0]})
    assert (mq.expect_deliveries(first, 1), mq.expect_deliveries(second, 1)) == (["a1"], ["b1"])
    first.channel.basic_ack(first[0].method.delivery_tag)
    mq.wait_until(lambda: "a2" in decode_bodies(first + second))


@pytest.mark.parametrize(
    "name, value",
    [
        ("x-delayed-retry-min", "1s"),
        ("x-delayed-retry-max", 1000),
        ("x-delayed-retry-multiplier", 0),
        ("x-delivery-limit", "5"),
        ("x-message-deduplication", "true"),
        ("x-cache-ttl", 0),
        ("x-consumer-timeout", -1),
        ("x-ordered-groups", 1),
    ],
)
def test_invalid_argument_is_rejected_by_name(mq, name, value):
    with pytest.raises(ChannelClosedByBroker, match=f"406.*{name}") as caught:
        mq.open_channel().queue_declare(mq.generate_queue_name(), durable=True, arguments={name: value})
    caught.value.expected = True


def test_invalid_delay_closes_the_channel(mq):
    queue = mq.declare_queue()
    with expect_channel_error(406):
        mq.publish_to_queue(queue, "m", headers={"x-delay": 2**62})


def test_recipes_in_the_manual_run(mq):
    page = (Path(__file__).parents[2] / "docs" / "jobs.md").read_text()
    recipes = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    queues = set(re.findall(r'queue_declare\("([^"]+)"', recipes))
    assert queues
    try:
        exec(recipes, {"channel": mq.open_channel()})  # noqa: S102
    finally:
        for queue in queues:
            mq.confirm_channel.queue_delete(queue)
