"""The values of every option that changes how a step is laid out, and few plans that hold each pair of them."""

import itertools
import random

from numerics.networks.plans import SCHEDULES, Plan, replicas_as_context

FP8 = "amp.level=O1 amp.dtype=fp8"
MESH = {"data": [1, 2, 3], "split": [1, 2], "stages": [1, 2], "micro": [1, 2], "schedule": SCHEDULES}
# With "experts", all replicas are one group.
MODEL = {"experts": ["", "expert.device_count={data}"], "statistics": ["", "batch_statistics=local"]}
OPTIONS = {
    "zero": ["", "zero.level=v0", "zero.level=v1", "zero.level=v2"],
    # fp8 stands for bf16 too, in which it runs all but the large layers.
    "amp": ["", "amp.level=O1", "amp.level=O1 amp.loss_scale=128", FP8],
    "recompute": ["", "gradient_checkpoint.type=auto", "gradient_checkpoint.type=collection"],
    "last recomputing": ["", "gradient_checkpoint.end_taskgraph=0"],
    "check": ["", "gradient_checkpoint.check_gradients=true"],
    "offload": ["", "offload.level=v0"],
    "groups": ["", "optimizer.num_apply_group=3"],
    "buckets": ["", "communication.max_splits=1"],
    "communicators": ["", "communication.num_communicators=1"],
    "compress": ["", "communication.fp16=true", "communication.fp16=true communication.fp16_scale=8"],
    "traffic": ["", "communication.dtype=bf16"],
    "rows": ["", "communication.sparse_as_dense=true"],
    "sequence": ["", "split.sequence_parallel=true"],
    "limit": ["", "cluster.memory_limit=100000000"],
}
# With "context", the replicas divide the sequence instead of the batch.
AXES = MESH | MODEL | OPTIONS | {"context": [False, True]}


def plan_of(row):
    options = " ".join(filter(None, (row[name] for name in MODEL | OPTIONS if name != "sequence"))).format(**row)
    plan = Plan(**{name: row[name] for name in MESH}, sequence_parallel=bool(row["sequence"]), more=options)
    return replicas_as_context(plan) if row["context"] else plan


def is_idle(row, axis):
    """Whether the row's other values keep this one from doing anything. Such a pair counts for nothing."""
    needs = {
        "zero": row["data"] > 1,
        "experts": row["data"] > 1,
        "context": row["data"] > 1,
        "compress": row["data"] > 1,
        "traffic": row["data"] * row["split"] * row["stages"] > 1,
        "schedule": row["stages"] > 1 and row["micro"] > 1,
        "sequence": row["split"] > 1,
        "check": bool(row["recompute"]),
        "last recomputing": bool(row["recompute"]),
        # Under a limit that is never reached, `auto` recomputes nothing.
        "recompute": not (row["limit"] and "auto" in row["recompute"]),
    }
    return row[axis] != AXES[axis][0] and not needs.get(axis, True)


def pairs_of(row):
    return set(itertools.combinations(row.items(), 2))


def live_pairs_of(row):
    return set(itertools.combinations([item for item in row.items() if not is_idle(row, item[0])], 2))


def all_pairs():
    values = [[(name, value) for value in values] for name, values in AXES.items()]
    return {pair for first, second in itertools.combinations(values, 2) for pair in itertools.product(first, second)}


def _climb(wanted, pairs_in, rng):
    """From a random row to one that holds many of the pairs still wanted."""
    row = {name: rng.choice(values) for name, values in AXES.items()} | dict(min(wanted, key=str))
    for name in [*AXES, *AXES]:
        row = max(({**row, name: value} for value in AXES[name]), key=lambda r: len(pairs_in(r) & wanted))
    return row


def _cover(wanted, pairs_in, rng):
    rows = []
    while wanted:
        row = max((_climb(wanted, pairs_in, rng) for _ in range(4)), key=lambda r: len(pairs_in(r) & wanted))
        if pairs_in(row) & wanted:
            rows.append(row)
            wanted = wanted - pairs_in(row)
    return rows


def covering_rows():
    """Each pair stands in a row where both values take effect, if there can be one."""
    rng = random.Random(0)
    samples = ({name: rng.choice(values) for name, values in AXES.items()} for _ in range(1500))
    rows = _cover(set().union(*map(live_pairs_of, samples)), live_pairs_of, rng)
    return rows + _cover(all_pairs().difference(*map(pairs_of, rows)), pairs_of, rng)


def random_options(rng, rounds):
    """For a model without marks."""
    options = {name: rng.choice(values) for name, values in OPTIONS.items()}
    options |= {"recompute": rng.choice(["", *["gradient_checkpoint.type=auto"] * 3]), "sequence": "", "limit": ""}
    if not rounds:
        options |= {"amp": "", "compress": "", "traffic": ""}
    return " ".join(filter(None, options.values()))
