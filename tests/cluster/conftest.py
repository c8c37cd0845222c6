import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import wait_for


def free_ports(count):
    with contextlib.ExitStack() as held:
        return [
            held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


@pytest.fixture(scope="session")
def slurm():
    """Variables under which Slurm's commands reach a cluster of two nodes, n1 and n2, on loopback."""
    if os.geteuid() or not shutil.which("slurmctld"):
        pytest.fail("needs root, and Debian's slurmctld, slurmd, slurm-client and munge")
    with tempfile.TemporaryDirectory(prefix="slurm-") as name, contextlib.ExitStack() as running:
        folder, (controller, *ports) = Path(name), free_ports(3)
        for part in ("state", "n1", "n2"):
            (folder / part).mkdir()
        (folder / "key").write_bytes(os.urandom(128))
        (folder / "key").chmod(0o600)
        settings = {
            "ClusterName": "test",
            "SlurmctldHost": "localhost(127.0.0.1)",
            "SlurmctldPort": controller,
            "SlurmUser": "root",
            "AuthInfo": f"socket={folder}/munge.sock",
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/none",
            "StateSaveLocation": folder / "state",
            "SlurmdSpoolDir": folder / "%n",
            "SlurmctldPidFile": folder / "controller.pid",
            "SlurmdPidFile": folder / "%n.pid",
            "SlurmdParameters": "config_overrides",
            "SchedulerParameters": "batch_sched_delay=0",
        }
        lines = [f"{key}={value}" for key, value in settings.items()]
        for number, port in enumerate(ports, 1):
            lines.append(f"NodeName=n{number} NodeHostname=localhost NodeAddr=127.0.0.1 Port={port} CPUs=2")
        lines += ("PartitionName=p Nodes=n1,n2 State=UP", "PartitionName=shut Nodes=n1,n2 State=DOWN")
        (folder / "slurm.conf").write_text("\n".join(lines) + "\n")
        env = {"SLURM_CONF": str(folder / "slurm.conf")}

        def start(*command):
            log = running.enter_context((folder / f"{command[0]}{command[-1][-2:]}.log").open("w"))
            process = running.enter_context(
                subprocess.Popen(command, env=os.environ | env, stdout=log, stderr=log)
            )
            running.callback(process.terminate)

        def ask(*command):
            return subprocess.run(
                command, env=os.environ | env, capture_output=True, text=True
            ).stdout.split()

        files = {"socket": "munge.sock", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
        start(
            "munged",
            "--foreground",
            "--force",
            *(f"--{flag}={folder / file}" for flag, file in files.items()),
        )
        wait_for((folder / "munge.sock").exists)
        start("slurmctld", "-D")
        for node in ("n1", "n2"):
            start("slurmd", "-D", "-N", node)
        wait_for(
            lambda: ask("sinfo", "--noheader", "--Node", "--partition=p", "--format=%T") == ["idle"] * 2, 60
        )
        yield env, ask
        ask("scancel", "--user=root")
        wait_for(lambda: not ask("squeue", "--noheader"), 60)
