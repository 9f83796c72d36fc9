"""A routine: the one form in which shipped computation is written. Its C, stack, work and graph are all read from it.

A routine is built by running Python that adds statements to it:

    r = Routine("product", "y = A x. Returns whether y is finite.")
    x, y = r.input("x", 3), r.output("y", 2)
    A = table("A", [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])
    sound = r.variable("sound", True)
    for i in r.loop(2):
        y[i] = r.sum(3, lambda j: A[i, j] * x[j])
        sound.set(sound & y[i].is_finite())
    r.returns(sound)

Python runs the body of `r.loop` once, and the loop stands in the C. With `range` in its place, the body is written out
for each turn. Every loop is counted, every array has a fixed size and nothing recurses, so work and stack are bounded.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gpcontrol.expr._terms import Index, Kind, Operand, Storage, Term, Variable, View, term

_WRITTEN_OUT = 8  # A copy of no more entries takes less code, and less time, without a loop.

Shape = int | tuple[int, ...]


class Field(NamedTuple):
    """A member of a `Record`. With the shape `()` it is a single number."""

    shape: Shape
    about: str = ""
    kind: Kind = "real"


@dataclass(frozen=True, eq=False)
class Record:
    """A C struct, `NAME_name`, that the caller keeps between calls."""

    name: str
    fields: Mapping[str, Field]


@dataclass(frozen=True, eq=False)
class Members:
    """A record as a routine sees it: `members["input"]` is a view, and `members.number("count")` a variable."""

    name: str
    record: Record
    views: dict[str, View]
    numbers: dict[str, Variable]

    def __getitem__(self, name: str) -> View:
        return self.views[name]

    def number(self, name: str) -> Variable:
        return self.numbers[name]

    @property
    def storages(self) -> list[Storage]:
        fields = self.record.fields
        return [self.views[name].storage if name in self.views else self.numbers[name].operands[0] for name in fields]


class Argument(NamedTuple):
    """`place` is read by the routine, written by it, or both."""

    place: Storage | Members
    use: Literal["input", "output", "inout"]

    @property
    def storages(self) -> list[Storage]:
        return self.place.storages if isinstance(self.place, Members) else [self.place]


@dataclass(eq=False, slots=True)
class Declare:
    storage: Storage
    value: Term | None = None


@dataclass(eq=False, slots=True)
class Assign:
    target: Term
    value: Term


@dataclass(eq=False)
class Loop:
    """`spare` is None unless the turns are independent lanes. That many more turns may then be run, to no effect."""

    counter: Storage
    start: Term
    stop: Term
    step: int
    spare: int | None = None
    body: list[Statement] = field(default_factory=list)


@dataclass(eq=False)
class Branch:
    condition: Term
    shortcut: bool
    body: list[Statement] = field(default_factory=list)
    otherwise: list[Statement] = field(default_factory=list)


@dataclass(eq=False)
class Leave:
    condition: Term


@dataclass(eq=False)
class Call:
    routine: Routine
    arguments: list[Term | View | Members]
    result: Storage | None


@dataclass(eq=False)
class Note:
    text: str


Statement = Declare | Assign | Loop | Branch | Leave | Call | Note


class Routine:
    """A function that is being written. In C it is `NAME_name`, under the comment `about`.

    An `inline` routine is copied into each caller, which suits a small one on a hot path. Any other is never inlined.
    The stack bound rests on knowing which.
    """

    def __init__(self, name: str, about: str = "", *, inline: bool = False) -> None:
        self.name, self.about, self.inline = name, about, inline
        self.arguments: list[Argument] = []
        self.body: list[Statement] = []
        self.result: Term | None = None
        self._open: list[tuple[list[Statement], set[str]]] = [(self.body, set())]

    def input(self, name: str, shape: Shape, kind: Kind = "real") -> View:
        """The next argument: an array that is only read."""
        return self._argument(name, shape, kind, "input")

    def output(self, name: str, shape: Shape, kind: Kind = "real") -> View:
        """The next argument: an array whose entries are written before they are read."""
        return self._argument(name, shape, kind, "output")

    def inout(self, name: str, shape: Shape, kind: Kind = "real") -> View:
        """The next argument: an array that is changed in place."""
        return self._argument(name, shape, kind, "inout")

    def scalar(self, name: str, kind: Kind = "real") -> Term:
        """The next argument: one number."""
        storage = Storage(self._unused(name), kind)
        self.arguments.append(Argument(storage, "input"))
        return Term("read", kind, storage)

    def record(self, name: str, record: Record) -> Members:
        """The next argument: a pointer to a record."""
        members = Members(self._unused(name), record, {}, {})
        for label, (shape, _, kind) in record.fields.items():
            if shape == ():
                members.numbers[label] = Variable(Storage(f"{members.name}->{label}", kind, None, True), self)
            else:
                members.views[label] = self._array(f"{members.name}->{label}", shape, kind, writable=True)
        self.arguments.append(Argument(members, "inout"))
        return members

    def local(self, name: str, shape: Shape, kind: Kind = "real") -> View:
        """An array on the stack. It holds nothing until it is written."""
        view = self._array(self._unused(name), shape, kind, writable=True)
        self._add(Declare(view.storage))
        return view

    def variable(self, name: str, value: Operand) -> Variable:
        """A number that may change. It has the kind of its first value, so a real starts from 0.0 and not from 0."""
        value = term(value)
        storage = Storage(self._unused(name), value.kind, None, True)
        self._add(Declare(storage, value))
        return Variable(storage, self)

    def let(self, name: str, value: Operand) -> Term:
        """The value that a term has now, computed once."""
        value = term(value)
        storage = Storage(self._unused(name), value.kind)
        self._add(Declare(storage, value))
        return Term("read", value.kind, storage)

    def assign(self, target: Term, value: Operand) -> None:
        if target.operation != "read" or not target.operands[0].writable:
            raise TypeError("only a variable, or an entry of an array that is no input, can be assigned to")
        self._add(Assign(target, term(value, target.kind)))

    def fill(self, target: View, source: View | Sequence[Operand] | Operand) -> None:
        """What `target[:] = source` does."""
        if isinstance(source, View) and source.shape != target.shape:
            raise ValueError(f"the shape {source.shape} does not fit the shape {target.shape} of {target.storage.name}")
        if isinstance(source, Sequence) or target.size <= _WRITTEN_OUT:
            values = list(source) if isinstance(source, Sequence | View) else [source] * target.size
            for entry, value in zip(target, values, strict=True):
                self.assign(entry, value)
            return
        for i in self.loop(len(target)):
            target[i] = source[i] if isinstance(source, View) else source

    def loop(self, start: Index, stop: Index | None = None, step: int = 1) -> Iterator[Term]:
        """Counts as `range` does. The bounds may depend on the counters of outer loops, and on nothing else."""
        start, stop = (0, start) if stop is None else (start, stop)
        return self._loop(term(start, "int"), term(stop, "int"), step, None)

    def lanes(self, count: int, *, spare: int = 0) -> Iterator[Term]:
        """A loop whose turns are independent, and which a compiler should vectorise and not unroll.

        A processor that has vectors also runs `spare` more turns, to fill one. Nothing may use their results.
        """
        return self._loop(term(0), term(count), 1, spare)

    def leave_if(self, condition: Term) -> None:
        """End the innermost loop early. MISRA C advises at most one such exit for a loop."""
        self._add(Leave(term(condition, "bool")))

    def sum(
        self, count: Index | tuple[Index, Index], each: Callable[[Term], Operand], *, start: Operand = 0.0
    ) -> Variable:
        """`start + each(0) + each(1) + ...` in a loop, added in this order. `count` may be `(first, stop)`."""
        result = self.variable("sum", term(start, "real"))
        for index in self.loop(*count) if isinstance(count, tuple) else self.loop(count):
            result += each(index)
        return result

    def when(self, condition: Term, *, shortcut: bool = False) -> contextlib.AbstractContextManager[None]:
        """The statements in this `with` block run only if the condition holds.

        With `shortcut`, they would change nothing otherwise, and are skipped only for speed. The graph always runs
        them.
        """
        branch = Branch(term(condition, "bool"), shortcut)
        self._add(branch)
        return self._inside(branch.body)

    def otherwise(self) -> contextlib.AbstractContextManager[None]:
        """The other side of the `when` block that has just ended."""
        branch = self._open[-1][0][-1]
        if not isinstance(branch, Branch) or branch.shortcut or branch.otherwise:
            raise TypeError("`otherwise` must follow a `when` block")
        return self._inside(branch.otherwise)

    def call(self, routine: Routine, *arguments: Operand | View | Members) -> None:
        """Run another routine. An array is passed as a contiguous view of the size that the routine takes."""
        self._add(Call(routine, _passed(routine, arguments), None))

    def result_of(self, name: str, routine: Routine, *arguments: Operand | View | Members) -> Term:
        """Run another routine, and give this name to what it returns."""
        if routine.result is None:
            raise TypeError(f"{routine.name} returns nothing")
        storage = Storage(self._unused(name), routine.result.kind)
        self._add(Call(routine, _passed(routine, arguments), storage))
        return Term("read", storage.kind, storage)

    def note(self, text: str) -> None:
        """A comment in the C."""
        self._add(Note(text))

    def returns(self, value: Operand) -> Routine:
        """The routine's last statement, and its only exit."""
        if len(self._open) > 1:
            raise TypeError("a routine returns only at its end")
        self.result = term(value)
        return self

    def statements(self) -> Iterator[Statement]:
        """Every statement, however deep it stands."""
        return nested(self.body)

    def terms(self) -> Iterator[Term]:
        """Every term of every statement, with all its parts."""
        whole = itertools.chain.from_iterable(map(terms_of, self.statements()))
        for each in itertools.chain(whole, [] if self.result is None else [self.result]):
            yield from each.parts()

    def storages(self) -> dict[Storage, None]:
        """All that it reads, assigns to or passes on, in a fixed order."""
        used = {part.operands[0]: None for part in self.terms() if part.operation == "read"}
        for call in (statement for statement in self.statements() if isinstance(statement, Call)):
            used |= {given.storage: None for given in call.arguments if isinstance(given, View) and given.size}
            used |= {each: None for given in call.arguments if isinstance(given, Members) for each in given.storages}
        return used

    def _argument(self, name: str, shape: Shape, kind: Kind, use: Literal["input", "output", "inout"]) -> View:
        view = self._array(self._unused(name), shape, kind, writable=use != "input")
        self.arguments.append(Argument(view.storage, use))
        return view

    def _array(self, name: str, shape: Shape, kind: Kind, *, writable: bool) -> View:
        sizes = tuple(map(int, shape)) if isinstance(shape, tuple) else (int(shape),)
        return View.of(Storage(name, kind, math.prod(sizes), writable), sizes, self)

    def _loop(self, start: Term, stop: Term, step: int, spare: int | None) -> Iterator[Term]:
        loop = Loop(Storage("", "int"), start, stop, step, spare)
        if start.operation == stop.operation == "constant" and not range(start.operands[0], stop.operands[0], step):
            return
        self._add(loop)
        with self._inside(loop.body):
            loop.counter.name = self._unused(next((name for name in "ijkmn" if not self._visible(name)), "i"))
            yield Term("read", "int", loop.counter)

    @contextlib.contextmanager
    def _inside(self, body: list[Statement]) -> Iterator[None]:
        self._open.append((body, set()))
        yield
        self._open.pop()

    def _add(self, statement: Statement) -> None:
        if self.result is not None:
            raise TypeError(f"{self.name} has returned already")
        self._open[-1][0].append(statement)

    def _visible(self, name: str) -> bool:
        return any(name in names for _, names in self._open)

    def _unused(self, wanted: str) -> str:
        """A name that hides no other."""
        name, count = wanted, 1
        while self._visible(name):
            count += 1
            name = f"{wanted}_{count}"
        self._open[-1][1].add(name)
        return name


