"""Names the place that saves a tensor, from the call stack: its module's path and its source line.

Modules get no hooks, which would slow them and show up in compiled graphs.
"""

from __future__ import annotations

import os
import weakref
from types import FrameType
from typing import NamedTuple

import torch
from torch.nn import Module

from . import _core, _private

_LONGEST_ROUTE = 16  # Frames; the cost of a save must not grow with the depth of the stack.
_MOST_PLACES = 1 << 17
_LIBRARIES = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(__file__) + os.sep)


class Location:
    """One route through the code to an operator, within one module."""

    __slots__ = ("feeds_forward", "module", "places", "roles", "source")

    def __init__(self, module: str, source: str) -> None:
        self.module, self.source = module, source
        self.places: dict[tuple[str, str, str], int] = {}
        # Each operator and field that has been looked at, with the role that replaces its usual one.
        self.roles: dict[tuple[str, str], str | None] = {}
        self.feeds_forward = False  # Whether a pass with `create_graph` reads what it saves.


class _Model:
    """The locations within one outermost module. A later model of the same class takes them over."""

    __slots__ = ("locations", "root")

    def __init__(self) -> None:
        self.root: weakref.ref[Module] | None = None
        self.locations: dict[tuple[object, ...], Location] = {}


class _Member(NamedTuple):
    module: weakref.ref[Module] | None
    model: _Model
    path: str


def _called_module(frame: FrameType) -> Module:
    # Only this frame's locals are read: reading them keeps them alive for as long as the frame lives.
    return frame.f_locals["self"]  # type: ignore[no-any-return]


def _source_line(frame: FrameType | None) -> str:
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return "" if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"


class Places:
    def __init__(self) -> None:
        self._members: dict[int, _Member] = {}
        self._models: dict[str, list[_Model]] = {}
        self._outside = _Member(None, _Model(), "")
        self._count = 0

    def locate(self, start: FrameType | None) -> Location:
        """A module that is called from several lines of its parent is a different place at each."""
        member, frame = None, start
        route: list[int] = []
        for _ in range(_LONGEST_ROUTE):
            if frame is None:
                break
            code = frame.f_code
            if code is _private.MODULE_CALL:
                if member is not None:
                    break
                member = self._known(_called_module(frame)) or self._meet(frame)
                if not member.path:
                    break
            elif code is not _private.MODULE_DISPATCH:
                route += (code.co_firstlineno, frame.f_lasti)
            frame = frame.f_back
        member = member or self._outside
        key = (member.path, *route)
        location = member.model.locations.get(key)
        if location is None:
            location = Location(member.path, _source_line(start))
            if self._count < _MOST_PLACES:
                member.model.locations[key] = location
        return location

    def place(self, location: Location, op: str, field: str, role: str) -> int:
        key = (op, field, role)
        if key not in location.places:
            if self._count >= _MOST_PLACES:
                _core.warn(
                    "places", "the program saves tensors in too many places; new ones are kept exactly"
                )
                return 0
            self._count += 1
            location.places[key] = _core.add_place(*map(_core.text, (location.module, location.source, *key)))
        return location.places[key]

    def _known(self, module: Module) -> _Member | None:
        member = self._members.get(id(module))
        return member if member and member.module and member.module() is module else None

    def _meet(self, frame: FrameType | None) -> _Member:
        """Names a new module after the outermost one that is running."""
        running = []
        while frame is not None:
            if frame.f_code is _private.MODULE_CALL:
                running.append(_called_module(frame))
            frame = frame.f_back
        for root in reversed(running):
            # A module with no state may be made afresh for each call, and goes by its caller's name.
            if self._known(running[0]) is None and _has_state(running[0] if self._known(root) else root):
                self._register(root)
        return next(filter(None, map(self._known, running)), self._outside)

    def _register(self, root: Module) -> None:
        known = self._known(root)
        model, prefix = (known.model, known.path) if known else (self._model_for(root), "")
        for path, module in root.named_modules(prefix=prefix):
            self._members[id(module)] = _Member(weakref.ref(module), model, path)

    def _model_for(self, root: Module) -> _Model:
        self._members = {
            key: each for key, each in self._members.items() if each.module and each.module() is not None
        }
        models = self._models.setdefault(type(root).__qualname__, [])
        model = next((each for each in models if each.root is None or each.root() is None), None)
        if model is None:
            models.append(model := _Model())
        for location in model.locations.values():
            location.roles.clear()
            for place in location.places.values():
                _core.forget_place(place)
        model.root = weakref.ref(root)
        return model


def _has_state(module: Module) -> bool:
    return next(module.children(), None) is not None or next(module.parameters(), None) is not None
