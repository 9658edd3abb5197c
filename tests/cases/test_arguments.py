"""Validation of arguments and headers, and their edge cases."""

import pytest
from pika import spec

from harness import build_dead_letter_arguments, expect_channel_error
from wire import METHOD, encode_frame, encode_table


def test_queue_argument_of_the_wrong_type_or_value_is_406(mq):
    for arguments in (
        {"x-dead-letter-exchange": 1},
        {"x-dead-letter-exchange": "x", "x-dead-letter-routing-key": 1},
        {"x-overflow": "nonsense"},
        {"x-max-length": "1"},
        {"x-max-length-bytes": -1},
        {"x-max-priority": -1},
        {"x-expires": -1},
        {"x-message-ttl": 2**62},
        {"x-expires": 2**62},
        {"x-single-active-consumer": "yes"},
        {"x-queue-type": "nonsense"},
    ):
        with expect_channel_error(406):
            mq.open_channel().queue_declare(mq.generate_queue_name(), durable=True, arguments=arguments)


def test_redeclare_may_use_another_integer_width_and_name_the_default_type(mq):
    queue, wire = mq.declare_queue({"x-max-length": 5}), mq.open_wire()
    for value in (b"b\x05", b"B\x05", b"s\x00\x05", b"l" + bytes(7) + b"\x05"):
        fields = bytes([0, 50, 0, 10, 0, 0, len(queue)]) + queue.encode() + b"\x02"
        wire.write(encode_frame(METHOD, 1, fields + encode_table({"x-max-length": value})))
        wire.expect_method(1, spec.Queue.DeclareOk)
    mq.confirm_channel.queue_declare(
        queue, durable=True, arguments={"x-max-length": 5, "x-queue-type": "classic"}
    )


def test_server_generated_name_can_be_declared_passively(mq):
    name = mq.confirm_channel.queue_declare("", exclusive=True).method.queue
    assert mq.confirm_channel.queue_declare(name, passive=True).method.queue == name


def test_invalid_consumer_priority_match_mode_and_alternate_exchange_are_406(mq):
    queue = mq.declare_queue()
    for attempt in (
        lambda channel: channel.basic_consume(queue, print, arguments={"x-priority": "high"}),
        lambda channel: channel.queue_bind(queue, "amq.headers", "", {"x-match": 1}),
        lambda channel: channel.exchange_declare(
            mq.generate_exchange_name(), arguments={"alternate-exchange": 1}
        ),
    ):
        with expect_channel_error(406):
            attempt(mq.open_channel())


@pytest.mark.parametrize("expiration", ["-1", "soon", "1.5", "10x", "", str(2**62)])
def test_invalid_expiration_is_406(mq, expiration):
    with expect_channel_error(406):
        mq.publish_to_queue(mq.declare_queue(), "m", expiration=expiration)


def test_cc_must_be_an_array_but_may_contain_non_strings(mq):
    first, second = mq.declare_queue(), mq.declare_queue()
    mq.publish_to_queue(first, "m", headers={"CC": [1, second, first]})
    assert (mq.count_ready(first), mq.count_ready(second)) == (1, 1)
    with expect_channel_error(406):
        mq.publish_to_queue(first, "m", headers={"CC": second})


def test_bindings_differ_by_arguments_but_not_by_their_order(mq):
    exchange, queue = mq.declare_exchange(), mq.declare_queue()
    mq.confirm_channel.queue_bind(queue, exchange, "k", {"a": 1, "b": 2})
    mq.confirm_channel.queue_unbind(queue, exchange, "k")
    mq.publish(exchange, "k", "bound")
    mq.confirm_channel.queue_unbind(queue, exchange, "k", {"b": 2, "a": 1})
    mq.publish(exchange, "k", "unbound")
    assert mq.drain_queue(queue) == ["bound"]


def test_exchange_is_in_use_only_as_a_binding_source(mq):
    source, destination = mq.declare_exchange(), mq.declare_exchange()
    mq.confirm_channel.exchange_bind(destination=destination, source=source)
    with expect_channel_error(406):
        mq.open_channel().exchange_delete(source, if_unused=True)
    mq.confirm_channel.exchange_delete(destination, if_unused=True)
    mq.confirm_channel.exchange_delete(source, if_unused=True)


def test_default_exchange_cannot_be_a_destination(mq):
    with expect_channel_error(403):
        mq.confirm_channel.exchange_bind(destination="", source=mq.declare_exchange())


def test_queue_of_length_zero_still_serves_a_waiting_consumer(mq):
    queue = mq.declare_queue({"x-max-length": 0})
    mq.publish_to_queue(queue, "dropped")
    inbox = mq.consume(queue, auto_ack=True)
    mq.publish_to_queue(queue, "delivered")
    assert mq.expect_deliveries(inbox, 1) == ["delivered"]


def test_requeue_past_the_length_limit_drops_the_head(mq):
    dead_letter_queue = mq.declare_queue()
    queue = mq.declare_queue({"x-max-length": 1, **build_dead_letter_arguments(dead_letter_queue)})
    mq.publish_to_queue(queue, "old")
    tag = mq.get_message(queue).method.delivery_tag
    mq.publish_to_queue(queue, "new")
    mq.confirm_channel.basic_nack(tag, requeue=True)
    assert mq.get_message(dead_letter_queue).body == b"old"
    assert mq.drain_queue(queue) == ["new"]


def test_malformed_x_death_from_a_client_does_not_prevent_dead_lettering(mq):
    dead_letter_queue = mq.declare_queue()
    queue = mq.declare_queue(build_dead_letter_arguments(dead_letter_queue))
    for forged in ("text", [], [{"count": "many"}]):
        mq.publish_to_queue(queue, "m", headers={"x-death": forged})
        mq.reject_next(queue)
        assert mq.get_message(dead_letter_queue).properties.headers["x-first-death-queue"] == queue


def test_reply_to_address_exists_only_while_its_consumer_does(mq):
    requests = mq.declare_queue()
    replies = mq.consume("amq.rabbitmq.reply-to", auto_ack=True)
    replies.channel.basic_publish("", requests, "m", spec.BasicProperties(reply_to="amq.rabbitmq.reply-to"))
    address = mq.get_message(requests).properties.reply_to
    assert mq.queue_exists(address)
    with expect_channel_error(406):  # a second one, which closes the channel
        mq.consume("amq.rabbitmq.reply-to", replies.channel, auto_ack=True)
    mq.wait_until(lambda: not mq.queue_exists(address))
