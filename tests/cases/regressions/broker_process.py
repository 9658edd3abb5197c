"""A hutchmq child process, and client functions."""

import base64
import http.client
import json
import os
import socket
import subprocess
import time
from collections import namedtuple
from contextlib import ExitStack, closing, suppress

import pika
from pika.exceptions import AMQPError

from harness import Message
from wire import Wire

HOST = "127.0.0.1"
TIMEOUT_SECONDS = 5
GUEST = ("guest", "guest")
QUORUM = {"x-queue-type": "quorum"}
ALL_PERMISSIONS = {"configure": ".*", "write": ".*", "read": ".*"}

Response = namedtuple("Response", "status text")


def find_free_ports(count):
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


class Broker:
    def __init__(self, directory):
        self.directory = directory
        self.amqp_port, self.http_port, self.native_port = find_free_ports(3)
        self.data_directory = directory / "data"
        self.process, self.connections = None, []

    # Process

    def start(self, *flags, **variables):
        command = [os.environ["CASES_BINARY"], "serve", "--data-dir", self.data_directory, *flags]
        command += ["--listen", f"{HOST}:{self.native_port}", "--amqp-listen", f"{HOST}:{self.amqp_port}"]
        command += ["--http-listen", f"{HOST}:{self.http_port}"]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HUTCHMQ_")}
        with open(self.directory / "log", "wb") as log:
            self.process = subprocess.Popen(command, env=environment | variables, stdout=log, stderr=log)
        while self.is_running():
            with suppress(OSError):
                self.send_request("GET", "/whoami")
                socket.create_connection((HOST, self.amqp_port)).close()
                return self
            time.sleep(0.05)
        raise RuntimeError(f"the broker exited with status {self.process.returncode}:\n{self.read_log()}")

    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def stop(self):
        self.close_connections()
        if self.is_running():
            self.process.terminate()
            try:
                self.process.wait(60)
            finally:
                self.process.kill()

    def restart(self, *flags):
        self.stop()
        return self.start(*flags)

    def read_log(self):
        return (self.directory / "log").read_text(errors="replace")

    # Command line

    def build_command(self, *arguments):
        return [
            os.environ["CASES_BINARY"],
            "--url",
            f"hutch://guest:guest@{HOST}:{self.native_port}/",
            *arguments,
        ]

    def run_command(self, *arguments, input=""):
        return subprocess.run(
            self.build_command(*arguments),
            input=input,
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )

    # AMQP

    def build_parameters(self, login=GUEST, vhost="/"):
        return pika.ConnectionParameters(
            HOST, self.amqp_port, vhost, pika.PlainCredentials(*login), heartbeat=0
        )

    def open_channel(self, login=GUEST, vhost="/"):
        """Returns a channel in confirm mode, on a new connection."""
        self.connections.append(pika.BlockingConnection(self.build_parameters(login, vhost)))
        channel = self.connections[-1].channel()
        channel.confirm_delivery()
        return channel

    def open_wire(self, **tuning):
        """Returns a frame-level connection with channel 1 open."""
        wire = Wire(self.build_parameters())
        self.connections.append(wire)
        wire.handshake(**tuning)
        wire.open_channel(1)
        return wire

    def close_connections(self):
        while self.connections:
            with suppress(AMQPError):
                self.connections.pop().close()

    # HTTP

    def send_request(self, method, path, body=None, login=GUEST, content_type="application/json"):
        """`path` is relative to /api. A `body` that is not bytes is encoded as JSON."""
        credentials = base64.b64encode(":".join(login).encode()).decode()
        headers = {"Authorization": f"Basic {credentials}", "Content-Type": content_type}
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body)
        with closing(http.client.HTTPConnection(HOST, self.http_port, timeout=30)) as connection:
            connection.request(method, "/api" + path, body, headers)
            response = connection.getresponse()
            return Response(response.status, response.read().decode())

    def call_api(self, method, path, body=None, **options):
        """Asserts a 2xx status and returns the decoded JSON, if any."""
        status, text = self.send_request(method, path, body, **options)
        assert 200 <= status < 300, f"{method} {path} returned {status}: {text[:300]}"
        return json.loads(text) if text else None

    def get_queue(self, name):
        return self.call_api("GET", f"/queues/%2F/{name}")

    def add_vhost(self, name, **metadata):
        self.call_api("PUT", f"/vhosts/{name}", metadata)
        self.call_api("PUT", f"/permissions/{name}/guest", ALL_PERMISSIONS)

    def add_user(self, name, tags="", vhost="%2F", **permissions):
        """Returns the login. Permissions that are not given are `.*`."""
        self.call_api("PUT", f"/users/{name}", {"password": "example", "tags": tags})
        self.call_api("PUT", f"/permissions/{vhost}/{name}", ALL_PERMISSIONS | permissions)
        return name, "example"

    def set_policy(self, name, pattern, definition, apply_to="queues", priority=0, vhost="%2F"):
        body = {"pattern": pattern, "definition": definition, "apply-to": apply_to, "priority": priority}
        self.call_api("PUT", f"/policies/{vhost}/{name}", body)


