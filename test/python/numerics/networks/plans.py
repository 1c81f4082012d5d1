"""Ways to spread a model over devices, and random choices among them."""

import math
import re
from dataclasses import dataclass, replace

SCHEDULES = ("PreferBackward", "PreferForward", "PreferBackwardOptimizer", "Interleaved", "ZeroBubble")


@dataclass(frozen=True)
class Plan:
    data: int = 1
    context: int = 1
    split: int = 1
    stages: int = 1
    micro: int = 1
    schedule: str = SCHEDULES[0]
    sequence_parallel: bool = False
    # Such as ("replicate(2)", "split(3)"), in place of `split` and `stages`.
    scopes: tuple = ()
    colocate: bool = False
    # Further options, such as "zero.level=v1".
    more: str = ""

    @property
    def rounds(self):
        """Whether anything is held or sent in 16 bits."""
        sends_halves = "communication.fp16=true" in self.more and self.data * self.context > 1
        return "amp.level" in self.more or sends_halves or ("dtype=bf16" in self.more and self.devices > 1)

    @property
    def widths(self):
        """The devices of each stage."""
        widths = [int(re.search(r"\d+", scope)[0]) for scope in self.scopes] or [self.split] * self.stages
        return [max(widths)] if self.colocate else widths

    @property
    def devices(self):
        return self.data * self.context * sum(self.widths)

    @property
    def options(self):
        keys = {"devices": self.devices, "pipeline.num_micro_batch": self.micro, "pipeline.strategy": self.schedule}
        if self.scopes:
            keys["cluster.colocate_split_and_replicate"] = self.colocate
        else:
            keys |= {"split.device_count": self.split, "pipeline.num_stages": self.stages}
        keys["context.device_count"] = self.context
        keys["split.sequence_parallel"] = self.sequence_parallel
        return " ".join([*(f"{key}={value}" for key, value in keys.items()), self.more]).strip()

    def __str__(self):
        return " ".join([*self.scopes, self.options])


def with_context(rng, plan):
    """Each device of the plan becomes several, which divide the sequence."""
    return replace(plan, context=rng.choice([2, 2, 3, 4]))


def replicas_as_context(plan):
    """The same devices, of which the replicas divide the sequence instead of the batch."""
    return replace(plan, data=1, context=plan.data)


def random_plan(rng, batch, max_devices=64):
    while True:
        common = {
            "data": rng.choice([1, 1, 2, 3]),
            "micro": rng.choice([1, 2, 3, 4, 6]),
            "schedule": rng.choice(SCHEDULES),
        }
        stages, sizes = rng.choice([1, 2, 2, 3, 4]), [1, 2, 2, 3, 4]
        # Scopes fix the cuts, and so cannot be interleaved.
        if rng.random() < 0.5 or common["schedule"] == "Interleaved":
            split = rng.choice([1, *sizes])
            plan = Plan(split=split, stages=stages, sequence_parallel=split > 1 and rng.random() < 0.4, **common)
            divisor = 1
        else:
            colocate = stages > 1 and rng.random() < 0.3
            widths = [rng.choice(sizes)] * stages if colocate else rng.choices(sizes, k=stages)
            kinds = rng.choices(["replicate", "split"], k=stages)
            scopes = tuple(f"{kind}({width})" for kind, width in zip(kinds, widths))
            plan = Plan(scopes=scopes, colocate=colocate, **common)
            divisor = math.lcm(*(width for kind, width in zip(kinds, widths) if colocate or kind == "replicate"))
        if batch % (plan.data * plan.micro * divisor) == 0 and plan.devices <= max_devices:
            return plan
