"""Proves that padding a batch changes none of a function's results.

The function is traced at two shapes: the padded one, and a probe that is no larger than the batch. The graphs must be
the same but for their sizes, which shows that no number or branch in the model's Python depends on those. One pass over
the pair then follows the padding from the inputs, and checks that it never reaches a real element.
"""

from .facts import Axis, Leak
from .proof import Padding, pad_candidates, prove

__all__ = ["Axis", "Leak", "Padding", "pad_candidates", "prove"]
