"""Hosts in network namespaces, around a bridge in this process's own. For partitions.py."""

import subprocess
from pathlib import Path

HUB = "10.74.0.1"


def ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True)


def make_hub():
    assert Path("/proc/net/route").read_text().count("\n") <= 1, "this needs a network of its own"
    subprocess.run(["mount", "-t", "tmpfs", "none", "/run"], check=True)
    for step in ("link set lo up", "link add hub type bridge", f"addr add {HUB}/24 dev hub"):
        ip(step)
    ip("link set hub up")


class Host:
    def __init__(self, number):
        self.name, self.address = f"host{number}", f"10.74.0.{number + 10}"
        self.under = ["nsenter", f"--net=/run/netns/{self.name}"]
        ip(f"netns add {self.name}")
        ip(f"link add {self.name} type veth peer name eth0 netns {self.name}")
        ip(f"-n {self.name} addr add {self.address}/24 dev eth0")
        ip(f"-n {self.name} link set eth0 up")
        ip(f"link set {self.name} up")
        self.plug_in()

    def plug_in(self):
        ip(f"link set {self.name} master hub")

    def cut_off(self):
        """Its packets vanish, and neither end is told."""
        ip(f"link set {self.name} nomaster")


def name_hosts(folder, name, hosts):
    lines = ["127.0.0.1 localhost", *(f"{host.address} {name}" for host in hosts)]
    (folder / "hosts").write_text("\n".join(lines) + "\n")
    subprocess.run(["mount", "--bind", folder / "hosts", "/etc/hosts"], check=True)
