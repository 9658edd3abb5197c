"""Runs an image as a container engine would: as process 1 of a read-only root, on a network without a route out."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from cluster.nodes import TIMEOUT_SECONDS, wait_until

SUBNET_PREFIX = "192.0.2."
GATEWAY = f"{SUBNET_PREFIX}1"
DEVICES = ["/dev/null", "/dev/random", "/dev/urandom"]


@dataclass
class ContainerSpec:
    dns_name: str
    # Maps each path in the container to a directory or a file of the host.
    mounts: dict
    environment: dict = field(default_factory=dict)
    # None is the image's own.
    arguments: list | None = None
    user: str | None = None


class Namespace:
    """A network namespace, which exists as long as its process."""

    def __init__(self):
        command = ["unshare", "--net", "sh", "-c", "ip link set lo up && echo && exec cat"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.process.stdout.readline(), "cannot create a network namespace"
        self.command_prefix = ["nsenter", f"--target={self.process.pid}", "--net"]

    def configure(self, *ip_commands):
        batch = "\n".join(ip_commands)
        subprocess.run([*self.command_prefix, "ip", "-batch", "-"], input=batch, text=True, check=True)

    def close(self):
        self.process.communicate()


class Network:
    """A bridge with a DNS server. A container gets a new address at each start."""

    def __init__(self, image, directory):
        self.image, self.directory = image, directory
        self.search_domains = []
        self.containers = []
        self.namespace = Namespace()
        self.namespace.configure(
            # Without an address of its own, a bridge's changes with its ports, and the hosts' ARP entries go stale.
            "link add bridge0 address 02:00:00:00:00:01 type bridge",
            f"address add {GATEWAY}/24 dev bridge0",
            "link set bridge0 up",
        )
        self.hosts_file = directory / "hosts"
        self.hosts_file.touch()
        log = directory / "dnsmasq.log"
        log.touch()
        flags = ["--keep-in-foreground", "--conf-file=/dev/null", "--pid-file=", "--user=root", "--no-resolv"]
        flags += ["--no-hosts", "--address=/#/", f"--addn-hosts={self.hosts_file}", f"--log-facility={log}"]
        self.dns_server = subprocess.Popen([*self.namespace.command_prefix, "dnsmasq", *flags])
        wait_until("the DNS server", lambda: str(self.hosts_file) in log.read_text())

    def start_container(self, spec, stdin=subprocess.DEVNULL):
        host_number = len(self.containers) + 2
        container = Container(self, spec, host_number)
        self.containers.append(container)
        self.namespace.configure(
            f"link add veth{host_number} type veth peer name eth0 netns {container.namespace.process.pid}",
            f"link set veth{host_number} master bridge0 up",
        )
        container.namespace.configure(f"address add {container.address}/24 dev eth0", "link set eth0 up")
        addresses = {container.spec.dns_name: container.address for container in self.containers}
        self.hosts_file.write_text("".join(f"{address} {name}\n" for name, address in addresses.items()))
        self.dns_server.send_signal(signal.SIGHUP)
        container.start(stdin)
        return container

    def run_python(self, script, *arguments):
        """Runs `script` on another host of this network."""
        command = [*self.namespace.command_prefix, sys.executable, "-c", script, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False)

    def close(self):
        for container in self.containers:
            container.stop(signal.SIGKILL)
            print(f"== {container.spec.dns_name} at {container.address}\n{container.read_log()}")
        self.dns_server.kill()
        self.dns_server.wait()
        self.namespace.close()


class Container:
    def __init__(self, network, spec, host_number):
        self.network, self.spec = network, spec
        self.address = f"{SUBNET_PREFIX}{host_number}"
        self.root = network.directory / f"container-{host_number}"
        self.log = self.root.with_suffix(".log")
        self.namespace = Namespace()
        self.process = None
        config = network.image.config
        self.environment = dict(entry.split("=", 1) for entry in config["Env"]) | spec.environment
        user_id, group_id = (spec.user or config["User"]).split(":")
        self.user_flags = [f"--setuid={user_id}", f"--setgid={group_id}"]

    def start(self, stdin):
        config = self.network.image.config
        mounts = self.spec.mounts | {path: Path(path) for path in DEVICES}
        self.create_root(mounts)
        steps = [
            ["mount", "--bind", self.root, self.root],
            ["mount", "-t", "proc", "proc", self.root / "proc"],
        ]
        steps += [["mount", "--bind", source, f"{self.root}{target}"] for target, source in mounts.items()]
        steps += [["mount", "-o", "remount,bind,ro", self.root]]
        variables = [f"{name}={value}" for name, value in self.environment.items()]
        confinement = [shutil.which("unshare"), f"--root={self.root}", f"--wd={config['WorkingDir']}"]
        program = config["Entrypoint"] + (self.spec.arguments or config["Cmd"])
        steps += [["exec", "env", "-i", *variables, *confinement, *self.user_flags, *program]]
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        command = [
            *self.namespace.command_prefix,
            "unshare",
            "--mount",
            "--pid",
            "--fork",
            "sh",
            "-c",
            script,
        ]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stdin=stdin, stdout=log, stderr=log)
        if program[1] == "serve":
            wait_until("the broker's start", lambda: "] ready" in self.read_log() or self.process.poll())
            assert self.process.poll() is None, self.read_log()

    def create_root(self, mounts):
        """Adds to the image what every engine adds: mount points and the resolver's files."""
        subprocess.run(["cp", "--archive", "--link", self.network.image.root, self.root], check=True)
        (self.root / "proc").mkdir()
        for target, source in mounts.items():
            path = Path(f"{self.root}{target}")
            path.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                path.mkdir(exist_ok=True)
            else:
                path.touch()
        (self.root / "etc/hosts").write_text("127.0.0.1 localhost\n")
        resolver_lines = [f"nameserver {GATEWAY}"]
        if self.network.search_domains:
            resolver_lines += [f"search {' '.join(self.network.search_domains)}", "options ndots:5"]
        (self.root / "etc/resolv.conf").write_text("\n".join(resolver_lines) + "\n")

    def get_process_id(self):
        """Returns the host's id of the container's process 1."""
        parent_id = self.process.pid
        return int(Path(f"/proc/{parent_id}/task/{parent_id}/children").read_text())

    def execute(self, *command, stdin=b"", **variables):
        """Runs `command` as `docker exec` does."""
        flags = [f"--target={self.get_process_id()}", "--mount", "--net", "--pid", "--root", "--wd"]
        return subprocess.run(
            [shutil.which("nsenter"), *flags, *self.user_flags, *command],
            env=self.environment | variables,
            input=stdin,
            capture_output=True,
            timeout=2 * TIMEOUT_SECONDS,
            check=False,
        )

    def run_hutchmq(self, line, **options):
        """Returns the output of a command that must succeed."""
        result = self.execute("hutchmq", *shlex.split(line), **options)
        assert result.returncode == 0, result.stderr.decode()
        return result.stdout

    def passes_health_check(self):
        form, *command = self.network.image.config["Healthcheck"]["Test"]
        assert form == "CMD", "the image has no shell"
        exit_status = self.execute(*command).returncode
        assert exit_status in (0, 1)
        return exit_status == 0

    def read_log(self):
        return self.log.read_text()

    def wait(self):
        """Returns the exit status, and removes the container from the network."""
        exit_status = self.process.wait(TIMEOUT_SECONDS)
        if self.namespace.process.returncode is None:
            self.namespace.close()
        return exit_status

    def stop(self, signal_number=signal.SIGTERM):
        if self.process.poll() is None:
            os.kill(self.get_process_id(), signal_number)
        return self.wait()
