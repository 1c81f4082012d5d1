"""The trainer's variants and frozen weights, on emulated GPUs."""

from end_to_end.variants import check_frozen, check_lengths


def test_variants_are_modules_over_one_arena():
    check_lengths({"devices": 2, "zero.level": "v1"}, target="cuda", arch="sm_90")


def test_frozen_weights_stay_in_16_bits():
    check_frozen({}, target="cuda", arch="sm_90")
