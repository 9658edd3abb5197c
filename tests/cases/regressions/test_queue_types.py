"""Quorum queues, a vhost's default queue type, and durability defaults."""

import pytest

from harness import build_dead_letter_arguments, expect_channel_error

from .broker_process import (
    ALL_PERMISSIONS,
    QUORUM,
    Consumer,
    count_confirms,
    declare_queue,
    drain_queue,
    publish_messages,
    reject_next,
    requeue_repeatedly,
    wait_for_value,
)


def test_quorum_queue_stores_messages_without_delivery_mode(broker):
    channel, bodies = broker.open_channel(), [str(index) for index in range(100)]
    publish_messages(channel, declare_queue(channel, "jobs", QUORUM), bodies, delivery_mode=None)
    assert drain_queue(broker.restart().open_channel(), "jobs", 100) == bodies


def test_quorum_queue_has_priorities_without_x_max_priority(broker):
    channel = broker.open_channel()
    publish_messages(channel, declare_queue(channel, "jobs", QUORUM), ["normal"] * 10)
    publish_messages(channel, "jobs", ["urgent"], priority=9)
    assert drain_queue(channel, "jobs").index("urgent") < 3


def test_higher_priority_consumer_becomes_the_single_active_consumer_after_an_ack(broker):
    channel = broker.open_channel()
    publish_messages(
        channel, declare_queue(channel, "jobs", QUORUM | {"x-single-active-consumer": True}), "abc"
    )
    low = Consumer(broker.open_channel(), "jobs", prefetch=1)
    assert low.receive_bodies(1) == ["a"]
    high = Consumer(broker.open_channel(), "jobs", prefetch=1, arguments={"x-priority": 10})
    assert high.receive_bodies() == []

    low.channel.basic_ack(low.messages[0].method.delivery_tag)

    assert high.receive_bodies(1) == ["b"]


def test_overflow_policy_overrides_the_argument_of_a_quorum_queue(broker):
    broker.set_policy("limit", "^jobs$", {"overflow": "reject-publish", "max-length": 2})
    channel = broker.open_channel()
    confirm_count = count_confirms(
        channel, declare_queue(channel, "jobs", QUORUM | {"x-overflow": "drop-head"}), "abcdef"
    )
    assert confirm_count < 6
    assert drain_queue(channel, "jobs") == list("abcdef")[:confirm_count]


@pytest.mark.parametrize(
    "flags", [{"durable": False}, {"durable": True, "exclusive": True}], ids=["transient", "exclusive"]
)
def test_quorum_queue_refuses_flags(broker, flags):
    with expect_channel_error(406):
        broker.open_channel().queue_declare("jobs", arguments=QUORUM, **flags)


def test_classic_queue_cannot_be_redeclared_as_quorum(broker):
    channel = broker.open_channel()
    declare_queue(channel, "jobs")
    with expect_channel_error(406):
        declare_queue(channel, "jobs", QUORUM)


def test_any_negative_delivery_limit_is_unlimited(broker):
    channel = broker.open_channel()
    publish_messages(channel, declare_queue(channel, "jobs", QUORUM | {"x-delivery-limit": -2}), ["job"])
    assert requeue_repeatedly(channel, "jobs", 30) == 30


def test_default_delivery_limit_of_a_quorum_queue_is_20(broker):
    channel = broker.open_channel()
    declare_queue(channel, "jobs", QUORUM | build_dead_letter_arguments(declare_queue(channel, "failed")))
    publish_messages(channel, "jobs", ["job"])
    assert requeue_repeatedly(channel, "jobs", 50) == 21
    assert drain_queue(channel, "failed", 1) == ["job"]


@pytest.mark.hutchmq_only
def test_message_past_the_default_delivery_limit_without_a_target_is_held_and_redriven(broker):
    channel = broker.open_channel()
    publish_messages(channel, declare_queue(channel, "jobs", QUORUM), ["job"])
    assert requeue_repeatedly(channel, "jobs", 50) == 21
    wait_for_value(lambda: broker.get_queue("jobs")["messages_held"], 1)

    assert broker.call_api("POST", "/queues/%2F/jobs/redrive", {"all": True})["moved"] == 1
    assert drain_queue(channel, "jobs", 1) == ["job"]


def test_vhost_keeps_its_description_tags_and_default_queue_type(broker):
    broker.add_vhost("shop", description="web shop", tags="production", default_queue_type="quorum")
    vhost = broker.call_api("GET", "/vhosts/shop")
    actual = [vhost.get(field) for field in ("description", "tags", "default_queue_type")]
    assert actual == ["web shop", ["production"], "quorum"]


def test_quorum_policy_applies_to_queues_of_the_default_queue_type(broker):
    definitions = {
        "vhosts": [{"name": "shop", "metadata": {"default_queue_type": "quorum"}}],
        "permissions": [{"user": "guest", "vhost": "shop"} | ALL_PERMISSIONS],
    }
    broker.call_api("POST", "/definitions", definitions)
    definition = {"dead-letter-exchange": "", "dead-letter-routing-key": "failed"}
    broker.set_policy("dead-letters", "^jobs$", definition, "quorum_queues", vhost="shop")
    channel = broker.open_channel(vhost="shop")
    declare_queue(channel, "failed")
    publish_messages(channel, declare_queue(channel, "jobs"), ["job"])

    reject_next(channel, "jobs")

    assert drain_queue(channel, "failed", 1) == ["job"]


def test_queue_type_undefined_is_valid(broker):
    declare_queue(broker.open_channel(), "jobs", {"x-queue-type": "undefined"})
    assert broker.get_queue("jobs")["type"] == "classic"


def test_imported_queues_and_exchanges_are_durable_by_default(broker):
    definitions = {
        "queues": [{"name": "jobs", "vhost": "/", "arguments": {}}],
        "exchanges": [{"name": "events", "vhost": "/", "type": "fanout", "arguments": {}}],
    }
    broker.call_api("POST", "/definitions", definitions)
    exchange = broker.call_api("GET", "/exchanges/%2F/events")
    assert (broker.get_queue("jobs")["durable"], exchange["durable"]) == (True, True)


def test_binding_from_a_non_durable_exchange_survives_a_restart(broker):
    channel = broker.open_channel()
    channel.exchange_declare("events", "fanout", durable=False)
    channel.queue_bind(declare_queue(channel, "jobs"), "events")

    channel = broker.restart().open_channel()
    channel.exchange_declare("events", "fanout", durable=False)
    publish_messages(channel, "", ["job"], "events")

    assert drain_queue(channel, "jobs") == ["job"]
