"""The counter-based generator of include/epl/Support/Random.h, in NumPy."""

import numpy as np

GOLDEN = 0x9E3779B97F4A7C15


def mix64(x):
    x %= 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def mix32(x):
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return x ^ x >> 16


def stream_key(seed, step, stream):
    return np.uint64(mix64(mix64(mix64(seed + GOLDEN) + step + GOLDEN) + stream + GOLDEN))


def uniform(key, positions):
    counter = np.asarray(positions).astype(np.uint64) ^ key
    bits = mix32(mix32(counter.astype(np.uint32)) + (counter >> 32).astype(np.uint32))
    return (bits >> 8) / 2**24


def normal(key, positions):
    return np.sqrt(-2 * np.log(1 - uniform(key, 2 * positions))) * np.cos(2 * np.pi * uniform(key, 2 * positions + 1))


def dropout_factors(key, positions, rate):
    return np.where(uniform(key, positions) >= np.float32(rate), 1 / (1 - rate), 0)
