"""A routine as a plain graph, from which come intervals, and CasADi's numbers and derivatives.

The routine is run on symbols. Counters and all that follows from them are plain integers, so loops unroll. A branch on
a symbol runs both sides, and each assignment there becomes a choice between the new value and the old. In the graph,
integers and truths are reals. Real operations stay exactly as they were written, except that a choice turns -0 into 0.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpcontrol.expr._builder import Builder, Value
from gpcontrol.expr._c import Graph
from gpcontrol.expr._elementary import KERNEL_FLOOR
from gpcontrol.expr._routine import Assign, Branch, Call, Declare, Leave, Loop, Members, Routine, Statement
from gpcontrol.expr._terms import ON_INTEGERS, Storage, Term, View

Entry = Value | float
"""A node of the graph, or a number that is known."""

StandIn = Callable[..., tuple[Sequence[Sequence[Entry]], Entry | None]]
"""From the entries of each argument that a routine reads, to those of each that it writes, and to what it returns."""


def unrolled(routine: Routine, precision: str = "float64", *, calls: Mapping[Routine, Any] | None = None) -> Graph:
    """The graph takes each argument that the routine reads. It gives each that it writes, and last what it returns.

    Arguments keep their order, and a record counts as its fields. Each routine in `calls` becomes a call of a CasADi
    function, from all that it reads to the one argument that it writes, or to the leading entries of that.
    """
    read = [each for argument in routine.arguments if argument.use != "output" for each in argument.storages]
    builder = Builder(*(1 if storage.size is None else storage.size for storage in read))
    instead = {each: functools.partial(_called, builder, function) for each, function in (calls or {}).items()}
    written, result = Unroller(builder, precision, instead=instead).call(routine, *builder.inputs)
    outputs = [*written, *([] if result is None else [[result]])]
    return builder.graph(*([builder.value(entry) for entry in output] for output in outputs))


def _called(builder: Builder, function: Any, *read: Sequence[Entry]) -> tuple[list[list[Entry]], None]:
    call = builder.apply(function, *(entry for entries in read for entry in entries))
    return [[builder.apply(index, call) for index in range(function.nnz_out(0))]], None


@dataclass(slots=True)
class _Cells:
    """Where a storage lies: in `entries`, from `offset` on."""

    entries: list[Any]
    offset: Entry = 0


class Unroller:
    """Adds the operations of routines to a graph.

    Args:
        instead: What is run in place of some routines.
        finite: Take every test of being finite for passed. The caller must know that it is.
    """

    def __init__(
        self,
        builder: Builder,
        precision: str,
        *,
        instead: Mapping[Routine, StandIn] | None = None,
        finite: bool = False,
    ) -> None:
        self._builder, self._precision, self._instead, self._finite = builder, precision, instead or {}, finite
        self._places: dict[Storage, _Cells] = {}
        self._active: Entry = True  # Whether the present statement runs.
        self._staying: Entry = True  # Whether the innermost loop has not been left.

    def call(self, routine: Routine, *read: Sequence[Entry]) -> tuple[list[list[Entry]], Entry | None]:
        """As a `StandIn`."""
        given = iter(read)
        arguments = [(each, argument.use) for argument in routine.arguments for each in argument.storages]
        cells = [_Cells([None] * _size(each) if use == "output" else list(next(given))) for each, use in arguments]
        result = self._run(routine, cells)
        written = [place.entries for place, (_, use) in zip(cells, arguments, strict=True) if use != "input"]
        if any(entry is None for entries in written for entry in entries):
            raise ValueError(f"{routine.name} leaves an output unwritten")
        return written, result

    def _run(self, routine: Routine, cells: Sequence[_Cells]) -> Entry | None:
        arguments = [(each, argument.use) for argument in routine.arguments for each in argument.storages]
        self._places |= {storage: place for (storage, _), place in zip(arguments, cells, strict=True)}
        if routine not in self._instead:
            self._block(routine.body)
            return None if routine.result is None else self._value(routine.result)
        read = [[self._read(each, i) for i in range(_size(each))] for each, use in arguments if use != "output"]
        written, result = self._instead[routine](*read)
        for storage, entries in zip((each for each, use in arguments if use != "input"), written, strict=True):
            for i, entry in enumerate(entries):
                self._write(storage, i, entry)
        return result

    def _block(self, body: Sequence[Statement]) -> None:
        for statement in body:
            if self._active is False:
                return
            match statement:
                case Declare(storage, value):
                    self._places[storage] = _Cells([None] * _size(storage) if value is None else [self._value(value)])
                case Assign(target, value):
                    self._write(target.operands[0], self._index(target), self._value(value))
                case Loop():
                    self._loop(statement)
                case Branch(shortcut=True):
                    self._block(statement.body)
                case Branch(condition, _, taken, otherwise):
                    before, staying, holds = self._active, self._staying, self._value(condition)
                    for side, chosen in ((taken, holds), (otherwise, self._apply("not", holds))):
                        self._active = self._apply("and", before, chosen)
                        self._block(side)
                    self._active = before if self._staying is staying else self._apply("and", before, self._staying)
                case Leave(condition):
                    stays = self._apply("not", self._apply("and", self._active, self._value(condition)))
                    self._active, self._staying = (self._apply("and", a, stays) for a in (self._active, self._staying))
                case Call(routine, arguments, result):
                    returned = self._run(routine, [cells for given in arguments for cells in self._cells(given)])
                    if result is not None:
                        self._places[result] = _Cells([returned])

    def _loop(self, loop: Loop) -> None:
        outside, self._staying = (self._active, self._staying), True
        for turn in range(self._value(loop.start), self._value(loop.stop), loop.step):
            self._places[loop.counter] = _Cells([turn])
            self._block(loop.body)
        self._active, self._staying = outside

    def _cells(self, given: Term | View | Members) -> list[_Cells]:
        if isinstance(given, Members):
            return [self._places[storage] for storage in given.storages]
        if isinstance(given, Term):
            return [_Cells([self._value(given)])]
        whole = self._place(given.storage)
        return [_Cells(whole.entries, self._integers("add", whole.offset, self._value(given.offset)))]

    def _place(self, storage: Storage) -> _Cells:
        if storage not in self._places and storage.values is not None:
            self._places[storage] = _Cells(storage.values.ravel().tolist())
        return self._places[storage]

    def _index(self, read: Term) -> Entry:
        return self._value(read.operands[1]) if len(read.operands) > 1 else 0

    def _candidates(self, storage: Storage, index: Entry) -> tuple[list[Any], list[tuple[int, Entry]]]:
        """The entries, and each position that an index may mean, with the condition under which it does."""
        place = self._place(storage)
        if not isinstance(index, Value) and not 0 <= index < _size(storage):
            raise IndexError(f"{storage.name} has no entry {index}")
        position = self._integers("add", place.offset, index)
        if isinstance(position, Value):
            return place.entries, [(k, self._apply("eq", position, k)) for k in range(len(place.entries))]
        return place.entries, [(position, True)]

    def _read(self, storage: Storage, index: Entry) -> Any:
        entries, candidates = self._candidates(storage, index)
        value = None
        for k, condition in candidates:
            value = self._choose(condition, entries[k], value)
        if value is None:
            raise ValueError(f"{storage.name} is read before it is written")
        return value

    def _write(self, storage: Storage, index: Entry, value: Entry) -> None:
        entries, candidates = self._candidates(storage, index)
        for k, condition in candidates:
            entries[k] = self._choose(self._apply("and", self._active, condition), value, entries[k])

    def _value(self, term: Term) -> Any:
        operation, operands = term.operation, term.operands
        if operation == "constant":
            return operands[0]
        if operation == "read":
            return self._read(operands[0], self._index(term))
        first = self._value(operands[0])
        if not isinstance(first, Value):  # As in C, a side that is not chosen is not read.
            if operation == "where":
                return self._value(operands[1 if first else 2])
            if operation == ("or" if first else "and"):
                return bool(first)
        values = [first, *map(self._value, operands[1:])]
        return (self._integers if operands[0].kind == "int" else self._apply)(operation, *values)

    def _integers(self, operation: str, *values: Entry) -> Any:
        if operation in ON_INTEGERS and not any(isinstance(value, Value) for value in values):
            return ON_INTEGERS[operation](*values)
        return self._apply(operation, *values)

    def _apply(self, operation: str, *values: Any) -> Any:
        apply, a, b = self._builder.apply, values[0], values[-1]
        match operation:
            case "and" | "or" if not (isinstance(a, Value) and isinstance(b, Value)):
                known, other = (b, a) if isinstance(a, Value) else (a, b)
                return other if bool(known) == (operation == "and") else bool(known)
            case "not" if not isinstance(a, Value):
                return not a
            case "where":
                return self._choose(*values)
            case "gt" | "ge":
                return apply("lt" if operation == "gt" else "le", b, a)
            case "within" | "between":
                test = "le" if operation == "within" else "lt"
                return apply("and", apply(test, values[1], a), apply(test, a, b))
            case "real":
                return a
            case "quotient":
                return apply("floor", apply("div", a, b))
            case "modulo":
                return apply("fmod", a, b)
            case "finite":
                return self._finite or apply("lt", apply("fabs", a), math.inf)
            case "clamp":
                return self._builder.value(a).clamped(*values[1:])
            case "kernel_exp":
                return apply("exp", apply("fmax", a, KERNEL_FLOOR[self._precision]))
            case "kernel_asin":
                return apply("asin", self._builder.value(a).clamped(-1, 1))
        return apply(operation, *values)

    def _choose(self, condition: Entry, value: Any, otherwise: Any) -> Any:
        """An entry that was never written is None. No run reads it, so the other side may stand for it."""
        if not isinstance(condition, Value):
            return value if condition else otherwise
        if value is None or otherwise is None or value == otherwise:
            return otherwise if value is None else value
        apply = self._builder.apply
        return apply("if_else_zero", condition, value) + apply("if_else_zero", apply("not", condition), otherwise)


def _size(storage: Storage) -> int:
    return 1 if storage.size is None else storage.size
