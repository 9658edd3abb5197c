"""Migrating from RabbitMQ, shovelling to and from it, and migrating back."""

import json

import pytest

from regressions.broker_process import (
    HOST,
    QUORUM,
    Consumer,
    count_ready,
    declare_queue,
    drain_queue,
    get_message,
    publish_messages,
    wait_for_value,
)

# The first test also starts RabbitMQ.
pytestmark = pytest.mark.timeout(300)

BODIES = [str(index) for index in range(50)]
STREAM = {"x-queue-type": "stream"}


def run_successfully(broker, *arguments):
    result = broker.run_command(*arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def run_migration(broker, rabbitmq, *flags):
    return run_successfully(
        broker, "migrate", "--from", f"http://guest:guest@{HOST}:{rabbitmq.http_port}", *flags
    )


def create_source_backlog(rabbitmq, vhost):
    """Fills a queue of each type with `BODIES`, and returns the channel."""
    rabbitmq.add_vhost(vhost)
    channel = rabbitmq.open_channel(vhost=vhost)
    for name, arguments in {"classic": None, "quorum": QUORUM, "stream": STREAM}.items():
        publish_messages(channel, declare_queue(channel, name, arguments), BODIES)
    return channel


def test_migration_moves_queues_and_copies_streams_once(broker, rabbitmq, vhost):
    source = create_source_backlog(rabbitmq, vhost)
    run_migration(broker, rabbitmq)
    run_migration(broker, rabbitmq)
    destination = broker.open_channel(vhost=vhost)
    for queue in "classic", "quorum":
        assert drain_queue(destination, queue, len(BODIES)) == BODIES
        assert count_ready(source, queue) == 0
    for channel in source, destination:
        consumer = Consumer(channel, "stream", prefetch=1000, arguments={"x-stream-offset": "first"})
        assert consumer.receive_bodies(len(BODIES)) == BODIES


@pytest.mark.parametrize("arguments", [None, QUORUM])
def test_migration_keeps_the_order_when_large_messages_follow_small_ones(broker, rabbitmq, vhost, arguments):
    rabbitmq.add_vhost(vhost)
    source = rabbitmq.open_channel(vhost=vhost)
    bodies = [str(index).ljust(1 if index < 16 else 1024 * 1024) for index in range(60)]
    publish_messages(source, declare_queue(source, "jobs", arguments), bodies)
    run_migration(broker, rabbitmq)
    moved_bodies = drain_queue(broker.open_channel(vhost=vhost), "jobs", len(bodies))
    assert [int(body.strip()) for body in moved_bodies] == list(range(60))
    assert count_ready(source, "jobs") == 0


def test_dry_run_changes_neither_broker(broker, rabbitmq, vhost):
    source = create_source_backlog(rabbitmq, vhost)
    definitions = broker.call_api("GET", "/definitions")
    run_migration(broker, rabbitmq, "--dry-run")
    assert broker.call_api("GET", "/definitions") == definitions
    assert drain_queue(source, "classic") == BODIES


def test_migration_keeps_passwords_and_properties(broker, rabbitmq, vhost):
    rabbitmq.add_vhost(vhost)
    login = rabbitmq.add_user("checkout", vhost=vhost)
    source = rabbitmq.open_channel(login, vhost)
    properties = {"user_id": "checkout", "message_id": "7", "priority": 3, "headers": {"x-delay": 600_000}}
    publish_messages(source, declare_queue(source, "orders"), ["order"], **properties)
    run_migration(broker, rabbitmq)
    message = get_message(broker.open_channel(login, vhost), "orders")
    # A negative `x-delay` does not delay the message again.
    expected = properties | {"headers": {"x-delay": -600_000}}
    assert {name: getattr(message.properties, name) for name in expected} == expected


def test_migration_keeps_restrictions(broker, rabbitmq, vhost):
    rabbitmq.add_vhost(vhost)
    rabbitmq.add_user("worker", vhost=vhost)
    policy = {"pattern": ".*", "apply-to": "queues", "definition": {"max-length": 2}}
    rabbitmq.call_api("PUT", f"/operator-policies/{vhost}/cap", policy)
    permission = {"exchange": "amq.topic", "write": "^order", "read": ".*"}
    rabbitmq.call_api("PUT", f"/topic-permissions/{vhost}/worker", permission)
    rabbitmq.call_api("PUT", "/user-limits/worker/max-connections", {"value": 3})
    rabbitmq.call_api("PUT", f"/vhost-limits/{vhost}/max-queues", {"value": 9})
    rabbitmq.call_api("POST", f"/vhosts/{vhost}/deletion/protection")
    run_migration(broker, rabbitmq, "--definitions-only")
    for path in "/operator-policies", "/topic-permissions", "/user-limits", "/vhost-limits":
        assert broker.call_api("GET", path) == rabbitmq.call_api("GET", path)
    assert broker.send_request("DELETE", f"/vhosts/{vhost}").status == 412


@pytest.mark.parametrize("remote_end", ["src", "dest"])
def test_shovel_moves_messages_between_the_brokers(broker, rabbitmq, vhost, remote_end):
    rabbitmq.add_vhost(vhost)
    remote, local = rabbitmq.open_channel(vhost=vhost), broker.open_channel()
    source, destination = (remote, local) if remote_end == "src" else (local, remote)
    publish_messages(source, declare_queue(source, "outbox"), BODIES)
    declare_queue(destination, "inbox")
    uri = f"amqp://guest:guest@{HOST}:{rabbitmq.amqp_port}/{vhost}"
    flags = ["--src-queue", "outbox", "--dest-queue", "inbox", f"--{remote_end}-uri", uri]
    run_successfully(broker, "shovel", "set", "transfer", *flags)
    assert drain_queue(destination, "inbox", len(BODIES)) == BODIES
    wait_for_value(lambda: count_ready(source, "outbox"), 0)


def test_shovel_to_a_queue_of_rabbitmq_gives_no_copy_to_a_queue_in_cc(broker, rabbitmq, vhost):
    rabbitmq.add_vhost(vhost)
    source, destination = broker.open_channel(), rabbitmq.open_channel(vhost=vhost)
    publish_messages(source, declare_queue(source, "outbox"), ["order"], headers={"CC": ["copies"], "id": 7})
    for queue in "inbox", "copies":
        declare_queue(destination, queue)
    uri = f"amqp://guest:guest@{HOST}:{rabbitmq.amqp_port}/{vhost}"
    flags = ["--src-queue", "outbox", "--dest-queue", "inbox", "--dest-uri", uri]
    run_successfully(broker, "shovel", "set", "transfer", *flags)
    assert get_message(destination, "inbox").properties.headers == {"id": 7}
    assert drain_queue(destination, "copies") == []


@pytest.mark.parametrize("queue_type", ["stream", "classic"])
def test_shovel_continues_in_a_source_of_rabbitmq_after_each_pause(broker, rabbitmq, vhost, queue_type):
    rabbitmq.add_vhost(vhost)
    source, destination = rabbitmq.open_channel(vhost=vhost), broker.open_channel()
    declare_queue(source, "outbox", {"x-queue-type": queue_type})
    definition = {
        "src-uri": f"amqp://guest:guest@{HOST}:{rabbitmq.amqp_port}/{vhost}",
        "src-queue": "outbox",
        "src-consumer-args": {"x-stream-offset": "next"} if queue_type == "stream" else {},
        "dest-uri": "amqp://",
        "dest-queue": "inbox",
    }
    broker.call_api("PUT", "/parameters/shovel/%2F/transfer", {"value": definition})
    # The classic queue's messages look as if they came from a stream.
    headers = {"x-stream-offset": 7} if queue_type == "classic" else None
    for bodies in BODIES[:20], BODIES[20:]:
        wait_for_value(lambda: broker.call_api("GET", "/shovels")[0]["state"], "running")
        run_successfully(broker, "shovel", "pause", "transfer")
        wait_for_value(lambda: source.queue_declare("outbox", passive=True).method.consumer_count, 0)
        publish_messages(source, "outbox", bodies, headers=headers)
        run_successfully(broker, "shovel", "resume", "transfer")
        assert drain_queue(destination, "inbox", len(bodies)) == bodies


@pytest.mark.parametrize("scope", ["broker", "vhost"])
def test_rabbitmq_imports_the_export_for_it(broker, rabbitmq, vhost, scope):
    broker.add_vhost(vhost, default_queue_type="quorum")
    broker.add_user("argon", vhost=vhost)
    channel = broker.open_channel(vhost=vhost)
    declare_queue(channel, "jobs", {"x-queue-type": "classic", "x-delivery-limit": 3, "x-rate-limit": 0.5})
    declare_queue(channel, "orders", {"x-delivery-limit": 3, "x-delayed-retry-min": 100})
    declare_queue(channel, "events", STREAM | {"x-max-age": "7D"})
    channel.exchange_declare(
        "later", "x-delayed-message", durable=True, arguments={"x-delayed-type": "topic"}
    )
    channel.exchange_declare("shards", "x-consistent-hash", durable=True)
    channel.queue_bind("jobs", "later", "job.#")
    broker.set_policy("mixed", "^jobs$", {"max-length": 5, "rate-limit": 10}, vhost=vhost)
    broker.set_policy("native", "^orders$", {"rate-limit": 10}, vhost=vhost)
    policy = {"pattern": "^jobs$", "apply-to": "queues", "definition": {"max-length": 2}}
    broker.call_api("PUT", f"/operator-policies/{vhost}/cap", policy)
    broker.call_api("PUT", f"/vhost-limits/{vhost}/max-queues", {"value": 9})
    shovel_flags = ["--src-queue", "jobs", "--dest-queue", "orders", "--paused"]
    run_successfully(broker, "--vhost", vhost, "shovel", "set", "forward", *shovel_flags)

    flags, path = ([], "/definitions") if scope == "broker" else (["--vhost", vhost], f"/definitions/{vhost}")
    if scope == "vhost":
        rabbitmq.add_vhost(vhost)
    export = run_successfully(broker, *flags, "definitions", "export", "--for", "rabbitmq")
    rabbitmq.call_api("POST", path, json.loads(export.stdout))

    imported = rabbitmq.call_api("GET", f"/definitions/{vhost}")
    queue_types = {queue["name"]: queue["arguments"]["x-queue-type"] for queue in imported["queues"]}
    assert queue_types == {"jobs": "classic", "orders": "quorum", "events": "stream"}
    exchange_types = {exchange["name"]: exchange["type"] for exchange in imported["exchanges"]}
    assert exchange_types == {"later": "topic", "shards": "x-consistent-hash"}
    assert [binding["routing_key"] for binding in imported["bindings"]] == ["job.#"]
    assert [policy["definition"] for policy in imported["policies"]] == [{"max-length": 5}]
    components = {parameter["component"] for parameter in imported["parameters"]}
    assert components == {"operator_policy", "vhost-limits"}
