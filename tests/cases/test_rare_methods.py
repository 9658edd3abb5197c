"""Methods, method sequences and names that few clients use."""

import struct

import pytest
from pika import spec

from harness import expect_channel_error
from wire import (
    BODY,
    METHOD,
    encode_frame,
    encode_header_frame,
    encode_method_frame,
    encode_publish_frames,
    prefix_length,
)

CLOSE = spec.Channel.Close(200, "", 0, 0)


def test_update_secret_and_access_request_are_answered(mq):
    wire = mq.open_wire()
    wire.write(encode_frame(METHOD, 0, struct.pack(">HH", 10, 70) + prefix_length(b"new") + b"\x00"))
    wire.expect_method(0, spec.Connection.UpdateSecretOk)
    assert wire.call(1, spec.Access.Request(), spec.Access.RequestOk).ticket == 1


def test_flow_false_and_recover_without_requeue_are_540(mq):
    assert mq.open_wire().call(1, spec.Channel.Flow(True), spec.Channel.FlowOk).active
    for method in (spec.Channel.Flow(False), spec.Basic.Recover(requeue=False)):
        wire = mq.open_wire()
        wire.send(1, method)
        assert wire.read_close_code() == 540


def test_channel_max_limits_the_count_and_not_the_numbers(mq):
    wire = mq.open_wire(channel_max=2)
    wire.open_channel(11)
    wire.send(2, spec.Channel.Open())
    assert wire.read_close_code() == 530


def test_simultaneous_channel_closes_are_both_answered(mq):
    wire = mq.open_wire()
    wire.call(1, spec.Basic.Ack(7), spec.Channel.Close)
    wire.call(1, CLOSE, spec.Channel.CloseOk)
    wire.send(1, spec.Channel.CloseOk())
    wire.open_channel(1)
    wire.round_trip(1)


def test_empty_queue_name_needs_an_earlier_declaration(mq):
    for method in (
        spec.Basic.Get(),
        spec.Basic.Consume(),
        spec.Queue.Purge(),
        spec.Queue.Delete(),
        spec.Queue.Bind(exchange="amq.direct"),
        spec.Queue.Declare(passive=True),
    ):
        assert mq.open_wire().call(1, method, spec.Channel.Close).reply_code == 404


def test_default_exchange_refuses_even_a_passive_declare(mq):
    with expect_channel_error(403):
        mq.confirm_channel.exchange_declare("", passive=True)


def test_trace_exchange_exists(mq):
    assert mq.exchange_exists("amq.rabbitmq.trace")


def test_reply_to_pseudo_queue_may_be_declared(mq):
    for passive in (False, True):
        reply = mq.confirm_channel.queue_declare("amq.rabbitmq.reply-to", passive=passive).method
        assert (reply.message_count, reply.consumer_count) == (0, 1)


def test_redeclaring_an_exclusive_queue_as_shared_is_405(mq):
    queue = mq.declare_queue(exclusive=True)
    with expect_channel_error(405):
        mq.confirm_channel.queue_declare(queue, durable=True)


def test_generated_consumer_tag_has_the_reserved_prefix(mq):
    reply = mq.open_wire().call(1, spec.Basic.Consume(queue=mq.declare_queue()), spec.Basic.ConsumeOk)
    assert reply.consumer_tag.startswith("amq.ctag-")


def test_extensions_are_not_sent_to_a_client_that_lacks_them(mq):
    queue, wire = mq.declare_queue(), mq.open_wire(capabilities={})
    wire.call(1, spec.Basic.Consume(queue=queue), spec.Basic.ConsumeOk)
    mq.confirm_channel.queue_delete(queue)
    wire.round_trip(1)

    wire = mq.open_socket()
    wire.start_handshake()
    wire.log_in(password="wrong", capabilities={})
    with pytest.raises(EOFError):
        wire.read_frame()


def test_body_frames_may_be_empty_or_as_large_as_frame_max(mq):
    queue, wire, body = mq.declare_queue(), mq.open_wire(frame_max=8192), b"x" * 8192
    publish = encode_method_frame(1, spec.Basic.Publish(routing_key=queue))
    wire.write(publish, encode_header_frame(1, len(body)), encode_frame(BODY, 1), encode_frame(BODY, 1, body))
    assert mq.get_message(queue).body == body


def test_publish_in_a_transaction_to_a_missing_exchange_fails_before_the_commit(mq):
    wire = mq.open_wire()
    wire.call(1, spec.Tx.Select(), spec.Tx.SelectOk)
    wire.write(*encode_publish_frames(1, "", b"m", exchange=mq.generate_exchange_name()))
    assert wire.expect_method(1, spec.Channel.Close).reply_code == 404


def test_exclusive_queue_is_deleted_before_close_ok(mq):
    connection = mq.connect()
    queue = connection.channel().queue_declare("", exclusive=True).method.queue
    connection.close()
    assert not mq.queue_exists(queue)


def test_deleting_a_consumed_queue_sends_delete_ok_before_cancel(mq):
    queue, wire = mq.declare_queue(), mq.open_wire()
    wire.call(1, spec.Basic.Consume(queue=queue), spec.Basic.ConsumeOk)
    wire.call(1, spec.Queue.Delete(queue=queue), spec.Queue.DeleteOk)
    wire.expect_method(1, spec.Basic.Cancel)


def test_frames_after_a_channel_close_are_discarded_only_until_close_ok(mq):
    wire = mq.open_wire()
    wire.write(encode_method_frame(1, CLOSE), encode_method_frame(1, spec.Basic.Ack(1)))
    wire.expect_method(1, spec.Channel.CloseOk)
    wire.open_channel(2)
    wire.send(1, spec.Basic.Ack(1))
    assert wire.read_close_code() == 504
