"""Ansible's community.rabbitmq modules, through the management API."""

import json
import os
import re
import subprocess
import sys

import pytest

from .broker_process import HOST

pytestmark = pytest.mark.timeout(300)

TOPIC_PERMISSION = {"vhost": "shop", "exchange": "orders", "read_priv": ".*", "write_priv": r"^order\."}
TASKS = {
    "vhost": {"name": "shop"},
    "exchange": {"name": "orders", "vhost": "shop", "type": "topic"},
    "queue": {"name": "billing", "vhost": "shop", "message_ttl": 60000},
    "binding": {"name": "orders", "vhost": "shop", "destination": "billing", "destination_type": "queue"},
    "policy": {"name": "bounded", "vhost": "shop", "pattern": ".*", "tags": {"max-length": 1000}},
    # The module checks the password by logging in as this user, who has no management tag.
    "user": {
        "user": "checkout",
        "password": "secret",
        "update_password": "always",
        "vhost": "shop",
        "write_priv": "^orders$",
        "topic_permissions": [TOPIC_PERMISSION],
    },
}


def run_playbook(broker, tasks, state):
    """Runs each module of `tasks` with its arguments, and returns how many of them changed something."""
    common = {
        "login_host": HOST,
        "login_port": str(broker.http_port),
        "login_user": "guest",
        "login_password": "guest",
        "state": state,
    }
    play = {
        "hosts": "localhost",
        "connection": "local",
        "gather_facts": False,
        "vars": {"ansible_python_interpreter": sys.executable},
        "tasks": [
            {f"community.rabbitmq.rabbitmq_{module}": arguments | common} for module, arguments in tasks
        ],
    }
    playbook = broker.directory / "playbook.json"
    playbook.write_text(json.dumps([play]))
    variables = {
        "ANSIBLE_HOME": str(broker.directory / "ansible"),
        "ANSIBLE_REMOTE_TEMP": str(broker.directory / "ansible-remote"),
        "ANSIBLE_PIPELINING": "true",
        "LC_ALL": "C.UTF-8",
    }
    result = subprocess.run(
        [sys.executable, "-m", "ansible", "playbook", "--inventory=localhost,", playbook],
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return int(re.search(r"changed=(\d+)", result.stdout)[1])


def test_playbook_is_idempotent_and_can_be_reverted(broker):
    assert run_playbook(broker, TASKS.items(), "present") == len(TASKS)
    assert broker.call_api("GET", "/queues/shop/billing")["policy"] == "bounded"
    assert broker.call_api("GET", "/users/checkout/topic-permissions")[0]["write"] == r"^order\."
    assert run_playbook(broker, TASKS.items(), "present") == 0
    assert run_playbook(broker, reversed(TASKS.items()), "absent") == len(TASKS)
    assert broker.send_request("GET", "/vhosts/shop").status == 404
