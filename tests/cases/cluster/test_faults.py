"""Three real nodes under load, through one fault each. Sleeps are the durations of faults."""

import glob
import json
import random
import shutil
import subprocess
import time
from contextlib import suppress

import pika
import pytest
from pika.exceptions import AMQPError, UnroutableError

from .load import PERSISTENT, Load, read_queue
from .nodes import run_command, wait_until

pytestmark = pytest.mark.timeout(300)


def get_node_id(node):
    """Returns None while the node is not a member."""
    members = node.get_status()["members"]
    return max((member["id"] for member in members if member["address"] == node.address), default=None)


def publish_past_retention(node):
    """Publishes more than the 4 MiB that the journal retains, and the 16 MiB that the leader caches."""
    with node.open_channel() as channel:
        channel.queue_declare("filler", durable=True)
        channel.confirm_delivery()
        for _ in range(250):
            channel.basic_publish("", "filler", bytes(100_000), PERSISTENT)


def test_leader_is_killed_repeatedly(cluster, load):
    for _ in range(5):
        cluster.wait_for_leader().kill()
        load.wait_for_confirms()
        cluster.start_stopped_nodes()
        cluster.wait_until_healthy()
    load.stop_and_check()


def test_random_subsets_are_killed(cluster, load):
    generator = random.Random(1)
    for round_index in range(15):
        for node in generator.sample(cluster.nodes, generator.randint(1, 3)):
            node.kill()
        time.sleep(generator.random() * 0.3)
        cluster.start_stopped_nodes()
        time.sleep(generator.random() * (round_index % 3))
    load.stop_and_check()


def test_isolated_leader_confirms_nothing_and_removes_no_member(cluster, load):
    leader = cluster.wait_for_leader()
    follower = cluster.list_followers()[0]
    cluster.network.isolate(leader)
    removal = subprocess.Popen(
        [leader.process.args[0], "--url", leader.url, "cluster", "remove", follower.address]
    )
    cluster.wait_for_leader(excluded=leader)
    replaced_at = time.monotonic()
    wait_until("the old leader to step down", lambda: leader.get_status()["leader"] is None)
    load.wait_for_confirms()
    assert leader not in load.list_confirming_nodes(since=replaced_at)
    removal.kill()
    assert removal.wait() != 0
    load.stop_and_check()


def test_links_flap_and_lose_one_direction(cluster, load):
    generator = random.Random(2)
    links = [
        (sender, receiver) for sender in cluster.nodes for receiver in cluster.nodes if sender is not receiver
    ]
    for _ in range(20):
        cluster.network.block(generator.sample(links, generator.randint(0, 4)))
        time.sleep(generator.random() * 1.5)
    load.stop_and_check()


@pytest.mark.parametrize("is_inbound", [True, False])
def test_follower_that_loses_one_direction_does_not_depose_the_leader(cluster, load, is_inbound):
    leader, follower = cluster.wait_for_leader(), cluster.list_followers()[0]
    election_count = leader.read_log().count("is the leader")
    cluster.network.block([(leader, follower) if is_inbound else (follower, leader)])
    time.sleep(5)
    load.wait_for_confirms()
    cluster.network.heal()
    cluster.wait_until_healthy()
    assert cluster.wait_for_leader() is leader
    assert leader.read_log().count("is the leader") == election_count
    load.stop_and_check()


def test_paused_nodes_and_a_killed_one_lose_nothing(cluster, load):
    leader = cluster.wait_for_leader()
    killed, lagging = cluster.list_followers()
    with lagging.frozen():
        time.sleep(1)
        killed.kill()
    with leader.frozen():
        killed.start()
        cluster.wait_for_leader(excluded=leader)
    load.stop_and_check()


