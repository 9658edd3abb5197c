"""The properties of the Kubernetes manifests that only Kubernetes itself acts on."""

import kubernetes_validate
import pytest

from .platforms import load_kubernetes_objects

KUBERNETES_VERSION = "1.37"


@pytest.mark.parametrize("file_name", ["kubernetes.yaml", "kubernetes-restore.yaml"])
def test_objects_match_the_api_schemas(file_name):
    for document in load_kubernetes_objects(file_name).values():
        assert kubernetes_validate.validate(document, KUBERNETES_VERSION, strict=True) == KUBERNETES_VERSION


def test_selectors_and_target_ports_refer_to_the_pods():
    objects = load_kubernetes_objects("kubernetes.yaml")
    template = objects["StatefulSet", "hutchmq"]["spec"]["template"]
    port_numbers = {
        port["name"]: port["containerPort"] for port in template["spec"]["containers"][0]["ports"]
    }
    for (kind, _), document in objects.items():
        spec = document["spec"]
        selector = spec["selector"] if kind == "Service" else spec["selector"]["matchLabels"]
        assert selector == template["metadata"]["labels"]
        assert all(port_numbers[port["targetPort"]] == port["port"] for port in spec.get("ports", []))


def test_pods_start_and_resolve_each_other_before_they_are_ready():
    objects = load_kubernetes_objects("kubernetes.yaml")
    stateful_set = objects["StatefulSet", "hutchmq"]["spec"]
    service = objects["Service", stateful_set["serviceName"]]["spec"]
    assert stateful_set["podManagementPolicy"] == "Parallel"
    assert service["clusterIP"] == "None" and service["publishNotReadyAddresses"]
