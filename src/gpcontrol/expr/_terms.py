"""The expressions and arrays of a `Routine`.

A *term* is one number: a real, an integer or a truth. Arithmetic and comparisons on terms make larger terms, and `&`,
`|` and `~` join truths. Real arithmetic is never reordered or simplified, so the brackets in Python decide the
rounding. A term is a formula, not a value: it reads its variables at the statement that uses it. `Routine.let` fixes a
value.

A *view* is an array, or a part of one. It is indexed like NumPy's, by Python integers, slices and integer terms.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpcontrol.expr._elementary import FUNCTIONS

Kind = Literal["real", "int", "bool"]

ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "neg": operator.neg,
    "quotient": operator.floordiv, "modulo": operator.mod,
    "lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge, "eq": operator.eq, "ne": operator.ne,
}  # fmt: skip
"""The operations on integers. C and Python agree on `//` and `%` only for numbers that are not negative."""


@dataclass(eq=False, slots=True)
class Storage:
    """A named place. `size` is None for a single number, and a table has its `values`."""

    name: str
    kind: Kind
    size: int | None = None
    writable: bool = False
    values: NDArray[Any] | None = None
    about: str = ""


class Author(Protocol):
    """The routine that an assignment is added to."""

    def assign(self, target: Term, value: Operand) -> None: ...

    def fill(self, target: View, source: View | Sequence[Operand] | Operand) -> None: ...


class Term:
    """An `operation` on `operands`. Those of a "constant" are its number, and of a "read" a storage and any index."""

    __slots__ = ("kind", "operands", "operation")
    __array_ufunc__ = None  # NumPy's numbers then leave arithmetic with a term to the term.

    def __init__(self, operation: str, kind: Kind, *operands: Any) -> None:
        self.operation, self.kind, self.operands = operation, kind, operands

    def __add__(self, other: Operand) -> Term:
        return _arithmetic("add", self, other)

    def __radd__(self, other: float) -> Term:
        return _arithmetic("add", other, self)

    def __sub__(self, other: Operand) -> Term:
        return _arithmetic("sub", self, other)

    def __rsub__(self, other: float) -> Term:
        return _arithmetic("sub", other, self)

    def __mul__(self, other: Operand) -> Term:
        return _arithmetic("mul", self, other)

    def __rmul__(self, other: float) -> Term:
        return _arithmetic("mul", other, self)

    def __truediv__(self, other: Operand) -> Term:
        return Term("div", "real", term(self, "real"), term(other, "real"))

    def __rtruediv__(self, other: float) -> Term:
        return Term("div", "real", term(other, "real"), term(self, "real"))

    def __floordiv__(self, other: Term | int) -> Term:
        return _arithmetic("quotient", term(self, "int"), other)

    def __mod__(self, other: Term | int) -> Term:
        return _arithmetic("modulo", term(self, "int"), other)

    def __neg__(self) -> Term:
        return Term("neg", self.kind, self)

    def __abs__(self) -> Term:
        return apply("fabs", self)

    def __lt__(self, other: Operand) -> Term:
        return Term("lt", "bool", *_alike(self, other))

    def __le__(self, other: Operand) -> Term:
        return Term("le", "bool", *_alike(self, other))

    def __gt__(self, other: Operand) -> Term:
        return Term("gt", "bool", *_alike(self, other))

    def __ge__(self, other: Operand) -> Term:
        return Term("ge", "bool", *_alike(self, other))

    def __eq__(self, other: Operand) -> Term:  # type: ignore[override]
        return Term("eq", "bool", *_alike(self, other))

    def __ne__(self, other: Operand) -> Term:  # type: ignore[override]
        return Term("ne", "bool", *_alike(self, other))

    def __and__(self, other: Term) -> Term:
        return Term("and", "bool", term(self, "bool"), term(other, "bool"))

    def __or__(self, other: Term) -> Term:
        return Term("or", "bool", term(self, "bool"), term(other, "bool"))

    def __invert__(self) -> Term:
        return Term("not", "bool", term(self, "bool"))

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        raise TypeError("a term has no value yet: use `where` or `Routine.when`, and `&`, `|` or `~`")

    def sqrt(self) -> Term:
        return apply("sqrt", self)

    def clamped(self, low: Operand, high: Operand) -> Term:
        """Held within these bounds. NaN becomes `low`."""
        return apply("clamp", self, low, high)

    def is_finite(self) -> Term:
        return Term("finite", "bool", term(self, "real"))

    def within(self, low: Operand, high: Operand) -> Term:
        """Whether a real lies in this closed interval. False for NaN."""
        return Term("within", "bool", *(term(each, "real") for each in (self, low, high)))

    def between(self, low: Operand, high: Operand) -> Term:
        """The same for the open interval."""
        return Term("between", "bool", *(term(each, "real") for each in (self, low, high)))

    def as_real(self) -> Term:
        return Term("real", "real", term(self, "int"))

    def parts(self) -> list[Term]:
        """This term and every term in it."""
        found = [self]
        for part in found:
            for operand in part.operands:
                if isinstance(operand, Term):
                    found.append(operand)
        return found


Operand = Term | float


class Variable(Term):
    """A single number that may be assigned to, by `set`, `+=`, `-=` or `*=`."""

    __slots__ = ("_author",)

    def __init__(self, storage: Storage, author: Author) -> None:
        super().__init__("read", storage.kind, storage)
        self._author = author

    def set(self, value: Operand) -> Variable:
        self._author.assign(self, value)
        return self

    def __iadd__(self, other: Operand) -> Variable:
        return self.set(self + other)

    def __isub__(self, other: Operand) -> Variable:
        return self.set(self - other)

    def __imul__(self, other: Operand) -> Variable:
        return self.set(self * other)


def term(value: Operand, kind: Kind | None = None) -> Term:
    """A term of this kind. A Python integer may stand for a real, but an integer term needs `as_real`."""
    if not isinstance(value, Term):
        number = value.item() if isinstance(value, np.generic) else value
        own: Kind = "bool" if isinstance(number, bool) else "int" if isinstance(number, int) else "real"
        value = Term("constant", own, float(number) if own == "real" else number)
    if kind is None or kind == value.kind:
        return value
    if (value.kind, kind, value.operation) == ("int", "real", "constant"):
        return Term("constant", "real", float(value.operands[0]))
    if (value.kind, kind, value.operation) == ("int", "real", "where"):
        return where(value.operands[0], *(term(choice, "real") for choice in value.operands[1:]))
    raise TypeError(f"a term of the kind {value.kind} stands where one of the kind {kind} is needed")


def _alike(a: Operand, b: Operand) -> tuple[Term, Term]:
    a, b = term(a), term(b)
    kind = "real" if "real" in (a.kind, b.kind) else a.kind
    return term(a, kind), term(b, kind)


def _known(value: Term) -> int | None:
    return int(value.operands[0]) if value.operation == "constant" else None


def _arithmetic(operation: str, first: Operand, second: Operand) -> Term:
    """Integers are simplified, since indices are made of many zeros and ones."""
    a, b = _alike(first, second)
    if a.kind == "real":
        return Term(operation, "real", a, b)
    left, right = _known(term(a, "int")), _known(b)
    if left is not None and right is not None:
        return term(ON_INTEGERS[operation](left, right))
    if left is not None and operation in ("add", "mul"):
        return _arithmetic(operation, b, a)
    if right is not None and operation in ("add", "sub"):
        shift = right if operation == "add" else -right
        if a.operation in ("add", "sub") and (earlier := _known(a.operands[1])) is not None:
            a, shift = a.operands[0], shift + (earlier if a.operation == "add" else -earlier)
        return Term("add" if shift > 0 else "sub", "int", a, term(abs(shift))) if shift else a
    if operation == "mul" and right in (0, 1):
        return a if right else b
    return Term(operation, "int", a, b)


def apply(function: str, *operands: Operand) -> Term:
    """An elementary function by its name in C, such as "exp", "atan2" or "fmax"."""
    if FUNCTIONS[function] != len(operands):
        raise TypeError(f"{function} takes {FUNCTIONS[function]} operand(s)")
    return Term(function, "real", *(term(operand, "real") for operand in operands))


def where(condition: Term, value: Operand, otherwise: Operand) -> Term:
    a, b = _alike(value, otherwise)
    return Term("where", a.kind, term(condition, "bool"), a, b)


def total(terms: Sequence[Operand] | View) -> Term:
    """A sum that is bracketed as a balanced tree, so that few additions wait for one another."""
    parts = list(terms)
    if len(parts) <= 1:
        return term(parts[0] if parts else 0.0)
    half = (len(parts) + 1) // 2
    return total(parts[:half]) + total(parts[half:])


def every(conditions: Sequence[Term]) -> Term:
    return functools.reduce(operator.and_, conditions) if conditions else term(True)


Index = Term | int


@dataclass(frozen=True, eq=False)
class View:
    """Entries of a storage: the one at `(i, j)` lies at `offset + i strides[0] + j strides[1]`.

    `view[i, j]` is a term, and `view[i, j] = value` adds an assignment. `view[a:b] = source` copies another view or a
    list of terms, first entry first, or fills with one term. `row(i)` and `column(j)` are views of a matrix.
    """

    storage: Storage
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: Term
    author: Author | None

    @classmethod
    def of(cls, storage: Storage, shape: tuple[int, ...], author: Author | None) -> View:
        return cls(storage, shape, _strides(shape), term(0), author)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def values(self) -> NDArray[Any]:
        """The numbers of the whole table that this is a view of."""
        if self.storage.values is None:
            raise TypeError(f"{self.storage.name} is no table")
        return self.storage.values

    @property
    def contiguous(self) -> bool:
        return all(n <= 1 or a == b for n, a, b in zip(self.shape, self.strides, _strides(self.shape), strict=True))

    @property
    def T(self) -> View:
        return View(self.storage, self.shape[::-1], self.strides[::-1], self.offset, self.author)

    def reshape(self, *shape: int) -> View:
        if math.prod(shape) != self.size or not self.contiguous:
            raise ValueError(f"this view of {self.storage.name} cannot take the shape {shape}")
        return View(self.storage, shape, _strides(shape), self.offset, self.author)

    def row(self, index: Index) -> View:
        return self._part((index,))

    def column(self, index: Index) -> View:
        return self._part((slice(None), index))

    def window(self, start: Index, count: int) -> View:
        """`view[start : start + count]`, for a `start` that may be a term."""
        offset = self.offset + start * self.strides[0]
        return View(self.storage, (count, *self.shape[1:]), self.strides, offset, self.author)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Term]:
        """Every entry, row by row."""
        return (self[index] for index in np.ndindex(self.shape))

    @overload
    def __getitem__(self, key: Index | tuple[Index, ...]) -> Term: ...

    @overload
    def __getitem__(self, key: slice | tuple[Index | slice, slice] | tuple[slice, Index]) -> View: ...

    def __getitem__(self, key: Any) -> Term | View:
        if type(key) is int and self.strides == (1,) and self.offset.operation == "constant":  # The common case.
            index = Term("constant", "int", self.offset.operands[0] + range(self.shape[0])[key])
            return Term("read", self.storage.kind, self.storage, index)
        part = self._part(key if isinstance(key, tuple) else (key,))
        return part if part.shape else Term("read", self.storage.kind, self.storage, part.offset)

    def __setitem__(self, key: Any, value: View | Sequence[Operand] | Operand) -> None:
        target: Any = self[key]
        if self.author is None:
            raise TypeError(f"the table {self.storage.name} is constant")
        (self.author.fill if isinstance(target, View) else self.author.assign)(target, value)  # type: ignore[arg-type]

    def _part(self, key: tuple[Index | slice, ...]) -> View:
        offset, shape, strides = self.offset, [], []
        whole = [slice(None)] * (len(self.shape) - len(key))
        for index, size, stride in zip([*key, *whole], self.shape, self.strides, strict=True):
            chosen = index if isinstance(index, Term) else range(size)[index]
            if isinstance(chosen, range):
                shape.append(len(chosen))
                strides.append(stride * chosen.step)
                chosen = chosen.start
            offset = offset + term(chosen, "int") * stride
        return View(self.storage, tuple(shape), tuple(strides), offset, self.author)


def _strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[k + 1 :]) for k in range(len(shape)))


def table(name: str, values: ArrayLike, about: str = "") -> View:
    """Constant numbers, which any routine may read. They must be finite. An array of integers stays one."""
    numbers = np.array(values)
    kind: Kind = "int" if numbers.dtype.kind in "iu" else "real"
    numbers = numbers.astype(int if kind == "int" else float)
    return View.of(Storage(name, kind, numbers.size, False, numbers, about), numbers.shape, None)
