"""Times the compiler on a model, and on one with ten times its layers."""

import statistics

from models import make_job
from running import build, exported
from speed import LAYOUTS


def median_seconds(name, layers):
    with exported(make_job(name, layers=layers)) as folder:
        return {key: statistics.median(build(folder, keys) for _ in range(3)) for key, (keys, _) in LAYOUTS.items()}


if __name__ == "__main__":
    for name in ("bert", "gpt2"):
        shallow, deep = median_seconds(name, 6), median_seconds(name, 60)
        for key in LAYOUTS:
            print(f"{name} {key}: {shallow[key]:.1f} s, {deep[key]:.1f} s, {deep[key] / shallow[key]:.1f}x", flush=True)
