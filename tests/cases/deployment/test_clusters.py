"""The procedures of docs/deployment.md, on the containers that each manifest describes."""

import json
import shutil
import signal

import pytest

from cluster.nodes import wait_until

from .platforms import Compose, Kubernetes


class Deployment:
    def __init__(self, platform):
        self.platform, self.network = platform, platform.network
        self.containers = {}

    def start_nodes(self, names):
        for name in names:
            self.containers[name] = self.network.start_container(self.platform.create_spec(name))

    def stop_nodes(self):
        assert [container.stop() for container in self.containers.values()] == [0, 0, 0]

    def form_cluster(self):
        first_node = self.containers[self.platform.node_names[0]]
        first_node.run_hutchmq(f"cluster init {self.platform.first_address} --wait 60s")
        assert all(map(self.platform.is_live, self.containers.values()))

    def wait_until_ready(self, names):
        wait_until(f"{names}", lambda: all(self.platform.is_ready(self.containers[name]) for name in names))

    def run_hutchmq(self, name, line, **options):
        return self.containers[name].run_hutchmq(line, **dict(self.platform.exec_variables), **options)

    def list_nodes_from_leader(self):
        """Returns the names of the leader and then of the followers."""
        names = self.platform.node_names
        leader_address = json.loads(self.run_hutchmq(names[0], "cluster status --json"))["leader"]
        return sorted(names, key=lambda name: not leader_address.startswith(name))


@pytest.fixture(params=[Compose, Kubernetes])
def deployment(request, network):
    deployment = Deployment(request.param(network))
    deployment.start_nodes(deployment.platform.node_names)
    return deployment


def test_cluster_survives_a_rolling_update_and_the_loss_of_its_leader_with_its_volume(deployment):
    platform, names = deployment.platform, deployment.platform.node_names
    for container in deployment.containers.values():
        assert platform.is_live(container) and not platform.is_ready(container)
    deployment.form_cluster()
    deployment.run_hutchmq(names[0], "queue declare jobs")

    for name in reversed(names):
        deployment.run_hutchmq(name, f"publish --queue jobs {name}")
        assert deployment.containers[name].stop() == 0
        deployment.start_nodes([name])
        deployment.wait_until_ready(names)

    leader, *_ = deployment.list_nodes_from_leader()
    deployment.containers[leader].stop(signal.SIGKILL)
    shutil.rmtree(deployment.containers[leader].spec.mounts["/var/lib/hutchmq"])
    deployment.start_nodes([leader])
    deployment.wait_until_ready([leader, *names])
    assert deployment.run_hutchmq(leader, "consume jobs --count 3").decode().split() == names[::-1]


def test_follower_rejoins_on_a_new_address_although_its_connections_were_not_closed(deployment):
    deployment.form_cluster()
    _, follower, _ = deployment.list_nodes_from_leader()
    deployment.containers[follower].namespace.configure("link set eth0 down")
    deployment.containers[follower].stop(signal.SIGKILL)
    deployment.start_nodes([follower])
    deployment.wait_until_ready(deployment.platform.node_names)


def test_backup_through_a_follower_restores_the_cluster(deployment, tmp_path):
    names = deployment.platform.node_names
    deployment.form_cluster()
    _, follower, _ = deployment.list_nodes_from_leader()
    lines = b"".join(b"%01000d\n" % number for number in range(3000))
    deployment.run_hutchmq(follower, "queue declare jobs")
    deployment.run_hutchmq(follower, "publish --queue jobs", stdin=lines)
    archive = tmp_path / "archive"
    archive.write_bytes(deployment.run_hutchmq(follower, "backup -"))

    deployment.stop_nodes()
    shutil.rmtree(deployment.network.directory / "volumes")
    # Kubernetes creates the volumes only for pods that start.
    deployment.start_nodes(names)
    deployment.stop_nodes()
    with archive.open() as stdin:
        restore = deployment.network.start_container(deployment.platform.create_restore_spec(), stdin)
    assert restore.wait() == 0, restore.read_log()
    deployment.start_nodes(names)
    deployment.form_cluster()
    assert deployment.run_hutchmq(names[2], "consume jobs --count 3000") == lines