def test_frozen_leader_confirms_nothing_after_its_successor_adds_a_binding(cluster):
    leader = cluster.wait_for_leader()
    with suppress(AMQPError), leader.open_channel() as old_channel:
        old_channel.queue_declare("late", durable=True)
        old_channel.confirm_delivery()
        with leader.frozen():
            with cluster.wait_for_leader(excluded=leader).open_channel() as channel:
                channel.queue_bind("late", "amq.direct", "key")
            cluster.network.isolate(leader)
        with pytest.raises(AMQPError) as raised:
            old_channel.basic_publish("amq.direct", "key", b"lost", PERSISTENT)
        assert not isinstance(raised.value, (UnroutableError, pika.exceptions.NackError))


def test_declarations_and_deletions_survive_failovers(cluster):
    existing, uncertain = set(), set()
    for round_index in range(4):
        leader = cluster.wait_for_leader()
        killer = subprocess.Popen(["sh", "-c", f"sleep 0.5; kill -9 {leader.process.pid}"])
        with suppress(AMQPError), leader.open_channel() as channel:
            channel.confirm_delivery()
            for number in range(1_000_000):
                uncertain.add(name := f"queue-{round_index}-{number}")
                channel.queue_declare(name, durable=True)
                channel.basic_publish("", name, name, PERSISTENT)
                if number % 4:
                    channel.queue_delete(name)
                else:
                    existing.add(name)
                uncertain.remove(name)
        killer.wait()
        leader.kill()
        leader.start()
    cluster.wait_until_healthy()
    catalogs = []
    for node in cluster.nodes:
        cluster.make_leader(node)
        catalogs.append({queue["name"] for queue in json.loads(node.send_request("/api/queues")[1])})
        with node.open_channel() as channel:
            assert all(read_queue(channel, name) == [name] for name in existing)
    assert existing
    assert existing <= catalogs[0] == catalogs[1] == catalogs[2] <= existing | uncertain


def test_follower_past_the_retention_gets_a_snapshot_and_keeps_its_id(cluster, load):
    follower = cluster.list_followers()[0]
    node_id = get_node_id(follower)
    follower.kill()
    publish_past_retention(cluster.wait_for_leader(excluded=follower))
    follower.start()
    cluster.wait_until_healthy()
    assert "requesting a snapshot" in follower.read_log()
    assert get_node_id(follower) == node_id
    load.stop_and_check()


@pytest.mark.parametrize("is_leader_killed", [True, False])
def test_majority_forms_with_a_follower_that_needs_a_snapshot(cluster, load, is_leader_killed):
    leader = cluster.wait_for_leader()
    lagging, follower = cluster.list_followers()
    lagging.kill()
    publish_past_retention(leader)
    # It hears the leader only after the other node is gone, so soon that the leader keeps its quorum.
    cluster.network.block([(leader, lagging)])
    lagging.start()
    (leader if is_leader_killed else follower).kill()
    cluster.network.heal()
    wait_until("the snapshot", lagging.is_ready)
    load.wait_for_confirms()
    load.stop_and_check()


def test_journal_is_freed_once_the_joined_nodes_have_caught_up(cluster):
    leader = cluster.wait_for_leader()
    publish_past_retention(leader)
    wait_until("the release", lambda: len(list(leader.data_directory.glob("journal/*.wal"))) < 20, timeout=20)


def test_wiped_node_is_killed_while_it_rejoins(cluster, load):
    load.wait_for_confirms(500)
    node = cluster.wait_for_leader()
    node_id = get_node_id(node)
    node.kill()
    node.wipe()
    for delay in [0.1, 0.3, 0.5, 0.8]:
        node.start()
        time.sleep(delay)
        node.kill()
    load.stop_and_check()
    assert get_node_id(node) not in (node_id, None)


def test_old_copy_joins_under_a_new_id(cluster, load):
    node = cluster.list_followers()[0]
    node_id = get_node_id(node)
    node.stop()
    shutil.copytree(node.data_directory, node.directory / "copy")
    node.start()
    cluster.wait_until_healthy()
    load.wait_for_confirms()
    node.stop()
    cluster.make_leader(next(other for other in cluster.list_followers() if other is not node))
    node.wipe()
    (node.directory / "copy").rename(node.data_directory)
    load.stop_and_check()
    assert get_node_id(node) not in (node_id, None)


