"""The tensor arithmetic of a sample. The extension calls it by these names, as policy/probe/ decides."""

from .errors import (
    add,
    call_in_whole_pass,
    fit,
    guess_carried,
    multiply,
    sums_over_positions,
    zero_unless_finite,
)
from .layouts import as_floats, coordinates, flat, laid_out_as, zeros_as
from .momenta import momentum_of
from .narrowed import Narrowed
from .normalisations import batch_norm_groups, inverse_deviation, layer_norm_groups
from .products import Convolution, FullyConnected, by_feature, half_difference

__all__ = [
    "Convolution",
    "FullyConnected",
    "Narrowed",
    "add",
    "as_floats",
    "batch_norm_groups",
    "by_feature",
    "call_in_whole_pass",
    "coordinates",
    "fit",
    "flat",
    "guess_carried",
    "half_difference",
    "inverse_deviation",
    "laid_out_as",
    "layer_norm_groups",
    "momentum_of",
    "multiply",
    "sums_over_positions",
    "zero_unless_finite",
    "zeros_as",
]
