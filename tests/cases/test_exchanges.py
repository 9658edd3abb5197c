"""Declaring, binding and deleting exchanges; the default exchange and amq.*."""

from harness import expect_channel_error


def test_standard_exchanges_exist_with_their_types(mq):
    for name, kind in (
        ("amq.direct", "direct"),
        ("amq.fanout", "fanout"),
        ("amq.topic", "topic"),
        ("amq.headers", "headers"),
        ("amq.match", "headers"),
    ):
        assert mq.exchange_exists(name)
        mq.confirm_channel.exchange_declare(name, kind, durable=True)  # allowed: it changes nothing


def test_amq_exchanges_can_be_neither_created_nor_deleted(mq):
    with expect_channel_error(403):
        mq.open_channel().exchange_declare("amq." + mq.generate_exchange_name())
    with expect_channel_error(403):
        mq.open_channel().exchange_delete("amq.fanout")


def test_default_exchange_refuses_declare_delete_and_bindings_with_403(mq):
    queue, exchange = mq.declare_queue(), mq.declare_exchange()
    for attempt in (
        lambda channel: channel.exchange_declare("", durable=True),
        lambda channel: channel.exchange_delete(""),
        lambda channel: channel.queue_bind(queue, "", "key"),
        lambda channel: channel.queue_unbind(queue, "", queue),
        lambda channel: channel.exchange_bind(destination=exchange, source=""),
    ):
        with expect_channel_error(403):
            attempt(mq.open_channel())


def test_redeclare_with_another_type_flag_or_alternate_is_406(mq):
    exchange = mq.declare_exchange("direct")
    for change in (
        {"exchange_type": "topic"},
        {"durable": True},
        {"auto_delete": True},
        {"internal": True},
        {"arguments": {"alternate-exchange": "amq.fanout"}},
    ):
        with expect_channel_error(406):
            mq.open_channel().exchange_declare(exchange, **change)


def test_redeclare_ignores_unknown_exchange_arguments(mq):
    exchange = mq.declare_exchange("fanout", {"x-team": "red"})
    queue = mq.declare_bound_queue(exchange)
    mq.confirm_channel.exchange_declare(exchange, "fanout", arguments={"x-team": "blue"})
    mq.publish(exchange, "")
    assert mq.count_ready(queue) == 1


def test_unknown_exchange_type_closes_only_the_channel_with_406(mq):
    with expect_channel_error(406):
        mq.confirm_channel.exchange_declare(mq.generate_exchange_name(), "no-such-type")


def test_publish_to_a_missing_exchange_closes_the_channel_with_404(mq):
    with expect_channel_error(404):
        mq.publish(mq.generate_exchange_name(), "key")


def test_bind_requires_source_and_destination_but_unbind_and_delete_do_not(mq):
    queue, exchange = mq.declare_queue(), mq.declare_exchange()
    no_queue, no_exchange = mq.generate_queue_name(), mq.generate_exchange_name()
    with expect_channel_error(404):
        mq.open_channel().queue_bind(queue, no_exchange, "key")
    with expect_channel_error(404):
        mq.open_channel().queue_bind(no_queue, exchange, "key")
    mq.confirm_channel.queue_unbind(queue, exchange, "never-bound")
    mq.confirm_channel.queue_unbind(no_queue, no_exchange, "key")
    mq.confirm_channel.exchange_delete(no_exchange)


def test_auto_delete_cascades_through_exchange_bindings(mq):
    outer, inner = mq.declare_exchange(auto_delete=True), mq.declare_exchange(auto_delete=True)
    never_bound = mq.declare_exchange(auto_delete=True)
    mq.confirm_channel.exchange_bind(destination=inner, source=outer)
    mq.confirm_channel.queue_delete(mq.declare_bound_queue(inner))
    mq.wait_until(lambda: not mq.exchange_exists(inner) and not mq.exchange_exists(outer))
    assert mq.exchange_exists(never_bound)


def test_names_and_keys_of_255_bytes_work(mq):
    queue, exchange, key = mq.generate_queue_name(255), mq.generate_exchange_name(255), "k" * 255
    mq.confirm_channel.queue_declare(queue, durable=True)
    mq.confirm_channel.exchange_declare(exchange, durable=True)
    mq.confirm_channel.queue_bind(queue, exchange, key)
    mq.publish(exchange, key, delivery_mode=2)
    method = mq.get_message(queue).method
    assert (method.exchange, method.routing_key) == (exchange, key)
