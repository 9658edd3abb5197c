"""`x-delayed-retry-type` and `x-opt-delivery-time`. RabbitMQ 4.2 lacks them, so they are skipped there."""

import time

import pytest

from harness import round_trip

HOUR_MILLIS = 3_600_000


@pytest.fixture(autouse=True)
def skip_on_rabbitmq(mq):
    if mq.connection._impl.server_properties["product"] == "RabbitMQ":
        pytest.skip("RabbitMQ 4.2 lacks these features")


@pytest.mark.parametrize("method", ["reject", "close", "nack", "recover"])
@pytest.mark.parametrize("retry_type", [None, "all", "failed", "returned", "disabled"])
def test_retry_type_selects_the_delayed_and_the_counted_redeliveries(mq, retry_type, method):
    type_argument = {"x-delayed-retry-type": retry_type} if retry_type else {}
    queue = mq.declare_queue({"x-delayed-retry-min": HOUR_MILLIS, **type_argument})
    mq.publish_to_queue(queue, "job")
    channel = mq.open_channel()
    tag = mq.get_message(queue, channel).method.delivery_tag
    if method == "close":
        channel.close()
    else:
        if method == "recover":
            channel.basic_recover(requeue=True)
        else:
            getattr(channel, f"basic_{method}")(tag, requeue=True)
        round_trip(channel)

    cause = "failed" if method in ("reject", "close") else "returned"
    is_delayed = retry_type in (None, "all", cause)
    assert mq.count_ready(queue) == (0 if is_delayed else 1)
    if not is_delayed:
        message = mq.get_message(queue)
        expected_count = 1 if cause == "failed" or retry_type == "disabled" else None
        assert message.method.redelivered
        assert (message.properties.headers or {}).get("x-delivery-count") == expected_count


def test_message_waits_for_its_delivery_time(mq):
    queue = mq.declare_queue()
    headers = {"x-opt-delivery-time": int(time.time() * 1000) + 100}
    mq.publish_to_queue(queue, "job", headers=headers)
    assert mq.get_message(queue).properties.headers == headers
    assert time.time() * 1000 >= headers["x-opt-delivery-time"]
