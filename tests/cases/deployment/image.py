"""Builds conf/Dockerfile without a registry: the build stage's compiler runs on this machine."""

import json
import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

PROJECT_ROOT = Path(__file__).parents[3]
CONF_DIRECTORY = PROJECT_ROOT / "conf"
CA_BUNDLE = "etc/ssl/certs/ca-certificates.crt"


@dataclass
class Image:
    root: Path
    # The `config` object of Docker's image specification.
    config: dict


def read_output(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def build_static_binary():
    """Runs the Dockerfile's cargo command, unless CASES_STATIC_BINARY names a static binary."""
    if path := os.environ.get("CASES_STATIC_BINARY"):
        return Path(path)
    command = re.search(r"^RUN (cargo .*)", (CONF_DIRECTORY / "Dockerfile").read_text(), re.MULTILINE)[1]
    subprocess.run(shlex.split(command), cwd=PROJECT_ROOT, check=True)
    return PROJECT_ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release/hutchmq"


def build_image(directory):
    """Has buildah build the last stage, with a directory as the result of the stage `build`."""
    stage = directory / "stage"
    for source, target in [
        (build_static_binary(), "src/target/release/hutchmq"),
        (f"/{CA_BUNDLE}", CA_BUNDLE),
    ]:
        (stage / target).parent.mkdir(parents=True)
        shutil.copy(source, stage / target)
    (stage / "empty").mkdir()
    buildah = ["buildah", "--storage-driver=vfs", f"--root={directory}/storage", f"--runroot={directory}/run"]
    flags = ["--pull-never", "--format=docker", "--isolation=chroot", f"--build-context=build={stage}"]
    read_output(*buildah, "build", *flags, "--tag=hutchmq", "--file", CONF_DIRECTORY / "Dockerfile", stage)
    root = read_output(*buildah, "mount", read_output(*buildah, "from", "--pull-never", "hutchmq"))
    description = json.loads(read_output(*buildah, "inspect", "--type=image", "hutchmq"))
    return Image(Path(root), description["Docker"]["config"])
