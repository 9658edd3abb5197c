"""Publishers and a consumer that reconnect, and the checker that every fault case ends with."""

import itertools
import logging
import random
import threading
import time
from collections import Counter
from contextlib import suppress

import pika
from pika.adapters.utils.connection_workflow import AMQPConnectorException
from pika.exceptions import AMQPError, NackError

from .nodes import wait_until

# pika logs every lost connection as several errors.
logging.getLogger("pika").setLevel(logging.CRITICAL)

PERSISTENT = pika.BasicProperties(delivery_mode=2)
# Every message goes to all of these queues. `kept` and `copy` have no consumer. The consumer of `worked` acks some
# messages, and rejects the others to `dead`.
FANOUT_QUEUES = ["kept", "copy", "worked"]


def read_queue(channel, queue):
    """Returns the ids in `queue`, in order. They are requeued when the channel closes."""
    count = channel.queue_declare(queue, passive=True).method.message_count
    deliveries = itertools.islice(channel.consume(queue, inactivity_timeout=30), count)
    ids = [body.split()[0].decode() for _, _, body in deliveries]
    channel.cancel()
    return ids


class Load:
    """Ids are `PUBLISHER-NUMBER`. The publishers' modes are `confirm`, `transaction`, `mixed` and `resend`."""

    def __init__(self, cluster, body_bytes=1000):
        self.cluster, self.body_bytes = cluster, body_bytes
        self.sent, self.confirmed, self.refused, self.acked = set(), {}, set(), set()
        self.is_stopping = False
        with cluster.nodes[0].open_channel() as channel:
            channel.exchange_declare("all", "fanout", durable=True)
            dead_lettering = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
            for queue in FANOUT_QUEUES:
                channel.queue_declare(queue, durable=True, arguments=dead_lettering)
                channel.queue_bind(queue, "all")
            channel.queue_declare("dead", durable=True)
            channel.queue_declare("unique", durable=True, arguments={"x-message-deduplication": True})
        tasks = [
            self.publish_confirmed,
            self.publish_mixed,
            self.publish_transactions,
            self.resend,
            self.consume,
        ]
        self.threads = [threading.Thread(target=self.run_task, args=(task,), daemon=True) for task in tasks]
        self.numbers = itertools.count()
        self.pending_resend = None
        for thread in self.threads:
            thread.start()

    def run_task(self, task):
        while not self.is_stopping:
            node = random.choice(self.cluster.nodes)
            with suppress(AMQPError, AMQPConnectorException, OSError), node.open_channel() as channel:
                task(channel, node)
            time.sleep(0.02)

    def create_id(self, publisher):
        message_id = f"{publisher}-{next(self.numbers)}"
        self.sent.add(message_id)
        return message_id

    def send_message(self, channel, message_id, exchange="all", key="", properties=PERSISTENT):
        try:
            channel.basic_publish(exchange, key, message_id.ljust(self.body_bytes), properties)
        except NackError:
            self.refused.add(message_id)
            raise

    def record_confirm(self, message_id, node):
        self.confirmed[message_id] = (time.monotonic(), node)
        # Leaves CPU time for the nodes.
        time.sleep(0.005)

    def publish_confirmed(self, channel, node):
        channel.confirm_delivery()
        while not self.is_stopping:
            self.send_message(channel, message_id := self.create_id("confirm"))
            self.record_confirm(message_id, node)

    def publish_mixed(self, channel, node):
        """Alternates with transient messages, which take positions that no replica has."""
        channel.confirm_delivery()
        while not self.is_stopping:
            self.send_message(channel, message_id := self.create_id("mixed"))
            self.record_confirm(message_id, node)
            self.send_message(channel, "transient", properties=None)

    def publish_transactions(self, channel, node):
        """Each transaction has the same id twice."""
        channel.tx_select()
        while not self.is_stopping:
            message_id = self.create_id("transaction")
            self.send_message(channel, message_id)
            self.send_message(channel, message_id)
            channel.tx_commit()
            self.record_confirm(message_id, node)

    def resend(self, channel, node):
        channel.confirm_delivery()
        while not self.is_stopping:
            message_id = self.pending_resend = self.pending_resend or self.create_id("resend")
            properties = pika.BasicProperties(delivery_mode=2, headers={"x-deduplication-header": message_id})
            self.send_message(channel, message_id, "", "unique", properties)
            self.pending_resend = None
            self.record_confirm(message_id, node)

    def consume(self, channel, _node):
        channel.basic_qos(prefetch_count=50)
        for method, _, body in channel.consume("worked", inactivity_timeout=0.2):
            if self.is_stopping:
                return
            if method and body.startswith(b"confirm"):
                channel.basic_reject(method.delivery_tag, requeue=False)
            elif method:
                self.acked.add(body.split()[0].decode())
                channel.basic_ack(method.delivery_tag)

    def wait_for_confirms(self, count=50):
        target = len(self.confirmed) + count
        wait_until(f"{count} more confirms", lambda: len(self.confirmed) >= target)

    def list_confirming_nodes(self, since):
        return {node for confirmed_at, node in list(self.confirmed.values()) if confirmed_at > since}

    def stop_and_check(self):
        """Reads the queues once with each node as the leader."""
        self.cluster.network.heal()
        self.cluster.start_stopped_nodes()
        self.cluster.wait_until_healthy()
        self.wait_for_confirms()
        self.is_stopping = True
        for thread in self.threads:
            thread.join()
        live_sets = []
        # The first handover discards the transient messages and ends the last dead-letter moves.
        self.cluster.make_leader(self.cluster.list_followers()[0])
        for node in self.cluster.nodes:
            self.cluster.make_leader(node)
            with node.open_channel() as channel:
                live_sets.append(
                    {queue: read_queue(channel, queue) for queue in [*FANOUT_QUEUES, "dead", "unique"]}
                )
        assert all(live_set == live_sets[0] for live_set in live_sets)
        self.check_queues(live_sets[0])

    def check_queues(self, queues):
        kept = Counter(queues["kept"])
        stored = kept + Counter(queues["unique"])
        assert self.confirmed.keys() <= stored.keys() <= self.sent - self.refused
        assert queues["kept"] == queues["copy"]
        assert all(count == (2 if key.startswith("transaction") else 1) for key, count in stored.items())
        rejected = Counter(key for key in queues["worked"] + queues["dead"] if key.startswith("confirm"))
        assert rejected == Counter(key for key in queues["kept"] if key.startswith("confirm"))
        assert kept.keys() <= self.acked | set(queues["worked"] + queues["dead"])
        for publisher in ["confirm", "mixed", "transaction"]:
            confirmed = [key for key in queues["kept"] if key.startswith(publisher) and key in self.confirmed]
            numbers = [int(key.split("-")[1]) for key in confirmed]
            assert numbers == sorted(numbers)
