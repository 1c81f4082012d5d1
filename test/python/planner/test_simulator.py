"""Forecasts against times worked out by hand."""

import pytest

from planner.clusters import device, host, plan, save

BATCH, LAYERS, WIDTH = 64, 8, 32
MATMUL_SECONDS = 2 * BATCH * WIDTH * WIDTH / 1e9
# The first layer needs no gradient for its input.
STEP_SECONDS = (3 * LAYERS - 1) * MATMUL_SECONDS
GRADIENT_BYTES = 4 * LAYERS * (WIDTH + 1) * WIDTH


@pytest.fixture
def source(saved_stack):
    return saved_stack(batch=BATCH, layers=LAYERS, width=WIDTH)


def test_a_step_takes_its_matmuls_time(source, tmp_path):
    report, _ = plan(source, f"devices=2 {save(tmp_path, host(device(count=2)))}")
    # The rest is the latency of a GPU's memory, in the kernels between the matmuls.
    assert report["step_seconds"] == pytest.approx(STEP_SECONDS / 2, rel=1e-2)
    assert report["mfu"] * report["step_seconds"] == pytest.approx(STEP_SECONDS / 2, rel=1e-3)


def test_recomputation_takes_time_but_is_no_use(source, tmp_path):
    options = "gradient_checkpoint.type=auto pipeline.num_stages=2 pipeline.num_micro_batch=4"
    spec = save(tmp_path, host(device(count=2)))
    plain, _ = plan(source, f"{spec} {options}")
    limit = plain["stages"][0]["memory"]["peak"] - 2000
    lean, _ = plan(source, f"{spec} {options} cluster.memory_limit={limit}")
    assert lean["step_seconds"] > plain["step_seconds"]
    assert lean["mfu"] * lean["step_seconds"] == pytest.approx(STEP_SECONDS / 2, rel=1e-3)


def test_a_pipeline_has_its_bubble(source, tmp_path):
    spec = save(tmp_path, host(device(count=2)))
    report, _ = plan(source, f"{spec} pipeline.num_stages=2 pipeline.num_micro_batch=4 pipeline.strategy=PreferForward")
    # The last stage's four turns, after one forward and before one backward pass of the first.
    assert report["step_seconds"] == pytest.approx((12 + 11 / 4) * MATMUL_SECONDS, rel=2e-2)
    for stage in report["stages"]:
        parts = stage["compute_seconds"] + stage["exposed_communication_seconds"] + stage["idle_seconds"]
        assert parts == pytest.approx(report["step_seconds"])
    assert report["idle_fraction"] == pytest.approx(1 - 11.5 / 14.75, abs=0.01)


def test_buckets_hide_behind_the_backward_pass(source, tmp_path):
    bandwidth = 1e8
    options = f"devices=2 {save(tmp_path, host(device(count=2), bandwidth=bandwidth))} communication.max_splits="
    exposed = [plan(source, options + count)[0]["stages"][0]["exposed_communication_seconds"] for count in "18"]
    assert exposed[0] == pytest.approx(GRADIENT_BYTES / bandwidth, rel=0.01)
    assert exposed[1] < exposed[0] / 3


def test_hosts_reduce_within_before_they_use_the_network(source, tmp_path):
    bandwidth = 1e7
    spec = save(tmp_path, host(device(count=4), count=2), f"network {{ bandwidth: {bandwidth} }}")
    report, _ = plan(source, f"devices=8 {spec} communication.max_splits=1")
    # Each host sends the gradient once. A flat ring's ranks would send 1.75 of it on a quarter of the link.
    assert report["stages"][0]["exposed_communication_seconds"] == pytest.approx(GRADIENT_BYTES / bandwidth, rel=0.01)


def test_the_busier_axis_gets_the_links_within_a_host(saved_stack, tmp_path):
    spec = save(tmp_path, host(device(count=2), count=2), "network { bandwidth: 1e7 }")
    options = f"devices=4 pipeline.num_stages=2 pipeline.num_micro_batch=2 {spec}"
    for sizes, is_weighty in [({"batch": 4, "width": 128}, True), ({"batch": 1024, "width": 8}, False)]:
        source = saved_stack(layers=4, **sizes)
        chosen, _ = plan(source, options)
        other, _ = plan(source, f"{options} cluster.device_place_prefer_intra_node={is_weighty}")
        assert ("cluster.placement=0,2,1,3" in chosen["options"]) == is_weighty
        assert chosen["step_seconds"] < other["step_seconds"]