def _passed(routine: Routine, given: Sequence[Operand | View | Members]) -> list[Term | View | Members]:
    passed: list[Term | View | Members] = []
    for (place, use), value in zip(routine.arguments, given, strict=True):
        if isinstance(place, Members):
            fits = isinstance(value, Members) and value.record.fields == place.record.fields
        elif place.size is None:
            fits = not isinstance(value, View | Members)
        else:
            fits = (
                isinstance(value, View)
                and (value.size, value.storage.kind) == (place.size, place.kind)
                and value.contiguous
                and (use == "input" or value.storage.writable)
                and (place.kind != "int" or value.storage.values is None)  # Such a table may be stored more narrowly.
            )
        if not fits:
            raise TypeError(f"{routine.name} cannot take what it was given for {place.name}")
        passed.append(value if isinstance(value, View | Members) else term(value, getattr(place, "kind", None)))
    return passed


def nested(body: Sequence[Statement]) -> Iterator[Statement]:
    """These statements, and all that stand within them."""
    for statement in body:
        yield statement
        if isinstance(statement, Loop | Branch):
            yield from nested(statement.body)
        if isinstance(statement, Branch):
            yield from nested(statement.otherwise)


def terms_of(statement: Statement) -> list[Term]:
    """The terms that a statement itself evaluates."""
    match statement:
        case Declare(value=Term() as value):
            return [value]
        case Assign(target, value):
            return [target, value]
        case Loop(start=start, stop=stop):
            return [start, stop]
        case Branch(condition) | Leave(condition):
            return [condition]
        case Call(arguments=arguments):
            return [a.offset if isinstance(a, View) else a for a in arguments if not isinstance(a, Members)]
    return []


def reached(routines: Sequence[Routine], *, elsewhere: Sequence[Routine] = ()) -> list[Routine]:
    """These routines and all that they call, each after those that it calls. It does not enter those `elsewhere`."""
    found: dict[Routine, None] = {}

    def visit(routine: Routine) -> None:
        if routine not in found and routine not in elsewhere:
            for statement in routine.statements():
                if isinstance(statement, Call):
                    visit(statement.routine)
            found[routine] = None

    for routine in routines:
        visit(routine)
    return list(found)
