"""Cluster specs as text, and what the tools make of them."""

import json
import re
import subprocess

from support import tools

# Round rates, slow enough that the tests' small models take a time that is all arithmetic.
DEVICE = "f32_flops: 1e9 vector_ops: 1e15 memory_bandwidth: 1e15"


def device(speed=1, memory=1e10, count=1):
    return f"device {{ {DEVICE} speed: {speed} memory: {memory} count: {count} }}"


def host(*devices, bandwidth=1e15, count=1):
    return f"host {{ count: {count} {' '.join(devices)} link {{ bandwidth: {bandwidth} }} }}"


def save(folder, *parts):
    """Returns the option that names the file."""
    path = folder / "cluster.txtpb"
    path.write_text("\n".join(parts))
    return f"cluster.spec={path}"


def plan(source, options):
    """Returns the report, and what the compiler said."""
    local = source.with_name("parallel.mlir")
    command = ["epl-opt", str(source), f"--parallelize={options}", "-o", str(local)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        raise tools.ToolError(done)
    return json.loads(tools.run("epl-translate", local, "--report=json")), done.stderr


def option(report, key):
    match = re.search(rf"\b{re.escape(key)}=(\S+)", report["options"])
    return match and match[1]
