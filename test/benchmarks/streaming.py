"""Shows that a rank's memory does not grow with its data: one shuffled epoch of each format, at two sizes."""

import argparse
import gzip
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import torch
from running import MIB, resident_bytes
from safetensors.numpy import save_file

import epl

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
from jobs import samples

from support import tools

WIDTH, BATCH, BLOCK = 64, 256, 1000
MAX_GROWTH_MIB = 2


class Regression(torch.nn.Linear):
    def forward(self, x, label):
        return (super().forward(x)[:, 0] - label).square().mean()


def write_files(folder, rows):
    x = np.random.default_rng(0).random((BLOCK, WIDTH), "f4")
    repeats = rows // BLOCK
    columns = {"x": np.tile(x, (repeats, 1)), "label": np.ones(rows, "f4")}
    save_file(columns, folder / "data.safetensors")
    np.savez(folder / "data.npz", **columns)
    samples.write_records(folder / "data.tfrecord", [samples.example(x=row, label=1.0) for row in x])
    (folder / "data.tfrecord").write_bytes((folder / "data.tfrecord").read_bytes() * repeats)
    lines = "".join(" ".join(f"{value:.4f}" for value in row) + ",1\n" for row in x)
    (folder / "data.csv").write_text("x,label\n" + lines * repeats)
    packed = gzip.compress(
        (folder / "data.tfrecord").read_bytes()[: (folder / "data.tfrecord").stat().st_size // repeats]
    )
    (folder / "data.tfrecord.gz").write_bytes(packed * repeats)
    lines = "".join(json.dumps({"x": row.astype("f8").round(4).tolist(), "label": 1}) + "\n" for row in x)
    (folder / "data.jsonl").write_text(lines * repeats)
    table = pyarrow.table(columns | {"x": pyarrow.FixedSizeListArray.from_arrays(columns["x"].ravel(), WIDTH)})
    pyarrow.parquet.write_table(table, folder / "data.parquet")
    with pyarrow.ipc.new_stream(folder / "data.arrow", table.schema) as writer:
        writer.write_table(table)
    return sorted(folder.glob("data.*"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--thousands", type=int, default=100, help="of examples, in the smaller data")
    rows = parser.parse_args().thousands * BLOCK
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = Regression(WIDTH, 1)
        batch = {"x": torch.zeros(BATCH, WIDTH), "label": torch.zeros(BATCH)}
        epl.export(model, batch, torch.optim.SGD(model.parameters(), 0.01), folder)
        executable = tools.build(folder / "model.mlir", folder / "model")
        peaks = {}
        print(f"{'file':18}{'examples':>10}{'file MiB':>10}{'peak MiB':>10}")
        for count in (rows, 10 * rows):
            for path in write_files(folder, count):
                peak = (
                    resident_bytes(executable, "--threads", "1", "--weights", "weights.safetensors", "--data", path)[-1]
                    / MIB
                )
                peaks.setdefault(path.name, []).append(peak)
                print(f"{path.name:18}{count:10}{path.stat().st_size / 2**20:10.0f}{peak:10.1f}", flush=True)
    if grown := [name for name, (small, large) in peaks.items() if large > small + MAX_GROWTH_MIB]:
        sys.exit(f"memory grew with the data in {', '.join(grown)}")


if __name__ == "__main__":
    main()
