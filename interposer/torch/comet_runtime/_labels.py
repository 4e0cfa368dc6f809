"""Learns which node and field reads each saved tensor, while the forward pass is still running.

A pack hook is told only the tensor. But the node that saves it has the newest sequence number, and once a
later tensor leads back to that node, its fields can be read.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator

from . import _core, _private, _roles
from ._hazards import Hazards
from ._places import Places
from ._private import Node
from ._saved import Saved

_MOST_WAITING = 256  # Nodes. Some never turn up: dead ends, and in-place operators on views.

fields_of: Callable[[type], tuple[str, ...]] = functools.lru_cache(maxsize=4096)(_private.saved_fields)

# By operator: what to call with a node and its fields, once they have their labels.
AFTER_LABELS: dict[str, Callable[[Node, dict[str, object]], None]] = {}


class Peeked(Exception):
    """Ends a read before PyTorch wraps a leaf in a new tensor, whose death would clear the leaf's hooks."""


class Labeller:
    """One a thread, as sequence numbers are."""

    def __init__(self, places: Places) -> None:
        self._places = places
        self._hazards = Hazards(places)
        self._waiting: dict[int, list[weakref.ref[Saved]]] = {}
        self._seen: set[int] = set()
        self.peeked: list[object] | None = None  # While a list, unpack adds to it and restores nothing.

    def expect(self, saved: Saved) -> None:
        self._waiting.setdefault(saved.sequence, []).append(weakref.ref(saved))
        if len(self._waiting) > _MOST_WAITING:
            del self._waiting[next(iter(self._waiting))]
        if len(self._seen) > 64 * _MOST_WAITING:
            self._seen.clear()

    def walk(self, roots: Iterable[Node], unfinished: int | None = None) -> None:
        """Labels what the nodes behind `roots` saved. The node numbered `unfinished` is still being built."""
        oldest = next(iter(self._waiting), None)
        stack = list(roots) if oldest is not None else []
        while stack:
            node = stack.pop()
            if node is None or isinstance(node, _private.AccumulateGrad):
                continue
            number = _private.sequence_number(node)
            if number in self._seen or (oldest is not None and number < oldest):
                continue
            if number != unfinished:
                self._seen.add(number)
                if number in self._waiting:
                    self._label(node, self._waiting.pop(number))
            stack += [edge[0] for edge in node.next_functions]
        self._hazards.settle(unfinished)

    def contents(self, node: Node) -> Iterator[tuple[str, object]]:
        """Each field of a built-in node, with what a pack hook gave for it.

        Before PyTorch 2.10 this runs the unpack hook, so the hook must be known to be ours.
        """
        for field in fields_of(type(node)):
            try:
                found = (
                    _private.packed_in(node, field) if _private.SLOTS_ARE_VISIBLE else self._peek(node, field)
                )
            except RuntimeError:  # An earlier backward pass has freed it.
                continue
            yield from ((field, each) for each in found if each is not None)

    def _peek(self, node: Node, field: str) -> list[object]:
        found: list[object] = []
        self.peeked = found
        try:
            with contextlib.suppress(Peeked):
                _private.saved_value(node, field)
        finally:
            self.peeked = None
        return found

    def _label(self, node: Node, waiting: list[weakref.ref[Saved]]) -> None:
        op = _roles.op_name(type(node))
        if not _private.is_builtin(node):
            for saved in (reference() for reference in waiting):
                if saved is not None and saved.record is not None:
                    _core.label(saved.handle, self._places.place(saved.location, op, "", "opaque"), None)
            return
        if not (_private.SLOTS_ARE_VISIBLE or any(reference() for reference in waiting)):
            return
        tracked = [
            (field, each) for field, each in self.contents(node) if isinstance(each, Saved) and each.record
        ]
        self._hazards.label(node, op, tracked)
        if op in AFTER_LABELS:
            AFTER_LABELS[op](node, dict(self.contents(node)))
