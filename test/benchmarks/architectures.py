"""Takes two SGD steps with a tiny model of each architecture in Transformers, in EPL and in PyTorch.

Each is equal, refused or different. One is untrained if PyTorch itself cannot train its tiny config, or not twice
alike, and unfinished if it ran out of time. Results are appended to a file, and those in it are not run again.
"""

import argparse
import collections
import contextlib
import copy
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import torch
import transformers
from tiny_configs import IMAGE, VOCABULARY, tiny_config
from transformers.models.auto import modeling_auto

import epl

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
from support import tools
from support.interpreter import interpret, section

KINDS = {
    "causal": ("CAUSAL_LM", "CausalLM"),
    "masked": ("MASKED_LM", "MaskedLM"),
    "seq2seq": ("SEQ_TO_SEQ_CAUSAL_LM", "Seq2SeqLM"),
    "image": ("IMAGE_CLASSIFICATION", "ImageClassification"),
}
ROWS, LENGTH, RATE, STEPS = 2, 8, 0.02, 2
MAX_WEIGHTS = 30_000_000
TOLERANCE = 2e-3


def names_of(kind):
    return getattr(modeling_auto, f"MODEL_FOR_{KINDS[kind][0]}_MAPPING_NAMES")


def architectures():
    """Shuffled, so that an unfinished sweep is a fair sample."""
    names = [f"{kind}/{model_type}" for kind in KINDS for model_type in names_of(kind)]
    return random.Random(0).sample(names, len(names))


def make_batch(kind, config, step):
    if kind == "image":
        size = getattr(getattr(config, "vision_config", config), "image_size", IMAGE)
        size = size if isinstance(size, list | tuple) else (size, size)
        return {"pixel_values": torch.randn(2 * ROWS, 3, *size), "labels": torch.randint(2, (2 * ROWS,))}
    largest = min(VOCABULARY, getattr(config, "vocab_size", None) or VOCABULARY)
    ids, labels = torch.randint(3, largest, (2, ROWS, LENGTH))
    # The second batch is padded otherwise, which shows whatever the export took from the first.
    mask = (torch.arange(LENGTH) < torch.tensor([[LENGTH], [LENGTH - 2 * step]])).long()
    return {"input_ids": ids, "attention_mask": mask, "labels": labels.masked_fill(mask == 0, -100)}


def make_model(kind, config):
    build = getattr(transformers, f"AutoModelFor{KINDS[kind][1]}").from_config
    with torch.device("meta"):
        count = sum(each.numel() for each in build(copy.deepcopy(config)).parameters())
    if count > MAX_WEIGHTS:
        raise ValueError(f"its tiny config has {count} weights")
    model = build(config).float().train()
    for weight in model.parameters():
        # A router of zeros ties all experts, and PyTorch does not say which of those `topk` takes.
        if weight.dim() > 1 and not weight.any():
            torch.nn.init.normal_(weight, std=0.02)
    for module in model.modules():
        if isinstance(module, torch.nn.modules.dropout._DropoutNd):
            module.p = 0.0
    return model


def train_in_pytorch(model, batches, dtype=torch.float32):
    model = copy.deepcopy(model).to(dtype)
    if any(type(each).__name__.endswith("Experts") for each in model.modules()):
        # PyTorch's grouped matmul takes neither float64 nor rows as short as these.
        with contextlib.suppress(ValueError):
            model.set_experts_implementation("batched_mm")
    optimizer, losses = torch.optim.SGD(model.parameters(), RATE), []
    for batch in batches:
        optimizer.zero_grad()
        loss = model(
            **{name: each.to(dtype) if each.is_floating_point() else each for name, each in batch.items()}
        ).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, model.state_dict()


def train_in_epl(model, batches, compiles):
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    if compiles:
        with epl.compile(model, batches[0], optimizer, cache=False, threads=1) as trainer:
            return [step["loss"] for step in trainer.train(batches, progress=False)], trainer.state_dict()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        epl.export(model, batches[0], optimizer, folder)
        tools.run("epl-opt", folder / "model.mlir", "--parallelize", "-o", folder / "local.mlir")
        data = {name: torch.cat([batch[name] for batch in batches]).numpy() for name in batches[0]}
        results = interpret(folder / "local.mlir", folder / "weights.safetensors", data, steps=STEPS)
    return results["output/loss"].tolist(), {
        name: torch.tensor(each) for name, each in section(results, "state").items()
    }