class Consumer:
    """Collects deliveries in `messages` and does not ack them."""

    def __init__(self, channel, queue, prefetch=0, **options):
        self.channel, self.messages = channel, []
        channel.basic_qos(prefetch_count=prefetch)
        channel.basic_consume(queue, lambda _, *delivery: self.messages.append(Message(*delivery)), **options)

    def receive_bodies(self, min_count=0, extra_seconds=0.3):
        """Waits for `min_count` deliveries, then `extra_seconds` more. Returns all bodies so far."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while len(self.messages) < min_count and time.monotonic() < deadline:
            self.channel.connection.process_data_events(0.02)
        self.channel.connection.sleep(extra_seconds)
        return [message.body.decode() for message in self.messages]


def wait_for_value(get_value, expected, timeout_seconds=TIMEOUT_SECONDS):
    deadline = time.monotonic() + timeout_seconds
    while (actual := get_value()) != expected and time.monotonic() < deadline:
        time.sleep(0.05)
    assert actual == expected


def declare_queue(channel, name, arguments=None):
    channel.queue_declare(name, durable=True, arguments=arguments)
    return name


def publish_messages(channel, routing_key, bodies, exchange="", delivery_mode=2, **properties):
    for body in bodies:
        channel.basic_publish(
            exchange, routing_key, body, pika.BasicProperties(delivery_mode=delivery_mode, **properties)
        )


def count_confirms(channel, queue, bodies, interval_seconds=0):
    """Publishes `bodies` and returns how many were confirmed instead of nacked."""
    confirm_count = 0
    for body in bodies:
        with suppress(pika.exceptions.NackError):
            publish_messages(channel, queue, [body])
            confirm_count += 1
        time.sleep(interval_seconds)
    return confirm_count


def count_ready(channel, queue):
    return channel.queue_declare(queue, passive=True).method.message_count


def get_message(channel, queue, auto_ack=False, timeout_seconds=TIMEOUT_SECONDS):
    """Returns the next message, or None after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (message := Message(*channel.basic_get(queue, auto_ack))).method:
        if time.monotonic() > deadline:
            return None
        time.sleep(0.02)
    return message


def reject_next(channel, queue):
    channel.basic_reject(get_message(channel, queue).method.delivery_tag, requeue=False)


def requeue_repeatedly(channel, queue, max_count):
    """Requeues the next message until the queue is empty. Returns the number of deliveries."""
    delivery_count = 0
    while delivery_count < max_count and (message := get_message(channel, queue, timeout_seconds=1)):
        channel.basic_nack(message.method.delivery_tag, requeue=True)
        delivery_count += 1
    return delivery_count


def drain_queue(channel, queue, min_count=0):
    """Waits for `min_count` messages, then removes the remaining ready ones too. Returns the bodies."""
    bodies = []
    while message := get_message(channel, queue, True, TIMEOUT_SECONDS if len(bodies) < min_count else 0):
        bodies.append(message.body.decode())
    return bodies
