"""Starts a Llama of a billion weights from the meta device and a bf16 folder, and compares memory with the report."""

import argparse
import json
import math
import re
import resource
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from running import MIB
from safetensors.torch import save_file

import epl

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
from jobs.tagger import family

RANKS, LENGTH, VOCABULARY = 4, 16, 32000


def write_folder(model, folder):
    """One shard for each tensor, all of which repeat one block of random numbers."""
    noise, index = (0.02 * torch.randn(1_000_003)).bfloat16(), {}
    for number, (name, like) in enumerate(model.state_dict().items()):
        values = noise.repeat(math.ceil(like.numel() / len(noise)))[: like.numel()].view(like.shape)
        index[name] = f"model-{number:05}.safetensors"
        save_file({name: values + 1 if like.dim() == 1 else values}, folder / index[name], {"format": "pt"})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))


def status_bytes(pid, key):
    return 1024 * int(re.search(rf"{key}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=20)
    sizes = {"hidden_size": 2048, "intermediate_size": 5632, "num_attention_heads": 32, "num_key_value_heads": 4}
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY, num_hidden_layers=parser.parse_args().layers, use_cache=False, **sizes
    )
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    batch = dict.fromkeys(("input_ids", "labels"), torch.randint(VOCABULARY, (RANKS, LENGTH)))
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    epl.init(epl.Config({"zero.level": "v2"}))
    with tempfile.TemporaryDirectory() as folder:
        write_folder(model, Path(folder))
        Path("/proc/self/clear_refs").write_text("5")  # Resets this process's peak.
        libraries = status_bytes("self", "VmRSS")
        with epl.compile(model, batch, optimizer, devices=RANKS, weights=folder, threads=1, cache=False) as trainer:
            peaks = {"the compiler": 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}
            losses = [trainer.step(batch)["loss"] for _ in range(2)]
            ranks = sorted(status_bytes(pid, "VmHWM") for pid in family("self")[1:])[-RANKS:]
            peaks |= {"Python, beyond its libraries": status_bytes("self", "VmHWM") - libraries}
            peaks |= {"the smallest rank": ranks[0], "the largest rank": ranks[-1]}
            reported = trainer.report()["stages"][0]["memory"]["peak"]
    print(f"{model.num_parameters():,} weights; the losses are {losses}")
    for name, peak in {"reported for each rank": reported, **peaks}.items():
        print(f"{name:30}{peak / MIB:8.0f} MiB")
    if max(peaks.values()) > 1.1 * reported + 100 * MIB:
        sys.exit("a process exceeds the report by more than 10% and 100 MiB")


if __name__ == "__main__":
    main()
