"""The HTML report, the trace, and the probe."""

import itertools
import json
import re
import subprocess
from html.parser import HTMLParser

import pytest

from planner.clusters import DEVICE, plan, save
from planner.conftest import stack
from support import tools

HOSTILE = "<script>alert('&amp;')</script>"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def count(self, tag, name):
        return sum(each == tag and attributes.get("class") == name for each, attributes in self.tags)


def test_the_page_shows_the_plan_and_names_stay_text(tmp_path):
    source = tmp_path / f"{HOSTILE.replace('/', '')}.mlir"
    source.write_text(stack(batch=8, layers=4, width=32).model.text().replace('"w0"', f'"{HOSTILE}"'))
    spec = save(tmp_path, f'host {{ device {{ name: "\\"><b>{HOSTILE}" count: 4 memory: 1e9 {DEVICE} }} }}')
    plan(source, f"{spec} split.device_count=2 pipeline.num_stages=2 pipeline.num_micro_batch=4")
    page = Page(tools.run("epl-translate", tmp_path / "parallel.mlir", "--report=html"))

    assert not [tag for tag, attributes in page.tags if tag == "script" or {"src", "href"} & attributes.keys()]
    assert page.text.count(HOSTILE) == 2
    assert page.count("span", "rank") == 4
    assert page.count("rect", "forward") == page.count("rect", "backward") == 2 * 4
    assert page.count("path", "use") == 2
    assert re.search(r"dimension \d \(32\) over split", page.text)
    assert "it follows a divided weight" in page.text
    assert re.search(r"\.mlir:\d+", page.text)


def test_the_trace_has_every_rank_and_micro_batch(tmp_path):
    model = stack(batch=64, layers=4, width=256).model
    options = "pipeline.num_stages=2 pipeline.num_micro_batch=2"
    executable = tools.build(model.save(tmp_path / "model.mlir"), tmp_path / "model", options)
    tools.train(executable, model.weights, model.data, steps=2, flags=("--trace", tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]

    names = [event["args"]["name"] for event in events if event["ph"] == "M"]
    assert names == ["rank 0: replica 0, stage 0", "rank 1: replica 0, stage 1"]
    products = [event for event in events if event["name"] == "matmul"]
    assert len(products) == 2 * 2 * (3 * 4 - 1)
    assert {(event["pid"], event["args"]["micro_batch"]) for event in products} == {(0, 0), (0, 1), (1, 0), (1, 1)}
    first = [event for event in events if event["ph"] == "X" and event["pid"] == 0]
    assert all(a["ts"] + a["dur"] == b["ts"] for a, b in itertools.pairwise(first))
    with pytest.raises(tools.ToolError, match="missing"):
        tools.train(executable, model.weights, model.data, flags=("--trace", tmp_path / "missing" / "trace.json"))


def test_the_probe_prints_a_spec(saved_stack, tmp_path):
    report, _ = plan(saved_stack(batch=8, layers=2, width=8), f"devices=2 {save(tmp_path, tools.run('epl-probe'))}")
    assert re.fullmatch(r"2 x \d+ cores? of .+", report["simulated_for"])
    with pytest.raises(tools.ToolError, match="--hosts"):
        tools.run("epl-probe", "--host")


def test_the_probe_of_several_ranks_has_a_network(saved_stack, tmp_path):
    # In a network of its own, so that mpirun listens nowhere else.
    alone = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run([*alone, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not make a network namespace")
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "pml", "ob1", "--mca", "btl", "self,sm"]
    text = tools.run(*alone, *launcher, "-n", 2, "epl-probe")
    assert text.count("host {") == 2
    assert "network {" in text
    assert plan(saved_stack(batch=8, layers=2, width=8), f"devices=2 {save(tmp_path, text)}")[0]["step_seconds"] > 0
    assert tools.run(*alone, "epl-probe", "--hosts", "localhost").count("host {") == 1
