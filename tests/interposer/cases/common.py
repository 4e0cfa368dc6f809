"""How a case is declared, and what several subjects share."""

from __future__ import annotations

import pytest
from models import mlp, rows, step_of

CASES = []


def case(function=None, *, raises=None, stores=True, needs=True):
    def add(function):
        mark = pytest.mark.skipif(not needs, reason="not in this version of PyTorch")
        CASES.append(pytest.param(function, raises, stores, id=function.__name__, marks=mark))
        return function

    return add(function) if function else add


def ordinary_step():
    model = mlp()
    return step_of(model, model(rows()))