@pytest.mark.parametrize(
    "pattern", ["journal/*.wal", "journal/manifest", "meta.db", "queues/1/*.mqd", "cluster.member"]
)
def test_corrupt_node_rebuilds(cluster, load, pattern):
    node = cluster.list_followers()[0]
    node_id = get_node_id(node)
    wait_until("a segment", lambda: list(node.data_directory.glob("queues/1/*.mqd")))
    load.wait_for_confirms(500)
    node.stop()
    for path in node.data_directory.glob(pattern):
        path.write_bytes(bytes(byte ^ 0x55 for byte in path.read_bytes()))
    node.start()
    if pattern.endswith(".mqd"):
        # Only a read finds this.
        cluster.wait_until_healthy()
        node.run_command("cluster", "transfer-leader", node.address)
        with suppress(AMQPError, StopIteration), node.open_channel() as channel:
            next(channel.consume("kept", inactivity_timeout=5))
    wait_until("the node's new id", lambda: node.is_ready() and get_node_id(node) not in (node_id, None))
    load.stop_and_check()


def test_leader_whose_fsync_stalls_hands_over(cluster, load):
    leader = cluster.wait_for_leader()
    command = ["strace", "-f", "-qq", "-o/dev/null", "-efdatasync", "-einject=fdatasync:delay_enter=30s"]
    tracer = subprocess.Popen([*command, "-p", str(leader.process.pid)])
    try:
        cluster.wait_for_leader(excluded=leader)
        load.wait_for_confirms()
    finally:
        tracer.terminate()
        tracer.wait()
    load.stop_and_check()


def test_leader_whose_disk_fills_hands_over(unformed_cluster):
    cluster = unformed_cluster
    node = cluster.nodes[0]
    node.data_directory.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "none", node.data_directory], check=True)
    try:
        node.flags = ["--disk-free-limit=16MiB"]
        cluster.form()
        load = Load(cluster)
        cluster.make_leader(node)
        filler = node.data_directory / "filler"
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(128 << 20))
        cluster.wait_for_leader(excluded=node)
        load.wait_for_confirms(500)
        filler.unlink()
        load.stop_and_check()
    finally:
        subprocess.run(["umount", "--lazy", node.data_directory], check=True)


def test_clock_that_is_an_hour_ahead_expires_nothing(cluster):
    with cluster.nodes[0].open_channel() as channel:
        channel.queue_declare("expiring", durable=True, arguments={"x-message-ttl": 600_000})
        channel.confirm_delivery()
        channel.basic_publish("", "expiring", b"fresh", PERSISTENT)
    node = cluster.list_followers()[0]
    node.stop()
    [library] = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    node.variables = {"LD_PRELOAD": library, "FAKETIME": "+1h", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    node.start()
    cluster.make_leader(node)
    with node.open_channel() as channel:
        assert read_queue(channel, "expiring") == ["fresh"]


def test_largest_message_crosses_a_slow_link_without_an_election(cluster):
    leader = cluster.wait_for_leader()
    cluster.network.bytes_per_second = 2 << 20
    with leader.open_channel() as channel:
        channel.queue_declare("large", durable=True)
        channel.confirm_delivery()
        channel.basic_publish("", "large", bytes(16 << 20), PERSISTENT)
        assert channel.queue_declare("large", passive=True).method.message_count == 1


def test_wrong_secret_is_refused(cluster, tmp_path):
    (tmp_path / "wrong").write_text("another secret of enough bytes")
    result = run_command("cluster", "status", cluster.nodes[0].address, "--secret-file", tmp_path / "wrong")
    assert result.returncode != 0
    assert "secret" in result.stderr
