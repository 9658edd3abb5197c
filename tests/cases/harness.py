"""The `mq` fixture and shared helper functions."""

import os
import threading
import time
import uuid
from collections import namedtuple
from contextlib import closing, contextmanager, suppress

import pika
import pytest
from pika import spec
from pika.exceptions import AMQPError, ChannelClosedByBroker, ConnectionClosedByBroker

from wire import TIMEOUT_SECONDS, Wire

QUIET_PERIOD_SECONDS = 0.1  # how long a test waits to show that nothing more arrives

Message = namedtuple("Message", "method properties body")


@contextmanager
def expect_channel_error(code):
    """Asserts that the broker closes the channel with reply code `code` within the block."""
    with pytest.raises(ChannelClosedByBroker) as caught:
        yield
    assert caught.value.reply_code == code, caught.value.reply_text
    caught.value.expected = True


@contextmanager
def expect_connection_error(code):
    """Asserts that the broker closes the connection with reply code `code` within the block."""
    with pytest.raises(ConnectionClosedByBroker) as caught:
        yield
    assert caught.value.reply_code == code, caught.value.reply_text


def round_trip(channel):
    """Makes a synchronous call, which raises any error caused by an earlier asynchronous method."""
    channel.exchange_declare("amq.direct", passive=True)


def decode_bodies(messages):
    return [message.body.decode() for message in messages]


def build_dead_letter_arguments(queue):
    """Returns queue arguments that dead-letter to `queue` through the default exchange."""
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}


class Inbox(list):
    """The messages that one consumer has received, with its `channel` and `tag`."""

    channel = tag = None


