"""Restrictions that RabbitMQ enforces, and the requests that its users' tools send."""

import json

import pytest
from pika.exceptions import AMQPConnectionError

from harness import expect_channel_error

from .broker_process import (
    QUORUM,
    declare_queue,
    drain_queue,
    publish_messages,
    wait_for_value,
)


def wait_for_queue_fields(broker, queue, expected):
    def get_fields():
        details = broker.get_queue(queue)
        return {field: details.get(field) for field in expected}

    wait_for_value(get_fields, expected)


# Restrictions and import


def test_topic_permission_restricts_publishing(broker):
    channel = broker.open_channel(broker.add_user("checkout"))
    broker.call_api(
        "PUT",
        "/topic-permissions/%2F/checkout",
        {"exchange": "amq.topic", "write": r"^order\.", "read": ".*"},
    )
    publish_messages(channel, "order.paid", ["allowed"], "amq.topic")
    with expect_channel_error(403):
        publish_messages(channel, "invoice.void", ["denied"], "amq.topic")


def test_user_limit_restricts_connections(broker):
    login = broker.add_user("worker")
    broker.call_api("PUT", "/user-limits/worker/max-connections", {"value": 1})
    broker.open_channel(login)
    with pytest.raises(AMQPConnectionError, match="530"):
        broker.open_channel(login)


def test_vhost_limit_restricts_queues(broker):
    broker.call_api("PUT", "/vhost-limits/%2F/max-queues", {"value": 1})
    channel = broker.open_channel()
    declare_queue(channel, "first")
    with expect_channel_error(406):
        declare_queue(channel, "second")


def test_operator_policy_overrides_a_higher_argument(broker):
    broker.call_api(
        "PUT",
        "/operator-policies/%2F/cap",
        {"pattern": ".*", "apply-to": "queues", "definition": {"max-length": 2}},
    )
    channel = broker.open_channel()
    publish_messages(channel, declare_queue(channel, "jobs", {"x-max-length": 100}), "abcde")
    assert drain_queue(channel, "jobs") == ["d", "e"]


def test_protected_vhost_cannot_be_deleted(broker):
    broker.add_vhost("shop")
    broker.call_api("POST", "/vhosts/shop/deletion/protection")
    assert broker.send_request("DELETE", "/vhosts/shop").status == 412
    broker.call_api("DELETE", "/vhosts/shop/deletion/protection")
    broker.call_api("DELETE", "/vhosts/shop")


@pytest.mark.hutchmq_only
def test_import_lists_all_its_refusals(broker):
    definitions = {
        "exchanges": [{"name": "bad-exchange", "vhost": "/", "type": "x-unknown", "durable": True}],
        "queues": [
            {"name": "bad-queue", "vhost": "/", "durable": True, "arguments": {"x-message-ttl": "soon"}}
        ],
        "policies": [{"name": "bad-policy", "vhost": "/", "pattern": "(", "definition": {"max-length": 1}}],
    }
    status, text = broker.send_request("POST", "/definitions", definitions)
    assert (status, [name for name in ("bad-exchange", "bad-queue", "bad-policy") if name not in text]) == (
        400,
        [],
    )


def test_import_accepts_a_multipart_upload(broker):
    """This is the request of `curl -F file=@definitions.json`."""
    lines = [
        "--boundary",
        'Content-Disposition: form-data; name="file"; filename="definitions.json"',
        "Content-Type: application/octet-stream",
        "",
        json.dumps({"queues": [{"name": "jobs", "vhost": "/", "durable": True, "auto_delete": False}]}),
        "--boundary--",
        "",
    ]
    broker.call_api(
        "POST",
        "/definitions",
        "\r\n".join(lines).encode(),
        content_type="multipart/form-data; boundary=boundary",
    )
    assert broker.get_queue("jobs")["durable"]


# Ansible and Terraform


def test_vhost_reports_tracing(broker):
    broker.add_vhost("shop", tracing=False)
    assert broker.call_api("GET", "/vhosts/shop").get("tracing") is False


@pytest.mark.parametrize("path", ["/users/guest/topic-permissions", "/vhost-limits/%2F"])
def test_empty_collection_is_an_empty_list(broker, path):
    assert broker.call_api("GET", path) == []


def test_login_without_a_management_tag_has_its_own_reason(broker):
    status, text = broker.send_request("GET", "/whoami", login=broker.add_user("worker"))
    assert (status, json.loads(text)["reason"]) == (401, "Not management user")


# NServiceBus


def test_feature_flags_list_the_queue_types(broker):
    states = {flag["name"]: flag["state"] for flag in broker.call_api("GET", "/feature-flags")}
    assert (states.get("quorum_queue"), states.get("stream_queue")) == ("enabled", "enabled")


def test_quorum_queue_reports_an_unlimited_delivery_limit(broker):
    broker.set_policy("unlimited", "^sales$", {"delivery-limit": -1}, "quorum_queues")
    declare_queue(broker.open_channel(), "sales", QUORUM)
    wait_for_queue_fields(broker, "sales", {"delivery_limit": "unlimited"})


def test_effective_policy_definition_includes_keys_that_arguments_override(broker):
    definition = {"delivery-limit": 50, "max-length": 10}
    broker.set_policy("limits", "^sales$", definition)
    declare_queue(broker.open_channel(), "sales", QUORUM | {"x-delivery-limit": 5, "x-max-length": 10})
    wait_for_queue_fields(broker, "sales", {"effective_policy_definition": definition})


# Monitoring agents


def test_node_health_check_reports_ok(broker):
    assert broker.call_api("GET", "/healthchecks/node")["status"] == "ok"


def test_queue_reports_the_fields_that_monitoring_agents_read(broker):
    channel = broker.open_channel()
    publish_messages(channel, declare_queue(channel, "jobs"), ["12345"], timestamp=1_700_000_000)
    expected = {"message_bytes": 5, "head_message_timestamp": 1_700_000_000, "consumer_utilisation": 0}
    wait_for_queue_fields(broker, "jobs", expected)
    assert "rate" in broker.get_queue("jobs")["messages_details"]


def test_queue_reports_its_single_active_consumer(broker):
    channel = broker.open_channel()
    declare_queue(channel, "jobs", {"x-single-active-consumer": True})
    for tag in "first", "second":
        channel.basic_consume("jobs", lambda *_: None, consumer_tag=tag)

    def get_activity_statuses():
        consumers = broker.get_queue("jobs").get("consumer_details", [])
        return {consumer["consumer_tag"]: consumer.get("activity_status") for consumer in consumers}

    wait_for_queue_fields(broker, "jobs", {"single_active_consumer_tag": "first"})
    wait_for_value(get_activity_statuses, {"first": "single_active", "second": "waiting"})
