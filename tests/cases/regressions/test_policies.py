"""When a policy takes effect, which queues it applies to, and the syntax of its pattern."""

import time

import pytest

from .broker_process import (
    QUORUM,
    count_ready,
    declare_queue,
    drain_queue,
    publish_messages,
    reject_next,
    requeue_repeatedly,
    wait_for_value,
)


def get_queue_status(broker):
    """An HTTP request does not renew `expires`, unlike a passive declaration."""
    return broker.send_request("GET", "/queues/%2F/reports").status


def test_expires_policy_counts_from_when_it_is_applied(broker):
    channel = broker.open_channel()
    publish_messages(channel, declare_queue(channel, "reports"), ["report"])
    time.sleep(3.5)

    broker.set_policy("cleanup", "^reports$", {"expires": 3000})

    assert get_queue_status(broker) == 200
    wait_for_value(lambda: get_queue_status(broker), 404)


@pytest.mark.hutchmq_only
def test_patched_x_expires_counts_from_when_it_is_applied(broker):
    declare_queue(broker.open_channel(), "reports")
    time.sleep(3.5)

    broker.call_api("PATCH", "/queues/%2F/reports", {"arguments": {"x-expires": 3000}})
    time.sleep(0.3)

    assert get_queue_status(broker) == 200


def test_policy_with_a_stream_key_does_not_truncate_a_classic_queue(broker):
    broker.set_policy("retention", ".*", {"max-age": "7D", "max-length-bytes": 2})
    channel = broker.open_channel()
    publish_messages(channel, declare_queue(channel, "jobs"), "abcde")
    assert drain_queue(channel, "jobs") == list("abcde")


def test_policy_with_a_classic_key_does_not_displace_the_policy_of_a_quorum_queue(broker):
    broker.set_policy("lazy", ".*", {"queue-mode": "lazy"}, priority=5)
    broker.set_policy(
        "dead-letters", "^jobs$", {"dead-letter-exchange": "", "dead-letter-routing-key": "failed"}
    )
    channel = broker.open_channel()
    declare_queue(channel, "failed")
    publish_messages(channel, declare_queue(channel, "jobs", QUORUM), ["job"])
    reject_next(channel, "jobs")
    assert drain_queue(channel, "failed", 1) == ["job"]


def test_delivery_limit_policy_does_not_apply_to_a_classic_queue_without_a_dead_letter_target(broker):
    broker.set_policy("poison", ".*", {"delivery-limit": 2})
    channel = broker.open_channel()
    publish_messages(channel, declare_queue(channel, "jobs"), ["job"])
    assert requeue_repeatedly(channel, "jobs", 10) == 10


@pytest.mark.hutchmq_only
def test_key_that_conflicts_with_an_argument_does_not_disable_the_other_keys(broker):
    channel = broker.open_channel()
    declare_queue(channel, "jobs", {"x-delayed-retry-min": 5000})
    broker.set_policy("limits", ".*", {"max-length": 2, "delayed-retry-max": 1000})
    publish_messages(channel, "jobs", "abcde")
    assert drain_queue(channel, "jobs") == ["d", "e"]


@pytest.mark.parametrize(
    "pattern, matching_name, other_name",
    [
        (r"^[\w-.]+$", "jobs.eu-1", "jobs:eu"),
        (r"^\Qjobs(1).eu\E$", "jobs(1).eu", "jobs1xeu"),
        (r"^\w+$", "jobs", "очередь"),
    ],
    ids=["hyphen_after_class", "quoted_literal", "non_ascii_letters"],
)
def test_policy_pattern_is_pcre_on_bytes(broker, pattern, matching_name, other_name):
    broker.set_policy("limit", pattern, {"max-length": 1})
    channel = broker.open_channel()
    for name in matching_name, other_name:
        publish_messages(channel, declare_queue(channel, name), "ab")
    assert (count_ready(channel, matching_name), count_ready(channel, other_name)) == (1, 2)
