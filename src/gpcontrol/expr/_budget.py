"""What one call of a routine takes at worst: bytes of stack, and operations.

The stack is counted as if no value were ever kept in a register. Each array, variable and intermediate result of a
routine has a slot of its own, and an inline routine has its slots again at each call. To that frame comes the deepest
of the routines that it calls, which are never inlined. No compiler is bound by this, so the tests measure real builds.
"""

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from gpcontrol.expr._elementary import FUNCTIONS, call_depth
from gpcontrol.expr._routine import Branch, Call, Declare, Loop, Routine, Statement, nested, terms_of
from gpcontrol.expr._terms import ON_INTEGERS, Storage, Term, View

# For each call: the return address, the registers that a Cortex-M4F saves (100 bytes), and alignment.
_CALL_BYTES = 128
_POINTER_BYTES = 8
# An unoptimised build keeps both sides of a choice, and the result.
_CHOICE_SLOTS = 3
# The variables and intermediate results of one elementary function that are alive at once, and the bytes that it saves.
_ELEMENTARY_SLOTS, _ELEMENTARY_BYTES = 16, 32
# What an elementary function counts as, unless processors have an instruction or two for it.
_SERIES_OPERATIONS = 40
_SIMPLE = ("sqrt", "fabs", "fmin", "fmax", "sign", "copysign", "clamp")


def stack_bytes(routine: Routine, precision: str) -> int:
    """The most stack that a call takes on a 32-bit processor, rounded up to a multiple of 64."""
    real = np.dtype(precision).itemsize

    @functools.cache
    def measure(routine: Routine) -> tuple[int, int]:
        """Its own frame, and the most that the calls from that frame add."""
        frame, below = 2 * _POINTER_BYTES * len(routine.arguments), 0
        places: set[tuple[object, ...]] = set()
        for part in routine.terms():
            if part.operation == "read" and len(part.operands) > 1:
                storage, index = part.operands
                if index.operation == "constant":  # A compiler may load such an entry once, ahead of a loop.
                    places.add((storage, index.operands[0]))
            elif part.operation not in ("read", "constant"):
                slots = _CHOICE_SLOTS if part.operation in ("where", "and", "or") else 1
                frame += slots * (real if part.kind == "real" else 4)
            if part.operation in FUNCTIONS or part.operation in ("finite", "within", "between"):
                below = max(below, call_depth(part.operation) * (_ELEMENTARY_SLOTS * real + _ELEMENTARY_BYTES))
        for statement in routine.statements():
            if isinstance(statement, Declare) and (statement.storage.size or statement.storage.writable):
                frame += real * (statement.storage.size or 1) + _POINTER_BYTES
            elif isinstance(statement, Declare) and statement.value is not None:
                frame += real * (statement.value.operation in ("read", "constant"))  # Others are counted above.
            elif isinstance(statement, Loop):
                frame += 2 * _POINTER_BYTES
            elif isinstance(statement, Call):
                own, deeper = measure(statement.routine)
                frame += real * (statement.result is not None) + own * statement.routine.inline
                for view in (given for given in statement.arguments if isinstance(given, View)):
                    if view.offset.operation == "constant":
                        places.add((view.storage, "address", view.offset.operands[0]))
                below = max(below, deeper if statement.routine.inline else _CALL_BYTES + own + deeper)
        return frame + real * len(places), below

    return 64 * math.ceil((_CALL_BYTES + sum(measure(routine))) / 64)


def operations(routine: Routine) -> int:
    """The most operations on reals that a call takes: no loop ends early, and each branch takes its dearer side."""

    @functools.cache
    def of_routine(routine: Routine) -> int:
        return of_body(routine.body, {}) + (0 if routine.result is None else _operations(routine.result))

    @functools.cache
    def own(statement: Statement) -> int:
        return sum(map(_operations, terms_of(statement)))

    @functools.cache
    def uneven(loop: Loop) -> bool:
        """Whether the length of an inner loop depends on this one's counter."""
        bounds = [bound for inner in nested(loop.body) if isinstance(inner, Loop) for bound in terms_of(inner)]
        return any(part.operands[0] is loop.counter for bound in bounds for part in bound.parts())

    def of_body(body: Sequence[Statement], counters: Mapping[Storage, int]) -> int:
        count = sum(map(own, body))
        for statement in body:
            if isinstance(statement, Call):
                count += of_routine(statement.routine)
            elif isinstance(statement, Branch):
                count += max(of_body(statement.body, counters), of_body(statement.otherwise, counters))
            elif isinstance(statement, Loop):
                turns = range(_count(statement.start, counters), _count(statement.stop, counters), statement.step)
                if uneven(statement):
                    count += sum(of_body(statement.body, {**counters, statement.counter: turn}) for turn in turns)
                else:
                    count += len(turns) * of_body(statement.body, counters)
        return count

    return of_routine(routine)


def _operations(term: Term) -> int:
    return sum(
        _SERIES_OPERATIONS if part.operation in FUNCTIONS and part.operation not in _SIMPLE else 1
        for part in term.parts()
        if part.operation not in ("read", "constant") and part.operands[-1].kind == "real"
    )


def _count(bound: Term, counters: Mapping[Storage, int]) -> int:
    if bound.operation == "constant":
        return int(bound.operands[0])
    if bound.operation != "read":
        return int(ON_INTEGERS[bound.operation](*(_count(operand, counters) for operand in bound.operands)))
    storage, *index = bound.operands
    if storage.values is not None:
        return int(storage.values.flat[_count(index[0], counters)])
    if storage not in counters:
        raise ValueError(f"a loop's length depends on {storage.name}: count to the most, and use `leave_if`")
    return counters[storage]
