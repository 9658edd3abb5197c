"""Importing and exporting definitions."""

import base64
import hashlib
import json

import pytest

from .broker_process import QUORUM, declare_queue

JOBS = {"name": "jobs", "vhost": "/"}
# The user, the parameter and the exchange fail in parsing, and the others in validation.
INVALID_DEFINITIONS = {
    "users": ["not an object"],
    "parameters": [{"name": "bad-parameter", "component": []}],
    "exchanges": [{"name": "bad-exchange", "vhost": "/", "type": "x-unknown"}],
    "policies": [{"name": "bad-policy", "vhost": "/", "pattern": "(", "definition": {"max-length": 1}}],
    "queues": [
        JOBS,
        {"name": "bad-overflow", "vhost": "/", "arguments": {"x-overflow": "never"}},
        {"name": "bad-vhost", "vhost": "missing"},
    ],
}
INVALID_NAMES = ["users", "bad-parameter", "bad-exchange", "bad-policy", "bad-overflow", "bad-vhost"]
MULTIPART = 'multipart/form-data; boundary="xyz"'


def run_import(broker, definitions, *flags):
    return broker.run_command("definitions", "import", "-", *flags, input=json.dumps(definitions))


def build_multipart_body(**fields):
    parts = [
        f'--xyz\r\ncontent-disposition: form-data; filename="file"; name="{name}"\r\n\r\n{value}\r\n'
        for name, value in fields.items()
    ]
    return ("".join(parts) + "--xyz--\r\n").encode()


@pytest.mark.hutchmq_only
@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_import_lists_the_refusals_of_parsing_and_validation(broker, flags):
    result = run_import(broker, INVALID_DEFINITIONS, *flags)
    assert result.returncode != 0
    assert [name for name in INVALID_NAMES if name not in result.stderr] == []
    assert broker.call_api("GET", "/queues") == []


@pytest.mark.hutchmq_only
def test_dry_run_prints_notes_and_changes_nothing(broker):
    exported = broker.call_api("GET", "/definitions")
    definitions = {
        "vhosts": [{"name": "shop"}],
        "users": [{"name": "worker", "password": "example"}],
        "queues": [{"name": "jobs", "vhost": "shop"}],
        "policies": [{"name": "mirror", "vhost": "shop", "pattern": "", "definition": {"ha-mode": "all"}}],
    }
    result = run_import(broker, definitions, "--dry-run")
    assert (result.returncode, "ha-mode" in result.stderr) == (0, True), result.stderr
    assert broker.call_api("GET", "/definitions") == exported


@pytest.mark.hutchmq_only
def test_dry_run_checks_the_queue_limit_without_using_it(broker):
    broker.restart("--max-queues", "1")
    assert run_import(broker, {"queues": [JOBS, JOBS | {"name": "other"}]}, "--dry-run").returncode != 0
    assert run_import(broker, {"queues": [JOBS]}, "--dry-run").returncode == 0
    assert run_import(broker, {"queues": [JOBS]}).returncode == 0


@pytest.mark.hutchmq_only
def test_refusals_beyond_the_limit_are_counted(broker):
    queues = [{"name": str(index), "vhost": "missing"} for index in range(1005)]
    status, text = broker.send_request("POST", "/definitions", {"queues": queues})
    assert (status, json.loads(text)["reason"].endswith("; and 5 more")) == (400, True)


def test_first_of_repeated_entries_applies(broker):
    broker.call_api("POST", "/definitions", {"queues": [JOBS, JOBS | {"arguments": {"x-max-length": 1}}]})
    assert "x-max-length" not in broker.get_queue("jobs")["arguments"]


def test_multipart_upload_may_have_other_fields(broker):
    body = build_multipart_body(redirect="", file=json.dumps({"queues": [JOBS]}), comment="text")
    broker.call_api("POST", "/definitions", body, content_type=MULTIPART)
    assert broker.get_queue("jobs")["durable"]


@pytest.mark.hutchmq_only
def test_malformed_multipart_upload_is_rejected(broker):
    for content_type, body, cause in [
        ("multipart/form-data", build_multipart_body(file="{}"), "boundary"),
        (MULTIPART, build_multipart_body(other="{}"), "no complete field"),
        (MULTIPART, build_multipart_body(file="{}")[:-12], "no complete field"),
        (MULTIPART, b"--xyz\r\n--xyz\r\n--xyz--", "no complete field"),
    ]:
        status, text = broker.send_request("POST", "/definitions", body, content_type=content_type)
        assert (status, cause in text) == (400, True), text


@pytest.mark.timeout(240)  # 600,000 iterations are slow in a debug build.
def test_pbkdf2_hash_is_verified_after_a_restart(broker):
    salt = bytes(range(16))
    user = {
        "name": "worker",
        "password_hash": base64.b64encode(
            salt + hashlib.pbkdf2_hmac("sha256", b"secret", salt, 600_000)
        ).decode(),
        "hashing_algorithm": "rabbit_password_hashing_pbkdf2_sha256",
        "tags": ["management"],
    }
    assert run_import(broker, {"users": [user]}).returncode == 0
    broker.restart()
    exported = broker.call_api("GET", "/definitions")["users"][-1]
    assert {field: exported[field] for field in user} == user
    assert broker.send_request("GET", "/whoami", login=("worker", "secret")).status == 200
    assert broker.send_request("GET", "/whoami", login=("worker", "wrong")).status == 401


@pytest.mark.hutchmq_only
def test_export_for_rabbitmq_has_a_note_for_each_change(broker):
    broker.add_user("worker")
    channel = broker.open_channel()
    declare_queue(channel, "jobs", {"x-delivery-limit": 3})
    declare_queue(channel, "orders", QUORUM | {"x-delivery-limit": 3})
    broker.set_policy("slow", "^jobs$", {"rate-limit": 10})
    result = broker.run_command("definitions", "export", "--for", "rabbitmq")
    export = json.loads(result.stdout)
    assert [user["name"] for user in export["users"] if not user["password_hash"]] == ["worker"]
    assert [queue["arguments"].get("x-delivery-limit") for queue in export["queues"]] == [None, 3]
    assert export["policies"] == []
    names = ["guest", "worker", "jobs", "orders", "slow"]
    assert [name for name in names if f'"{name}"' in result.stderr] == ["worker", "jobs", "slow"]
