"""Finds the nodes of each region of `torch.utils.checkpoint`, and labels the inputs that it saves."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import ClassVar

import torch.utils.checkpoint

from . import _core, _private, _regions, _roles
from ._places import Location, Places
from ._private import Node
from ._regions import EXACT, SMOOTH, strictest
from ._saved import Saved

_FILE = torch.utils.checkpoint.__file__
_MOST_WAITING = 4096
_MOST_OPEN = 8
# In place, these save a clone of their input, whose node takes the next number and leads nowhere.
_MAY_CLONE = frozenset(("Silu", "Mish", "Hardtanh"))


def saver(caller: FrameType | None) -> str:
    """The function of the checkpoint module that is saving an input, or an empty string."""
    if caller is not None and caller.f_code.co_name in ("apply", "<listcomp>"):
        caller = caller.f_back
    if caller is None or caller.f_code.co_filename != _FILE or caller.f_code.co_name == "backward":
        return ""
    return caller.f_code.co_name


def _records_graph(saver: str) -> bool:
    return saver == "save_inputs" or "without_reentrant" in saver


def _nodes_behind(roots: Iterable[Node], start: int, seen: set[int]) -> Iterator[tuple[int, Node]]:
    """Those numbered from `start` on, each once."""
    ahead = list(roots)
    while ahead:
        node = ahead.pop()
        if node is None or isinstance(node, _private.AccumulateGrad):
            continue
        if (number := _private.sequence_number(node)) >= start and number not in seen:
            seen.add(number)
            yield number, node
            ahead += [edge[0] for edge in node.next_functions]


class _Region:
    """Its nodes have consecutive numbers. One that never turns up may have fed a decision, such as argmax."""

    def __init__(self, start: int) -> None:
        self.start = start
        self.end: int | None = None
        self.inputs: list[weakref.ref[Saved]] = []
        self.role = SMOOTH
        self._met: set[int] = set()

    def meet(self, number: int, node: Node) -> None:
        if self.end is not None and self.start <= number < self.end:
            self._met.add(number)
            if _roles.op_name(type(node)) in _MAY_CLONE and number + 1 < self.end:
                self._met.add(number + 1)
            self.role = strictest((self.role, _regions.role_of(node)))

    def is_whole(self) -> bool:
        return self.end is not None and len(self._met) == self.end - self.start

    def live_inputs(self) -> list[Saved]:
        return [saved for each in self.inputs if (saved := each()) is not None and saved.record]


class Checkpoints:
    """One a thread, as sequence numbers are."""

    # A reentrant checkpoint records no graph until backward, so its first inputs stay exact. Backward may
    # run on another thread.
    _unseen: ClassVar[dict[int, set[Location]]] = {}
    _learnt: ClassVar[dict[Location, str]] = {}

    def __init__(self, places: Places) -> None:
        self._places = places
        self._open: list[_Region] = []
        self._seen: set[int] = set()
        self._since_backward = range(0)  # The numbers taken between the starts of the last two passes.

    def _label(self, saved: Saved, role: str) -> None:
        role = EXACT if saved.location.feeds_forward else role
        _core.label(saved.handle, self._places.place(saved.location, "Checkpoint", "input", role), None)

    def add(self, saved: Saved, saver: str, is_activation: bool) -> None:
        if not is_activation:
            self._label(saved, EXACT)
        elif _records_graph(saver):
            if not self._open or self._open[-1].end is not None:
                self._open.append(_Region(_private.next_sequence_number()))
            self._open[-1].inputs.append(weakref.ref(saved))
        else:
            self._label(saved, self._learnt.get(saved.location, EXACT))
            if saved.location not in self._learnt and len(self._unseen) < _MOST_WAITING:
                self._unseen.setdefault(saved.sequence, set()).add(saved.location)

    def after_save(self, saved: Saved, node: Node, saver: str) -> None:
        """Our hooks run again, so the last region has ended, unless it saves for selective checkpointing."""
        if self._open and (not saver or _records_graph(saver)):
            # The saving node is no part of it. Only `save_inputs` saves without one.
            end = _private.next_sequence_number() if saver == "save_inputs" else saved.sequence
            # Between two inputs of one region, a view whose base has changed gets a new node.
            if not (saver and self._open[-1].end is None and end == self._open[-1].start + 1):
                self._walk((node,), end, _MOST_OPEN)

    def before_backward(self, roots: Iterable[Node]) -> None:
        self._since_backward = range(self._since_backward.stop, _private.next_sequence_number())
        if self._open:
            self._walk(roots, self._since_backward.stop, 0)

    def _walk(self, roots: Iterable[Node], end: int, most_open: int) -> None:
        last = self._open[-1]
        if last.end is None and end > last.start:
            last.end = end
        for number, node in _nodes_behind(roots, self._open[0].start, self._seen):
            for region in self._open:
                region.meet(number, node)
        regions, self._open = self._open, []
        for age, region in enumerate(reversed(regions)):
            inputs = region.live_inputs()
            if inputs and age < most_open and region.role != EXACT and not region.is_whole():
                self._open.insert(0, region)
                continue
            for saved in inputs:
                self._label(saved, region.role if region.is_whole() else EXACT)
        if not self._open:
            self._seen.clear()

    def learn(self, roots: Iterable[Node]) -> None:
        """A backward pass starts inside another, as a reentrant checkpoint's does."""
        node = _private.current_node()
        if node is None or not (locations := self._unseen.pop(_private.sequence_number(node), None)):
            return
        region = _Region(self._since_backward.start)
        region.end = self._since_backward.stop
        for number, each in _nodes_behind(roots, region.start, set()):
            region.meet(number, each)
        role = region.role if region.is_whole() else EXACT
        for location in locations:
            self._learnt[location] = strictest((role, self._learnt.get(location, role)))
