"""Declaring and deleting queues, and exclusive ownership."""

from pika import spec

from harness import expect_channel_error


def test_redeclare_reports_ready_messages_and_consumers(mq):
    queue = mq.declare_queue()
    mq.publish_to_queue(queue, "a", "b", "c")
    mq.expect_deliveries(mq.consume(queue, prefetch=1), 1)
    reply = mq.confirm_channel.queue_declare(queue, durable=True).method
    assert (reply.queue, reply.message_count, reply.consumer_count) == (queue, 2, 1)


def test_redeclare_with_other_flags_or_known_arguments_is_406(mq):
    ttl = {"x-message-ttl": 60000}
    queue = mq.declare_queue(ttl)
    for change in (
        {"arguments": ttl, "auto_delete": True},
        {"arguments": {"x-message-ttl": 60001}},
        {"arguments": {**ttl, "x-max-length": 5}},
        {"arguments": {}},
    ):
        with expect_channel_error(406):
            mq.open_channel().queue_declare(queue, durable=True, **change)


def test_redeclare_ignores_unknown_arguments_and_consumer_timeout(mq):
    queue = mq.declare_queue({"x-consumer-timeout": 600000, "x-team": "red"})
    changed = {"x-consumer-timeout": 900000, "x-team": "blue", "note": 1}
    assert mq.confirm_channel.queue_declare(queue, durable=True, arguments=changed).method.queue == queue


def test_invalid_argument_is_406_and_creates_nothing(mq):
    for arguments in (
        {"x-message-ttl": -1},
        {"x-message-ttl": "1000"},
        {"x-expires": 0},
        {"x-max-length": -1},
        {"x-max-priority": 256},
        {"x-dead-letter-routing-key": "without-an-exchange"},
    ):
        name = mq.generate_queue_name()
        with expect_channel_error(406):
            mq.open_channel().queue_declare(name, durable=True, arguments=arguments)
        assert not mq.queue_exists(name)


def test_server_names_are_unique_and_use_the_prefix_that_clients_may_not(mq):
    names = {mq.confirm_channel.queue_declare("", exclusive=True).method.queue for _ in range(3)}
    assert len(names) == 3 and all(name.startswith("amq.gen-") for name in names)
    with expect_channel_error(403):
        mq.confirm_channel.queue_declare("amq." + mq.generate_queue_name(), exclusive=True)


def test_empty_queue_name_means_the_queue_last_declared_on_the_channel(mq):
    exchange, wire = mq.declare_exchange(), mq.open_wire()
    queue = wire.call(1, spec.Queue.Declare(exclusive=True), spec.Queue.DeclareOk).queue
    wire.call(1, spec.Queue.Bind(exchange=exchange), spec.Queue.BindOk)
    mq.publish(exchange, queue, "an empty binding key then means the queue's name")
    assert wire.call(1, spec.Queue.Purge(), spec.Queue.PurgeOk).message_count == 1


def test_line_breaks_are_dropped_from_a_declared_name(mq):
    name = mq.generate_queue_name()
    declare = spec.Queue.Declare(queue=name + "\r\n", exclusive=True)
    assert mq.open_wire().call(1, declare, spec.Queue.DeclareOk).queue == name


def test_exclusive_queue_is_405_to_other_connections_but_accepts_their_messages(mq):
    queue, other = mq.declare_queue(exclusive=True), mq.connect()
    for attempt in (
        lambda channel: channel.queue_declare(queue, passive=True),
        lambda channel: channel.queue_bind(queue, "amq.direct", queue),
        lambda channel: channel.basic_consume(queue, print),
        lambda channel: channel.basic_get(queue),
        lambda channel: channel.queue_purge(queue),
        lambda channel: channel.queue_delete(queue),
    ):
        with expect_channel_error(405):
            attempt(other.channel())
    other.channel().basic_publish("", queue, "m")
    assert mq.get_message(queue).body == b"m"


def test_auto_delete_queue_is_deleted_only_with_its_last_consumer(mq):
    queue = mq.declare_queue(auto_delete=True)
    mq.publish_to_queue(queue, "a get is not a consumer")
    mq.get_message(queue, auto_ack=True)
    first, second = mq.consume(queue), mq.consume(queue)
    first.channel.basic_cancel(first.tag)
    mq.process_events()
    assert mq.queue_exists(queue)
    second.channel.close()
    mq.wait_until(lambda: not mq.queue_exists(queue))


def test_delete_reports_the_message_count_and_may_be_repeated(mq):
    queue = mq.declare_queue()
    mq.publish_to_queue(queue, "a", "b")
    assert mq.confirm_channel.queue_delete(queue).method.message_count == 2
    assert mq.confirm_channel.queue_delete(queue).method.message_count == 0


def test_conditional_delete_is_406_when_the_condition_fails(mq):
    full, used = mq.declare_queue(), mq.declare_queue()
    mq.publish_to_queue(full, "m")
    mq.consume(used)
    with expect_channel_error(406):
        mq.open_channel().queue_delete(full, if_empty=True)
    with expect_channel_error(406):
        mq.open_channel().queue_delete(used, if_unused=True)
    assert mq.count_ready(full) == 1 and mq.queue_exists(used)
