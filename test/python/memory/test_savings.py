"""What each option saves, read from the real plan."""

import re

import pytest

from memory.models import export_gpt2, report
from support import tools

AUTO = "gradient_checkpoint.type=auto"


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """Its activations dominate."""
    source, _ = export_gpt2(tmp_path_factory.mktemp("deep"), layers=12, width=64, vocabulary=256, length=128, batch=16)
    [plain] = report(source, "")
    return source, plain


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Its weights dominate."""
    return export_gpt2(tmp_path_factory.mktemp("wide"), layers=8, width=128, vocabulary=512, length=4, batch=8)


@pytest.mark.parametrize("micro", [1, 2])
def test_bytes_per_parameter(wide, micro):
    source, parameters = wide
    d, peaks = 4, []
    for level, most in {"": 16, "v0": 8 + 8 / d, "v1": 4 + 12 / d, "v2": 16 / d}.items():
        [stage] = report(source, f"devices={d} pipeline.num_micro_batch={micro} zero.level={level}")
        memory = stage["memory"]
        assert (memory["weights"] + memory["gradients"] + memory["optimizer"]) / parameters <= most + 0.01
        # Two buckets are on their way and a third is being filled from its tensors. Each is a fifth of the model.
        assert memory["peak"] / parameters <= most + 3.5
        peaks.append(memory["peak"])
    assert peaks[0] > peaks[1] >= peaks[2] > peaks[3]


def test_offload_leaves_the_device_little_of_the_weights(wide):
    source, parameters = wide
    [stage] = report(source, "offload.level=v0")
    assert stage["memory"]["peak"] < 2.5 * parameters
    assert stage["memory"]["host"] >= 16 * parameters


def test_recomputation_keeps_under_a_third(deep):
    source, plain = deep
    [lean] = report(source, AUTO)
    assert lean["memory"]["activations"] <= 0.30 * plain["memory"]["activations"]
    assert lean["flops"] <= 1.35 * plain["flops"]


def test_bf16_keeps_under_two_thirds(deep):
    source, plain = deep
    [narrow] = report(source, "amp.level=O1 amp.dtype=bf16")
    assert narrow["memory"]["activations"] <= 0.65 * plain["memory"]["activations"]


def test_later_stages_may_be_spared_recomputation(deep):
    pipeline = "pipeline.num_stages=2 pipeline.num_micro_batch=4"
    plain = report(deep[0], pipeline)
    first = report(deep[0], f"{pipeline} {AUTO} gradient_checkpoint.end_taskgraph=0")
    assert first[0]["memory"]["activations"] < 0.4 * plain[0]["memory"]["activations"]
    assert (first[1]["memory"], first[1]["flops"]) == (plain[1]["memory"], plain[1]["flops"])


def test_a_limit_gets_no_more_recomputation_than_it_needs(deep):
    source, plain = deep
    flops = []
    for share in (1, 0.8, 0.45):
        limit = int(share * plain["memory"]["peak"])
        [stage] = report(source, f"{AUTO} cluster.memory_limit={limit}")
        assert 0.93 * limit <= stage["memory"]["peak"] <= limit
        flops.append(stage["flops"])
    # Elementwise work is given up first, and costs next to nothing.
    assert plain["flops"] == flops[0] < flops[1] < 1.02 * plain["flops"] < flops[2]


def refusal(source, options):
    with pytest.raises(tools.ToolError, match=r"cluster\.memory_limit is") as error:
        report(source, options)
    return error.value.stderr


def test_each_suggestion_fits(wide):
    source, parameters = wide
    options = f"devices=4 cluster.memory_limit={11 * parameters}"
    message = refusal(source, options)
    assert re.search(r"weights of [\d.]+ MiB, gradients of .*, optimizer state of .* and activations of", message)
    suggestions = re.findall(r"note: (.*) would fit", message)
    assert "zero.level=v1" in suggestions
    assert AUTO not in suggestions
    for suggestion in suggestions:
        assert report(source, f"{options} {suggestion}")[0]["memory"]["peak"] <= 11 * parameters


def test_when_nothing_fits_the_error_gives_the_least_that_would(wide):
    source, _ = wide
    least, options = re.search(r"\((\d+) bytes\), with (.*);", refusal(source, "cluster.memory_limit=1000")).groups()
    assert report(source, f"{options} cluster.memory_limit={least}")[0]["memory"]["peak"] <= int(least)
