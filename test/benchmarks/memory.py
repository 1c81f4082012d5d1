"""Compares each rank's peak resident memory, loading and saving included, with the report's `peak`.

tools/dev run python test/benchmarks/memory.py --models bert
"""

import argparse
import sys

from models import MODELS, make_job
from running import FILES, MIB, build, exported, report, resident_bytes

LAYOUTS = (
    "devices=1",
    "devices=2",
    "devices=2 zero.level=v1 pipeline.num_micro_batch=2",
    "devices=4 zero.level=v2",
    "devices=2 zero.level=v2 gradient_checkpoint.type=auto amp.level=O1 amp.dtype=bf16",
)


def compare(name, options, folder):
    """Returns whether every rank is within 5% and 100 MiB of the report."""
    build(folder, options)
    plan = report(folder)
    peak = plan["stages"][0]["memory"]["peak"]
    # The process that starts the ranks is smaller than any of them.
    resident = resident_bytes(folder / "model", *FILES, "--steps", "2", "--save", "saved")[-plan["mesh"]["data"] :]
    print(f"{name:<8} {peak / MIB:>9.0f} {resident[0] / MIB:>8.0f} {resident[-1] / MIB:>8.0f}  {options}", flush=True)
    return all(abs(each - peak) <= 0.05 * peak + 100 * MIB for each in resident)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--layouts", nargs="+", default=LAYOUTS, help="options of --parallelize, without stages")
    options = parser.parse_args()

    print(f"{'MiB':<8} {'reported':>9} {'least':>8} {'most':>8}  options")
    results = []
    for name in options.models:
        with exported(make_job(name)) as folder:
            results += [compare(name, layout, folder) for layout in options.layouts]
    if not all(results):
        sys.exit("a rank is further from the report than 5% and 100 MiB")


if __name__ == "__main__":
    main()
