"""Renders the chart with helm, and starts its pods as the kubelet would, as plain processes."""

import json
import re
import subprocess

import yaml

from tests.deployment.rig.services import REPOSITORY, Services

CHART = REPOSITORY / "helm/lakemill"
REQUIRED = {"image": {"repository": "lakemill"}, "lake": {"data": "s3://lake/data"}}


def helm(*args: object, values: dict) -> subprocess.CompletedProcess:
    command = [REPOSITORY / ".tools/bin/helm", *args, CHART, "--values", "-", "--kube-version", "1.33.0"]
    return subprocess.run(command, input=json.dumps(REQUIRED | values), capture_output=True, text=True)


class Release:
    def __init__(self, values: dict) -> None:
        done = helm("template", "lakemill", "--namespace", "data", values=values)
        assert done.returncode == 0, done.stderr
        self.text, self._objects = done.stdout, list(filter(None, yaml.safe_load_all(done.stdout)))

    def all(self, kind: str) -> dict[str, dict]:
        """Each one's spec, by its name without the release's."""
        return {o["metadata"]["name"].removeprefix("lakemill-"): o["spec"] for o in self._objects if o["kind"] == kind}

    def pod(self, name: str) -> dict:
        return self.all("Deployment")[name]["template"]["spec"]

    def env(self, name: str) -> dict:
        return {each["name"]: each.get("value") for each in self.pod(name)["containers"][0]["env"]}


class Node(Services):
    """Only what a cluster provides is stood in for: each port and Service is a loopback port, each volume a folder."""

    def run(self, release: Release, secrets: dict[str, dict[str, str]]) -> None:
        self._addresses = {
            f"lakemill-{name}:{spec['ports'][0]['port']}": f"localhost:{self.port(name.removesuffix('-pods'))}"
            for name, spec in release.all("Service").items()
        }
        for name in release.all("Deployment"):
            [container] = release.pod(name)["containers"]
            self.start(name, container["args"], self._environment(name, release.pod(name), secrets))
        self.wait_until_up()

    def pod_port(self, name: str, container: dict, number: int) -> int:
        position = [port["containerPort"] for port in container["ports"]].index(number)
        return self.port(f"{name}:{number}" if position else name)

    def _environment(self, name: str, pod: dict, secrets: dict) -> dict[str, str]:
        [container], mounts = pod["containers"], self._mount(pod, secrets)
        fields, env = {"metadata.name": f"{name}-0", "status.podIP": "127.0.0.1"}, {}
        for variable in container["env"]:
            match variable:
                case {"value": text}:
                    text = re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], text)
                    if own := re.fullmatch(r"(0\.0\.0\.0|127\.0\.0\.1):(\d+)", text):
                        text = f"127.0.0.1:{self.pod_port(name, container, int(own[2]))}"
                    for path, folder in mounts.items():
                        text = re.sub(f"^{path}(?=/|$)", str(folder), text)
                    env[variable["name"]] = self._addresses.get(text, text)
                case {"valueFrom": {"fieldRef": {"fieldPath": path}}}:
                    env[variable["name"]] = fields[path]
                case {"valueFrom": {"secretKeyRef": wanted}}:
                    if wanted["key"] in secrets[wanted["name"]] or not wanted.get("optional"):
                        env[variable["name"]] = secrets[wanted["name"]][wanted["key"]]
        return env

    def _mount(self, pod: dict, secrets: dict) -> dict:
        folders = {}
        for volume in pod["volumes"]:
            folder = folders[volume["name"]] = self.site.new_folder(volume["name"])
            for key, content in secrets[volume["secret"]["secretName"]].items() if "secret" in volume else ():
                (folder / key).write_text(content)
        return {mount["mountPath"]: folders[mount["name"]] for mount in pod["containers"][0]["volumeMounts"]}
