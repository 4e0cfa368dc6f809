"""Uses of autograd that saved-tensor hooks are known to break. Each returns the tensors to compare."""

from . import changes, graph_lifetime, tensor_kinds, transforms, user_code  # noqa: F401  Each adds its cases.
from .common import CASES

__all__ = ["CASES"]
