"""Python's own values in `forward`: refused if a later step would compute something else, and allowed otherwise."""

import functools
import inspect
import itertools
import math
import random

import numpy as np
import pytest
import torch
from small_jobs import Job, assert_trains_like_pytorch, export

import epl

calls = 0


def warming_up(self, y):
    self.calls += 1
    return y * math.tanh(self.calls / 1000)  # here


def much_later(self, y):
    self.calls += 1
    return y if self.calls < 50_000 else -y  # here


def now_and_then(self, y):
    self.calls += 1
    return y if self.calls % 1000 else -y  # here


def in_stairs(self, y):
    self.calls += 1
    return y * 0.5 ** int(self.calls / 100)  # here


def in_a_global(self, y):
    global calls
    calls += 1
    return y / calls  # here


def from_an_iterator(self, y):
    return y * next(self.ticks)  # here


def carrying_a_tensor(self, y):
    y = y + self.last  # here
    self.last = y.detach()
    return y


def caching_a_weight(self, y):
    if self.cache is None:
        self.cache = self.dense.bias.detach().exp()
    return y * self.cache  # here


def rarely(self, y):
    return -y if random.random() < 1e-6 else y  # here


def choosing(self, y):
    return -y if random.randint(0, 1000) == 77 else y  # here


def in_an_array(self, y):
    self.counts += 1
    return y * float(self.counts[0] > 9)  # here


def masking(self, y):
    return y * torch.from_numpy(np.random.rand(3) < 0.999)  # here


def with_a_generator(self, y):
    return y if self.generator.random() < 0.999 else -y  # here


def with_a_fresh_generator(self, y):
    return y if np.random.default_rng().random() < 0.999 else -y  # here


def seeding(self, y):
    torch.manual_seed(1)  # here
    return y + torch.randn(3)


def counting(self, y):
    self.calls += 1
    self.seen.append(y.detach())
    if self.calls % 100 == 0:
        print(f"{y.sum().item():.3f}")
    return y


def caching_a_constant(self, y):
    if self.cache is None:
        self.cache = torch.zeros(3)
        self.cache[1:] = torch.arange(2).cos()
    return y * self.cache


@functools.cache
def table(size):
    return torch.arange(size)


def with_a_cached_function(self, y):
    return y * table(3)


def keeping_the_last(self, y):
    self.last = y
    return y


def at_a_rate_of_zero(self, y):
    return -y if np.random.uniform(0, 1) < 0.0 or random.random() >= 1 else y


def with_a_fixed_seed(self, y):
    return y * float(np.random.default_rng(3).integers(2, 100))


def job(function):
    state = {"calls": 0, "seen": [], "cache": None, "last": 0.0, "ticks": itertools.count(1)}
    state |= {"generator": np.random.default_rng(0), "counts": np.zeros(2)}
    return Job(lambda self, x: function(self, self.dense(x)).square().mean(), **state)


CHANGING = [warming_up, much_later, now_and_then, in_stairs, in_a_global, from_an_iterator, carrying_a_tensor]
DRAWING = [rarely, choosing, masking, with_a_generator, with_a_fresh_generator]
REFUSED = dict.fromkeys([*CHANGING, in_an_array, caching_a_weight], "keep it in a buffer") | {
    seeding: "seeds PyTorch's generator"
}
REFUSED |= dict.fromkeys(DRAWING, "draw it with torch.rand")


@pytest.mark.parametrize("function", REFUSED)
def test_what_changes_a_later_step_is_refused_at_its_line(function, tmp_path):
    lines, first = inspect.getsourcelines(function)
    line = first + next(place for place, text in enumerate(lines) if text.endswith("# here\n"))
    model, states = job(function), repr((random.getstate(), np.random.get_state()))
    with pytest.raises(epl.ExportError, match=rf"^{__file__}:{line}:\d+: .*{REFUSED[function]}"):
        export(model, tmp_path)
    assert (model.calls, model.cache, model.last, calls) == (0, None, 0.0, 0)
    assert repr((random.getstate(), np.random.get_state())) == states


@pytest.mark.parametrize(
    "function",
    [counting, caching_a_constant, with_a_cached_function, keeping_the_last, at_a_rate_of_zero, with_a_fixed_seed],
)
def test_what_changes_nothing_is_allowed(function, tmp_path):
    model = job(function)
    del model.ticks
    assert_trains_like_pytorch(model, {"x": torch.randn(6, 4)}, tmp_path, tolerance=1e-5)
    assert (model.calls, model.seen, model.cache) == (0, [], None)
