"""Compares hutchmq's shovel with RabbitMQ's between the same two brokers. Prints Markdown; see docs/performance.md."""

import statistics
import time

import pika
import pytest

from regressions.broker_process import HOST, Broker

MESSAGE_COUNT = 30_000
ROUND_COUNT = 3
BODY = bytes(1024)
PARAMETER = "/parameters/shovel/%2F/bench"


def fill_source(source):
    channel = source.open_channel().connection.channel()
    channel.queue_declare("bench-source", durable=True)
    channel.tx_select()
    for index in range(MESSAGE_COUNT):
        channel.basic_publish("", "bench-source", BODY, pika.BasicProperties(delivery_mode=2))
        if index % 1000 == 0:
            channel.tx_commit()
    channel.tx_commit()


def measure_rate(runner, source, destination):
    """Returns messages a second, from creating the shovel on `runner` until it has deleted itself."""
    fill_source(source)
    channel = destination.open_channel()
    channel.queue_declare("bench-destination", durable=True)
    source_uri, destination_uri = (
        "amqp://" if end is runner else f"amqp://guest:guest@{HOST}:{end.amqp_port}"
        for end in (source, destination)
    )
    definition = {"src-uri": source_uri, "src-queue": "bench-source", "src-delete-after": "queue-length"}
    definition |= {"dest-uri": destination_uri, "dest-queue": "bench-destination"}
    started_at = time.monotonic()
    runner.call_api("PUT", PARAMETER, {"value": definition})
    while runner.send_request("GET", PARAMETER).status == 200:
        time.sleep(0.02)
    seconds = time.monotonic() - started_at
    assert channel.queue_delete("bench-destination").method.message_count == MESSAGE_COUNT
    return MESSAGE_COUNT / seconds


@pytest.mark.timeout(600)
def test_shovel_rates(rabbitmq, broker, request, tmp_path):
    second_broker = Broker(tmp_path)
    request.addfinalizer(second_broker.stop)
    second_broker.start()
    print("\n| From and to | RabbitMQ's shovel | hutchmq's | Ratio |\n|---|--:|--:|--:|")
    for name, ends in [
        ("RabbitMQ to hutchmq", (rabbitmq, broker)),
        ("hutchmq to RabbitMQ", (broker, rabbitmq)),
        ("hutchmq to hutchmq", (second_broker, broker)),
    ]:
        rounds = [[measure_rate(runner, *ends) for runner in (rabbitmq, broker)] for _ in range(ROUND_COUNT)]
        peer_rate, rate = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {name} | {peer_rate:,.0f} | {rate:,.0f} | {rate / peer_rate:.1f} |")
