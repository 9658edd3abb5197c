"""Translates the manifests in conf/ to containers, as Docker Compose and Kubernetes do."""

import json
import os
import re
import shutil
from dataclasses import replace

import yaml

from .containers import ContainerSpec
from .image import CONF_DIRECTORY, read_output

ADMIN_URL = "hutch://admin:5f0c1d7e@localhost/"
SECRETS = {
    "cluster-secret": "a secret of at least 16 bytes\n",
    "admin-password": "5f0c1d7e\n",
    "url": ADMIN_URL,
}
STATUS_SCRIPT = """
import http.client, sys
connection = http.client.HTTPConnection(sys.argv[1], int(sys.argv[2]))
connection.request("GET", sys.argv[3])
print(connection.getresponse().status)
"""


def write_secrets(directory):
    directory.mkdir()
    for name, text in SECRETS.items():
        (directory / name).write_text(text)
    return directory


def create_docker_volume(network, name, target):
    """Returns the volume's directory. A new one is a copy of the image's directory `target`, with its owner."""
    path = network.directory / "volumes" / name
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        read_output("cp", "--archive", f"{network.image.root}{target}", path)
    return path


def load_kubernetes_objects(file_name):
    documents = yaml.safe_load_all((CONF_DIRECTORY / file_name).read_text())
    return {(document["kind"], document["metadata"]["name"]): document for document in documents}


class Compose:
    first_address = "mq1:8087"
    exec_variables = (("HUTCHMQ_URL", ADMIN_URL),)

    def __init__(self, network):
        self.network = network
        compose_file = shutil.copy(CONF_DIRECTORY / "compose.yaml", network.directory)
        write_secrets(network.directory / "secrets")
        self.model = json.loads(
            read_output("docker-compose", "--file", compose_file, "config", "--format=json")
        )
        self.node_names = list(self.model["services"])

    def create_spec(self, name):
        service = self.model["services"][name]
        mounts = {
            volume["target"]: create_docker_volume(self.network, volume["source"], volume["target"])
            for volume in service["volumes"]
        }
        for secret in service["secrets"]:
            mounts[secret["target"]] = (
                self.network.directory / self.model["secrets"][secret["source"]]["file"]
            )
        return ContainerSpec(name, mounts, service["environment"], service["command"], service.get("user"))

    def create_restore_spec(self):
        return replace(self.create_spec("mq1"), dns_name="mq1-run", arguments=["restore", "-"])

    def is_live(self, container):
        return container.process.poll() is None

    def is_ready(self, container):
        return container.passes_health_check()


class Kubernetes:
    first_address = "hutchmq-0.hutchmq-nodes:8087"
    exec_variables = ()

    def __init__(self, network):
        self.network = network
        network.search_domains = ["default.svc.cluster.local", "svc.cluster.local", "cluster.local"]
        self.secrets = {"hutchmq": write_secrets(network.directory / "secrets")}
        self.stateful_set = load_kubernetes_objects("kubernetes.yaml")["StatefulSet", "hutchmq"]["spec"]
        self.pod = self.stateful_set["template"]["spec"]
        self.node_names = [f"hutchmq-{index}" for index in range(self.stateful_set["replicas"])]

    def create_spec(self, name):
        claim_names = [template["metadata"]["name"] for template in self.stateful_set["volumeClaimTemplates"]]
        claims = [
            {"name": claim, "persistentVolumeClaim": {"claimName": f"{claim}-{name}"}}
            for claim in claim_names
        ]
        spec = self.translate_pod(name, self.pod | {"volumes": self.pod["volumes"] + claims})
        return replace(spec, dns_name=f"{name}.{self.stateful_set['serviceName']}.default.svc.cluster.local")

    def create_restore_spec(self):
        pod = load_kubernetes_objects("kubernetes-restore.yaml")["Pod", "hutchmq-restore"]["spec"]
        return self.translate_pod("hutchmq-restore", pod)

    def translate_pod(self, name, pod):
        [container] = pod["containers"]
        security = pod["securityContext"]
        environment = {}
        for variable in container.get("env", []):
            source = variable.get("valueFrom", {})
            if reference := source.get("fieldRef"):
                value = {"metadata.name": name}[reference["fieldPath"]]
            elif reference := source.get("secretKeyRef"):
                value = (self.secrets[reference["name"]] / reference["key"]).read_text()
            else:
                value = re.sub(r"\$\((\w+)\)", lambda match: environment[match[1]], variable["value"])
            environment[variable["name"]] = value
        volumes = {
            volume["name"]: self.create_volume(volume, security["fsGroup"]) for volume in pod["volumes"]
        }
        mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}
        user = f"{security['runAsUser']}:{security['runAsGroup']}"
        return ContainerSpec(name, mounts, environment, container.get("args"), user)

    def create_volume(self, volume, group_id):
        """Returns the volume's directory. A new one belongs to root, as a new file system does."""
        if "secret" in volume:
            return self.secrets[volume["secret"]["secretName"]]
        path = self.network.directory / "volumes" / volume["persistentVolumeClaim"]["claimName"]
        (path / "lost+found").mkdir(mode=0o700, parents=True, exist_ok=True)
        os.chown(path, 0, group_id)
        path.chmod(0o2775)
        return path

    def passes_probe(self, container, probe_name):
        [description] = self.pod["containers"]
        request = description[probe_name]["httpGet"]
        [port] = [port["containerPort"] for port in description["ports"] if port["name"] == request["port"]]
        return (
            self.network.run_python(STATUS_SCRIPT, container.address, port, request["path"]).stdout == "200\n"
        )

    def is_live(self, container):
        return self.passes_probe(container, "startupProbe") and self.passes_probe(container, "livenessProbe")

    def is_ready(self, container):
        return self.passes_probe(container, "readinessProbe")
