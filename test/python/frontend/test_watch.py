"""What the export takes for state of the model's Python, and so traces further steps for."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import torch

from epl.pytorch.python_state import Watch


def test_only_the_tracing_thread_counts():
    def work():
        return time.time() + random.random()

    watch = Watch(torch.nn.Identity())
    with ThreadPoolExecutor(1) as other, watch.watching():
        other.submit(work).result()
        assert not watch.has_hidden_state
        assert not watch.draws
        work()
    assert watch.has_hidden_state
    assert watch.draws