def error_of(start, got, expected):
    """The worst error, of a loss or of a tensor against its movement and a share of the typical one, and its name."""
    errors = {f"loss {step}": abs(a - b) / (abs(b) + 1e-3) for step, (a, b) in enumerate(zip(got[0], expected[0]), 1)}
    moves = {name: each.double() - start[name].double() for name, each in expected[1].items() if name in got[1]}
    typical = torch.cat([move.flatten() for name, move in moves.items() if start[name].is_floating_point()])
    typical = typical.square().mean().sqrt()
    for name, move in moves.items():
        rounding = 1e-7 / TOLERANCE * start[name].double().norm()
        scale = move.norm() + 0.1 * typical * move.numel() ** 0.5 + rounding
        errors[name] = float((got[1][name].double() - expected[1][name].double()).norm() / scale)
    return max((error if error == error else float("inf"), name) for name, error in errors.items())


def prepare(kind, model_type, resizes):
    torch.manual_seed(0)
    config = tiny_config(model_type, resizes)
    if isinstance(classes := names_of(kind)[model_type], tuple):
        config.architectures = [classes[0]]
    if model_type == "reformer":
        config.is_decoder = kind == "causal"
    model = make_model(kind, config)
    batches = [make_batch(kind, model.config, step) for step in range(STEPS)]
    expected = train_in_pytorch(model, batches)
    if not all(torch.tensor(expected[0]).isfinite()) or not all(each.isfinite().all() for each in expected[1].values()):
        raise ValueError("its loss or weights are not finite")
    if copy.deepcopy(model)(**batches[0]).loss.item() != expected[0][0]:
        raise ValueError("its loss is random")
    return model, batches, expected


def judge(name, compiles=False):
    """The verdict, and a line of detail."""
    kind, model_type = name.split("/")
    try:
        try:
            model, batches, expected = prepare(kind, model_type, resizes=True)
        except Exception:
            if kind != "image":
                raise
            model, batches, expected = prepare(kind, model_type, resizes=False)
    except Exception as error:
        return "untrained", f"{type(error).__name__}: {error}"
    try:
        epl.init()
        got = train_in_epl(model, batches, compiles)
    except epl.Error as error:
        return "refused", str(error)
    except subprocess.TimeoutExpired as error:
        return "unfinished", str(error)
    except tools.ToolError as error:
        return "refused" if error.returncode == 1 else "different", error.stderr
    start = model.state_dict()
    error, where = error_of(start, got, expected)
    limit = TOLERANCE
    if error > limit:
        # Some tiny networks amplify rounding, so that PyTorch is as far from itself in float64.
        exact = train_in_pytorch(model, batches, torch.float64)
        limit = max(limit, 3 * error_of(start, expected, exact)[0])
        error, where = error_of(start, got, exact)
    return "equal" if error <= limit else "different", f"{error:.1e} in {where}, with a limit of {limit:.1e}"


def _judge_in_a_child(name, options):
    """The child shares the parent's imports, and takes its memory and its failures with it."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        signal.alarm(options.seconds)
        try:
            verdict = judge(name, options.compile)
        except Exception as error:
            verdict = "different", f"{type(error).__name__}: {error}"
        os.write(writing, json.dumps([verdict[0], " ".join(verdict[1].split())[:700]]).encode())
        os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        answer = pipe.read()
    status = os.waitpid(child, 0)[1]
    return json.loads(answer) if answer else ("unfinished", f"status {status}")


def _recorded(path):
    lines = path.read_text().splitlines() if path.exists() else []
    return {record["name"]: record["verdict"] for record in map(json.loads, lines)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="such as causal/llama; by default all")
    parser.add_argument("--results", type=Path, default=Path("build/architectures.jsonl"))
    parser.add_argument("--again", nargs="*", default=[], help="verdicts whose architectures are run again")
    parser.add_argument("--backwards", action="store_true", help="start at the end, beside a run from the start")
    parser.add_argument("--compile", action="store_true", help="run executables, and not the reference interpreter")
    parser.add_argument("--seconds", type=int, default=300, help="the limit for one architecture")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)

    names = options.names or architectures()
    judge("causal/gpt2")  # Loads what every child would.
    for name in names[:: -1 if options.backwards else 1]:
        verdicts = _recorded(options.results)
        if options.names or verdicts.get(name) in (None, *options.again):
            verdicts[name], detail = _judge_in_a_child(name, options)
            print(f"{name}: {verdicts[name]}: {detail}", flush=True)
            with options.results.open("a") as results:
                print(json.dumps({"name": name, "verdict": verdicts[name], "detail": detail}), file=results)
    counts = collections.Counter(verdicts[name] for name in names)
    print(dict(counts))
    return int(counts["different"] > 0)


if __name__ == "__main__":
    sys.exit(main())
