"""Acks in transactions, and the effects of prefetch, purge and delete on unacked messages."""

from pika import spec

from harness import build_dead_letter_arguments, decode_bodies, expect_channel_error, round_trip


def test_ack_in_a_transaction_frees_prefetch_only_at_the_commit(mq):
    queue, channel = mq.declare_queue(), mq.open_channel()
    mq.publish_to_queue(queue, "a", "b")
    channel.tx_select()
    inbox = mq.consume(queue, channel, prefetch=1)
    mq.expect_deliveries(inbox, 1)
    channel.basic_ack(1)
    mq.expect_deliveries(inbox, 1)
    channel.tx_commit()
    assert mq.expect_deliveries(inbox, 2) == ["a", "b"]


def test_unknown_tag_in_a_transaction_is_406_before_the_commit(mq):
    queue, channel = mq.declare_queue(), mq.open_channel()
    mq.publish_to_queue(queue, "m")
    channel.tx_select()
    tag = mq.get_message(queue, channel).method.delivery_tag
    channel.basic_ack(tag)
    with expect_channel_error(406):
        channel.basic_ack(tag)
        round_trip(channel)
    mq.wait_for_ready_count(queue, 1)


def test_nack_and_reject_in_a_transaction_wait_for_the_commit(mq):
    dead_letter_queue = mq.declare_queue()
    queue, channel = mq.declare_queue(build_dead_letter_arguments(dead_letter_queue)), mq.open_channel()
    mq.publish_to_queue(queue, "requeued", "rejected")
    channel.tx_select()
    first, second = (mq.get_message(queue, channel).method.delivery_tag for _ in range(2))
    channel.basic_nack(first, requeue=True)
    channel.basic_reject(second, requeue=False)
    round_trip(channel)
    assert (mq.count_ready(queue), mq.count_ready(dead_letter_queue)) == (0, 0)
    channel.tx_commit()
    assert decode_bodies([mq.get_message(queue), mq.get_message(dead_letter_queue)]) == [
        "requeued",
        "rejected",
    ]


def test_recover_skips_deliveries_acked_in_the_open_transaction(mq):
    queue, channel = mq.declare_queue(), mq.open_channel()
    mq.publish_to_queue(queue, "acked", "left")
    channel.tx_select()
    tags = [mq.get_message(queue, channel).method.delivery_tag for _ in range(2)]
    channel.basic_ack(tags[0])
    channel.basic_recover(requeue=True)
    channel.tx_commit()
    channel.close()
    assert mq.drain_queue(queue) == ["left"]


def test_closing_a_channel_rolls_its_transaction_back(mq):
    queue, channel = mq.declare_queue(), mq.open_channel()
    mq.publish_to_queue(queue, "acked")
    channel.tx_select()
    channel.tx_select()
    channel.basic_ack(mq.get_message(queue, channel).method.delivery_tag)
    channel.basic_publish("", queue, "published")
    channel.close()
    mq.wait_for_ready_count(queue, 1)
    assert mq.drain_queue(queue) == ["acked"]


def test_ack_commits_though_its_queue_has_been_deleted(mq):
    queue, channel = mq.declare_queue(), mq.open_channel()
    mq.publish_to_queue(queue, "m")
    channel.tx_select()
    channel.basic_ack(mq.get_message(queue, channel).method.delivery_tag)
    round_trip(channel)
    mq.confirm_channel.queue_delete(queue)
    channel.tx_commit()
    assert not mq.queue_exists(queue)


def test_multiple_ack_needs_its_own_tag_to_be_outstanding(mq):
    queue, channel = mq.declare_queue(), mq.open_channel()
    mq.publish_to_queue(queue, "a", "b")
    tags = [mq.get_message(queue, channel).method.delivery_tag for _ in range(2)]
    channel.basic_ack(tags[1])
    with expect_channel_error(406):
        channel.basic_ack(tags[1], multiple=True)
        round_trip(channel)


def test_settling_a_delivery_of_a_deleted_queue_does_not_affect_its_replacement(mq):
    queue, channel = mq.declare_queue(), mq.open_channel()
    mq.publish_to_queue(queue, "a", "b")
    tags = [mq.get_message(queue, channel).method.delivery_tag for _ in range(2)]
    assert mq.confirm_channel.queue_delete(queue).method.message_count == 0
    mq.confirm_channel.queue_declare(queue, durable=True)
    mq.publish_to_queue(queue, "new")
    channel.basic_ack(tags[0])
    channel.basic_nack(tags[1], requeue=True)
    round_trip(channel)
    assert mq.drain_queue(queue) == ["new"]


def test_prefetch_limits_neither_get_nor_auto_ack_consumers(mq):
    fetched, consumed, channel = mq.declare_queue(), mq.declare_queue(), mq.open_channel()
    mq.publish_to_queue(fetched, *"ab")
    mq.publish_to_queue(consumed, *"cde")
    channel.basic_qos(prefetch_count=1)
    assert decode_bodies(mq.get_message(fetched, channel) for _ in range(2)) == ["a", "b"]
    assert mq.expect_deliveries(mq.consume(consumed, channel, auto_ack=True), 3) == ["c", "d", "e"]


def test_reused_consumer_tag_starts_with_a_full_prefetch(mq):
    queue, wire = mq.declare_queue(), mq.open_wire()
    mq.publish_to_queue(queue, "a", "b")
    wire.call(1, spec.Basic.Qos(prefetch_count=1), spec.Basic.QosOk)
    for body in (b"a", b"b"):
        wire.call(1, spec.Basic.Consume(queue=queue, consumer_tag="c"), spec.Basic.ConsumeOk)
        wire.expect_method(1, spec.Basic.Deliver)
        assert wire.read_content().chunks == [body]
        wire.call(1, spec.Basic.Cancel("c"), spec.Basic.CancelOk)


def test_tag_of_a_consumer_that_the_broker_cancelled_is_reusable(mq):
    deleted, kept, wire = mq.declare_queue(), mq.declare_queue(), mq.open_wire()
    wire.call(1, spec.Basic.Consume(queue=deleted, consumer_tag="c"), spec.Basic.ConsumeOk)
    mq.confirm_channel.queue_delete(deleted)
    wire.expect_method(1, spec.Basic.Cancel)
    wire.call(1, spec.Basic.Consume(queue=kept, consumer_tag="c"), spec.Basic.ConsumeOk)


def test_get_works_despite_an_exclusive_consumer(mq):
    queue = mq.declare_queue()
    mq.publish_to_queue(queue, "a", "b")
    mq.expect_deliveries(mq.consume(queue, prefetch=1, exclusive=True), 1)
    assert mq.get_message(queue).body == b"b"


def test_message_count_excludes_messages_that_a_waiting_consumer_can_receive(mq):
    queue, wire = mq.declare_queue(), mq.open_wire()
    wire.call(1, spec.Basic.Consume(queue=queue, no_ack=True), spec.Basic.ConsumeOk)
    for _ in range(50):
        mq.publish_to_queue(queue, "m")
        assert mq.count_ready(queue) == 0
