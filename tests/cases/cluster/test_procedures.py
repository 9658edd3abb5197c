"""The procedures in docs/cluster.md, and the refusals that keep data from forking."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from .load import PERSISTENT, Load, read_queue
from .nodes import run_command, wait_until

pytestmark = pytest.mark.timeout(300)


def publish_marker(node, body):
    with node.open_channel() as channel:
        channel.queue_declare("markers", durable=True)
        channel.confirm_delivery()
        channel.basic_publish("", "markers", body, PERSISTENT)


def read_markers(node):
    with node.open_channel() as channel:
        return read_queue(channel, "markers")


def create_standalone_data(node, body):
    node.start(is_standalone=True)
    publish_marker(node, body)
    node.stop()


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def restart_one_by_one(cluster):
    for node in cluster.nodes:
        node.stop()
        node.start()
        wait_until(f"{node} to be ready", node.is_ready)


def test_init_converts_a_broker_and_leaves_other_data_unchanged(unformed_cluster):
    cluster = unformed_cluster
    first, second, other = cluster.nodes
    create_standalone_data(first, "converted")
    create_standalone_data(other, "unrelated")
    files = read_files(other.data_directory)
    first.start()
    second.start()
    assert "does not answer" in cluster.run_init().stderr

    other.start()
    result = cluster.run_init("--wait", "5s")
    assert result.returncode != 0
    assert f"{other.address} is not a voter: it is holding data of its own" in result.stderr
    assert read_markers(second) == ["converted"]
    assert "already a member" in cluster.run_init(node=other).stderr
    other.stop()
    assert read_files(other.data_directory) == files
    other.start(is_standalone=True)
    assert read_markers(other) == ["unrelated"]


def test_concurrent_inits_form_at_most_one_cluster(unformed_cluster):
    cluster = unformed_cluster
    cluster.start_stopped_nodes()
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda node: cluster.run_init(node=node), cluster.nodes))
    success_count = sum(result.returncode == 0 for result in results)
    assert success_count <= 1
    if success_count == 0:
        cluster.form()
    cluster.wait_until_healthy()


def test_member_directory_opens_standalone_only_after_recover(cluster):
    survivor = cluster.nodes[1]
    publish_marker(survivor, "kept")
    cluster.make_leader(survivor)
    for node in cluster.nodes:
        node.kill()
    for command in [
        ["check", "--repair"],
        ["serve", "--listen=off", "--amqp-listen=off", "--http-listen=off"],
    ]:
        assert (
            "belongs to a cluster member"
            in run_command(*command, "--data-dir", survivor.data_directory).stderr
        )
    assert run_command("cluster", "recover", "--data-dir", survivor.data_directory).returncode == 0

    for node in [cluster.nodes[0], cluster.nodes[2]]:
        node.wipe()
    cluster.start_stopped_nodes()
    assert cluster.run_init(node=survivor).returncode == 0
    cluster.make_leader(cluster.nodes[0])
    assert read_markers(cluster.nodes[2]) == ["kept"]


def test_cluster_grows_to_five_survives_two_losses_and_shrinks(cluster, load):
    added = [cluster.add_node(), cluster.add_node()]
    cluster.start_stopped_nodes()
    cluster.wait_until_healthy()
    for _ in range(2):
        cluster.wait_for_leader().kill()
        load.wait_for_confirms()
    cluster.start_stopped_nodes()
    cluster.wait_until_healthy()
    cluster.make_leader(added[0])
    for node in added:
        assert cluster.nodes[0].run_command("cluster", "remove", node.address).returncode == 0
        cluster.nodes.remove(node)
        wait_until(f"{node} to notice its removal", lambda node=node: "removed from" in node.read_log())
    load.stop_and_check()


def test_secret_is_rotated_under_load(cluster, load, tmp_path):
    old_file, new_file = cluster.secret_file, tmp_path / "new-secret"
    new_file.write_text("the next secret of enough bytes")
    for secret_file, accepted_file in [(old_file, new_file), (new_file, old_file), (new_file, "")]:
        cluster.secret_file = secret_file
        for node in cluster.nodes:
            node.flags = ["--cluster-accepted-secret-file", accepted_file]
        restart_one_by_one(cluster)
    load.stop_and_check()


def test_backup_is_restored_into_a_new_cluster(cluster, tmp_path):
    publish_marker(cluster.nodes[0], "before")
    assert cluster.list_followers()[0].run_command("backup", tmp_path / "backup").returncode == 0
    publish_marker(cluster.nodes[0], "after")
    for node in cluster.nodes:
        node.kill()
        node.wipe()
    shutil.copytree(tmp_path / "backup", cluster.nodes[0].data_directory)
    cluster.form()
    cluster.make_leader(cluster.nodes[2])
    assert read_markers(cluster.nodes[1]) == ["before"]
    Load(cluster).stop_and_check()
