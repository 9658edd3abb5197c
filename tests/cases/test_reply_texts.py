"""The reply texts that clients match on."""

import pytest
from pika.exceptions import ChannelClosedByBroker

from harness import round_trip


def get_error_text(mq, attempt):
    channel = mq.open_channel()
    with pytest.raises(ChannelClosedByBroker) as caught:
        attempt(channel)
        round_trip(channel)
    caught.value.expected = True
    return caught.value.reply_text


def test_not_found_names_the_resource_and_its_vhost(mq):
    queue, exchange = mq.generate_queue_name(), mq.generate_exchange_name()
    text = get_error_text(mq, lambda channel: channel.basic_get(queue))
    assert text == f"NOT_FOUND - no queue '{queue}' in vhost '/'"
    text = get_error_text(mq, lambda channel: channel.basic_publish(exchange, "", "m"))
    assert text == f"NOT_FOUND - no exchange '{exchange}' in vhost '/'"


def test_unknown_delivery_tag_is_named(mq):
    for tag, multiple in ((7, False), (7, True), (0, False)):
        text = get_error_text(
            mq, lambda channel, tag=tag, multiple=multiple: channel.basic_ack(tag, multiple)
        )
        assert text == f"PRECONDITION_FAILED - unknown delivery tag {tag}"


def test_inequivalent_declaration_names_both_values(mq):
    queue = mq.declare_queue({"x-dead-letter-exchange": "a"})
    other = {"x-dead-letter-exchange": "b"}
    assert get_error_text(
        mq, lambda channel: channel.queue_declare(queue, durable=True, arguments=other)
    ) == (
        f"PRECONDITION_FAILED - inequivalent arg 'x-dead-letter-exchange' for queue '{queue}'"
        " in vhost '/': received 'b' but current is 'a'"
    )
    assert get_error_text(
        mq, lambda channel: channel.exchange_declare("amq.direct", "topic", durable=True)
    ) == (
        "PRECONDITION_FAILED - inequivalent arg 'type' for exchange 'amq.direct'"
        " in vhost '/': received 'topic' but current is 'direct'"
    )


def test_exclusive_queue_of_another_connection_is_resource_locked(mq):
    queue = mq.connect().channel().queue_declare("", exclusive=True).method.queue
    assert get_error_text(mq, lambda channel: channel.basic_get(queue)).startswith(
        f"RESOURCE_LOCKED - cannot obtain exclusive access to locked queue '{queue}' in vhost '/'"
    )


def test_exclusive_consumer_conflict_reports_exclusive_use(mq):
    queue = mq.declare_queue()
    mq.consume(queue, exclusive=True)
    text = get_error_text(mq, lambda channel: channel.basic_consume(queue, print))
    assert text.startswith("ACCESS_REFUSED - ") and "in exclusive use" in text


def test_failed_conditions_of_a_delete_are_named(mq):
    used, full = mq.declare_queue(), mq.declare_queue()
    mq.consume(used)
    mq.publish_to_queue(full, "m")
    assert "in use" in get_error_text(mq, lambda channel: channel.queue_delete(used, if_unused=True))
    assert "not empty" in get_error_text(mq, lambda channel: channel.queue_delete(full, if_empty=True))