class Broker:
    """One test's client of the broker. `confirm_channel` is in confirm mode, so `publish` and
    `publish_to_queue` return only after the message is enqueued."""

    def __init__(self):
        self.params = pika.URLParameters(os.environ["AMQP_URL"])
        self._connections, self._wires, self._queues, self._exchanges = [], [], [], []
        self.connection = self.connect()
        self.confirm_channel = self.connection.channel()
        self.confirm_channel.confirm_delivery()

    # Connections

    def connect(self):
        self._connections.append(pika.BlockingConnection(self.params))
        return self._connections[-1]

    def open_channel(self):
        return self.connection.channel()

    def open_socket(self):
        """Returns a frame-level connection on which nothing has been sent."""
        self._wires.append(Wire(self.params))
        return self._wires[-1]

    def open_wire(self, **tuning):
        """Returns a frame-level connection that is logged in and has channel 1 open."""
        wire = self.open_socket()
        wire.handshake(**tuning)
        wire.open_channel(1)
        return wire

    # Topology. Every queue and exchange named here is deleted when the test ends.

    def generate_queue_name(self, length=0):
        self._queues.append(f"case.q.{uuid.uuid4().hex}".ljust(length, "q"))
        return self._queues[-1]

    def generate_exchange_name(self, length=0):
        self._exchanges.append(f"case.x.{uuid.uuid4().hex}".ljust(length, "x"))
        return self._exchanges[-1]

    def declare_queue(self, arguments=None, **flags):
        name = self.generate_queue_name()
        self.confirm_channel.queue_declare(name, durable=True, arguments=arguments, **flags)
        return name

    def declare_exchange(self, kind="direct", arguments=None, **flags):
        name = self.generate_exchange_name()
        self.confirm_channel.exchange_declare(name, kind, arguments=arguments, **flags)
        return name

    def declare_bound_queue(self, exchange, key="", match=None, arguments=None):
        queue = self.declare_queue(arguments)
        self.confirm_channel.queue_bind(queue, exchange, key, match)
        return queue

    def queue_exists(self, name):
        return self._exists(lambda channel: channel.queue_declare(name, passive=True))

    def exchange_exists(self, name):
        return self._exists(lambda channel: channel.exchange_declare(name, passive=True))

    def _exists(self, declare):
        channel = self.open_channel()
        try:
            declare(channel)
        except ChannelClosedByBroker as error:
            assert error.reply_code in (404, 405)  # 405: another connection owns it
            error.expected = True
            return error.reply_code == 405
        channel.close()
        return True

    # Messages

    def publish(self, exchange, key, body="m", mandatory=False, **properties):
        self.confirm_channel.basic_publish(exchange, key, body, pika.BasicProperties(**properties), mandatory)

    def publish_to_queue(self, queue, *bodies, **properties):
        for body in bodies:
            self.publish("", queue, body, **properties)

    def count_ready(self, queue):
        """Returns the ready message count. The passive declaration resets the x-expires timer."""
        return self.confirm_channel.queue_declare(queue, passive=True).method.message_count

    def get_message(self, queue, channel=None, auto_ack=False):
        """Waits for the next message of `queue` and returns it."""

        def attempt():
            message = Message(*(channel or self.confirm_channel).basic_get(queue, auto_ack))
            return message if message.method else None

        return self.wait_until(attempt)

    def reject_next(self, queue):
        message = self.get_message(queue)
        self.confirm_channel.basic_reject(message.method.delivery_tag, requeue=False)
        return message

    def drain_queue(self, queue):
        """Consumes every ready message and returns the bodies."""
        messages = []
        while (message := Message(*self.confirm_channel.basic_get(queue, auto_ack=True))).method:
            messages.append(message)
        return decode_bodies(messages)

    def consume(self, queue, channel=None, prefetch=None, **options):
        """Starts a consumer on `channel`, or on a new channel if that is None."""
        channel = channel or self.open_channel()
        if prefetch is not None:
            channel.basic_qos(prefetch_count=prefetch)
        inbox = Inbox()
        inbox.channel = channel
        inbox.tag = channel.basic_consume(
            queue, lambda _, *delivery: inbox.append(Message(*delivery)), **options
        )
        return inbox

    def match_topic_keys(self, pattern, keys):
        """Returns the `keys` that match a topic binding with `pattern`."""
        exchange = self.declare_exchange("topic")
        queue = self.declare_bound_queue(exchange, pattern)
        for key in keys:
            self.publish(exchange, key, key)
        return self.drain_queue(queue)

    def match_headers(self, match, candidates):
        """Returns the header tables in `candidates` that match a binding with the arguments `match`."""
        exchange = self.declare_exchange("headers")
        queue = self.declare_bound_queue(exchange, "not-compared", match)
        for index, headers in enumerate(candidates):
            self.publish(exchange, "", str(index), headers=headers)
        return [candidates[int(index)] for index in self.drain_queue(queue)]

    # Waiting

    def wait_until(self, condition):
        """Processes events until `condition()` is true, and returns its value."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (value := condition()):
            assert time.monotonic() < deadline, "timed out waiting for the condition"
            self.process_events(0.01)
        return value

    def wait_for_ready_count(self, queue, count):
        self.wait_until(lambda: self.count_ready(queue) == count)

    def expect_deliveries(self, inbox, count):
        """Waits for `count` messages in `inbox`, asserts that no more arrive, and returns the bodies."""
        self.wait_until(lambda: len(inbox) >= count)
        self.process_events()
        assert len(inbox) == count
        return decode_bodies(inbox)

    def process_events(self, seconds=QUIET_PERIOD_SECONDS):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            for connection in self._connections:
                try:
                    if connection.is_open:
                        connection.process_data_events(0.005)
                except ChannelClosedByBroker as error:  # pika re-raises each channel error here
                    if not getattr(error, "expected", False):
                        raise

    def clean_up(self):
        """Every wait here has a timeout, because pytest-timeout does not cover a test that has failed."""
        for wire in self._wires:
            wire.close()
        closer = threading.Thread(target=self._close_connections, daemon=True)
        closer.start()
        closer.join(TIMEOUT_SECONDS)
        with closing(self.open_wire()) as wire:
            for queue in self._queues:
                wire.send(1, spec.Queue.Delete(queue=queue))
                reply = wire.expect_method(1, spec.Queue.DeleteOk, spec.Channel.Close)
                if isinstance(reply, spec.Channel.Close):  # exclusive: deleted with its connection
                    wire.send(1, spec.Channel.CloseOk())
                    wire.open_channel(1)
            for exchange in self._exchanges:
                wire.call(1, spec.Exchange.Delete(exchange=exchange), spec.Exchange.DeleteOk)
            wire.call(0, spec.Connection.Close(200, "", 0, 0), spec.Connection.CloseOk)

    def _close_connections(self):
        for connection in self._connections:
            with suppress(AMQPError):
                connection.close()


@pytest.fixture
def mq():
    broker = Broker()
    yield broker
    broker.clean_up()
