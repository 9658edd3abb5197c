"""The image of conf/Dockerfile, as a standalone broker."""

import json
from pathlib import Path

import pytest

from .containers import ContainerSpec
from .image import CA_BUNDLE
from .platforms import create_docker_volume

ADMIN_VARIABLES = {"HUTCHMQ_FIRST_USER": "admin", "HUTCHMQ_FIRST_PASSWORD": "secret"}
ADMIN_URL = "hutch://admin:secret@localhost/"
PUBLISH_SCRIPT = """
import pika, sys
channel = pika.BlockingConnection(pika.URLParameters(sys.argv[1])).channel()
channel.confirm_delivery()
channel.queue_declare("jobs", durable=True)
channel.basic_publish("", "jobs", "resize", pika.BasicProperties(delivery_mode=2))
"""


def create_spec(network, name, **fields):
    [target] = network.image.config["Volumes"]
    return ContainerSpec(name, {target: create_docker_volume(network, name, target)}, **fields)


@pytest.fixture
def container(network):
    return network.start_container(create_spec(network, "mq"))


def test_image_has_only_the_binary_and_the_trusted_roots(image):
    files = {str(path.relative_to(image.root)) for path in image.root.rglob("*") if not path.is_dir()}
    assert files == {"usr/local/bin/hutchmq", CA_BUNDLE}


def test_broker_runs_unprivileged_and_keeps_its_messages_across_a_replacement(network):
    spec = create_spec(network, "mq", environment=ADMIN_VARIABLES)
    container = network.start_container(spec)
    status = Path(f"/proc/{container.get_process_id()}/status").read_text()
    assert "Uid:\t65532\t65532" in status and "CapEff:\t0000000000000000" in status
    assert container.passes_health_check()
    result = network.run_python(PUBLISH_SCRIPT, f"amqp://admin:secret@{container.address}/%2F")
    assert result.returncode == 0, result.stderr
    assert container.stop() == 0
    assert "WARN" not in container.read_log()

    container = network.start_container(spec)
    assert container.run_hutchmq("consume jobs --count 1", HUTCHMQ_URL=ADMIN_URL) == b"resize\n"


def test_guest_logs_in_only_from_inside_the_container(network, container):
    container.run_hutchmq("status")
    result = network.run_python(PUBLISH_SCRIPT, f"amqp://guest:guest@{container.address}/%2F")
    assert "ACCESS_REFUSED" in result.stderr


def test_schedule_finds_its_time_zone_without_a_system_database(container):
    container.run_hutchmq("queue declare jobs")
    container.run_hutchmq("schedule set report --cron '0 6 * * *' --timezone Asia/Kolkata --queue jobs sales")
    [schedule] = json.loads(container.run_hutchmq("schedule list --json"))
    assert schedule["next_tick"].endswith("T06:00:00+05:30")


def test_temporary_files_need_no_tmp_directory(container):
    # `consume` passes the body to its command in a temporary file.
    container.run_hutchmq("queue declare jobs")
    container.run_hutchmq("queue declare copies")
    container.run_hutchmq("publish --queue jobs resize")
    container.run_hutchmq("consume jobs --count 1 -- hutchmq publish --queue copies")
    assert container.run_hutchmq("consume copies --count 1") == b"resize\n"


def test_client_resolves_names_by_dns_and_reports_an_unknown_one(network, container):
    network.start_container(create_spec(network, "other", environment=ADMIN_VARIABLES))
    container.run_hutchmq("status --url hutch://admin:secret@other/")
    assert container.execute("hutchmq", "status", "--url", "hutch://missing/").returncode == 3


def test_backup_moves_a_broker_to_a_new_volume(network, container, tmp_path):
    container.run_hutchmq("queue declare jobs")
    container.run_hutchmq("publish --queue jobs resize")
    archive = tmp_path / "archive"
    archive.write_bytes(container.run_hutchmq("backup -"))

    with archive.open() as stdin:
        restore = network.start_container(create_spec(network, "copy", arguments=["restore", "-"]), stdin)
    assert restore.wait() == 0, restore.read_log()
    restored = network.start_container(create_spec(network, "copy"))
    assert restored.run_hutchmq("consume jobs --count 1") == b"resize\n"
