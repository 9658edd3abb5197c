"""Users, passwords and permissions."""

import json
import shutil

import pytest

from harness import expect_channel_error

from .broker_process import (
    ALL_PERMISSIONS,
    Consumer,
    count_ready,
    declare_queue,
    get_message,
    publish_messages,
    wait_for_value,
)


@pytest.mark.hutchmq_only
def test_narrowing_a_read_permission_cancels_the_consumers_that_it_excludes(broker):
    channel, worker = broker.open_channel(), broker.open_channel(broker.add_user("worker"))
    excluded = Consumer(worker, declare_queue(channel, "payroll"))
    included = Consumer(worker, declare_queue(channel, "jobs"))
    cancellations = []
    worker.add_on_cancel_callback(cancellations.append)

    broker.call_api("PUT", "/permissions/%2F/worker", ALL_PERMISSIONS | {"read": "^jobs$"})
    worker.connection.sleep(0.5)
    for queue in "payroll", "jobs":
        publish_messages(channel, queue, [queue])

    assert (included.receive_bodies(1), excluded.receive_bodies()) == (["jobs"], [])
    assert (len(cancellations), count_ready(channel, "payroll")) == (1, 1)


def test_put_without_password_or_hash_clears_the_password(broker):
    login = broker.add_user("worker", "management")
    broker.call_api("PUT", "/users/worker", {"tags": "management"})
    assert broker.send_request("GET", "/whoami", login=login).status == 401


@pytest.mark.hutchmq_only
def test_serve_with_definitions_that_have_users_creates_no_guest(broker, tmp_path):
    definitions_file = tmp_path / "definitions.json"
    definitions_file.write_text(
        json.dumps({"users": [{"name": "admin", "password": "example", "tags": ["administrator"]}]})
    )
    broker.stop()
    shutil.rmtree(broker.data_directory)

    broker.start("--definitions", definitions_file)

    assert [user["name"] for user in broker.call_api("GET", "/users", login=("admin", "example"))] == [
        "admin"
    ]


def test_binding_a_reply_queue_requires_write_permission(broker):
    declare_queue(broker.open_channel(), "requests")
    channel = broker.open_channel(broker.add_user("worker", write=r"^amq\.default$"))
    Consumer(channel, "amq.rabbitmq.reply-to", auto_ack=True)
    publish_messages(channel, "requests", ["request"], reply_to="amq.rabbitmq.reply-to")
    reply_queue = get_message(channel, "requests").properties.reply_to
    with expect_channel_error(403):
        channel.queue_bind(reply_queue, "amq.fanout", "key")


def test_overview_excludes_the_counts_of_other_vhosts(broker):
    broker.add_vhost("tenant")
    login = broker.add_user("tenant", "management", vhost="tenant")
    channel = broker.open_channel()
    publish_messages(channel, declare_queue(channel, "jobs"), "abcde")
    wait_for_value(lambda: broker.call_api("GET", "/overview")["queue_totals"].get("messages"), 5)

    overview = broker.call_api("GET", "/overview", login=login)

    fields = [("object_totals", "queues"), ("queue_totals", "messages"), ("message_stats", "publish")]
    assert [(overview.get(group) or {}).get(field, 0) for group, field in fields] == [0, 0, 0]


@pytest.mark.hutchmq_only
def test_last_administrator_cannot_be_deleted(broker):
    assert 400 <= broker.send_request("DELETE", "/users/guest").status < 500
    assert broker.call_api("GET", "/whoami")["tags"] == ["administrator"]
