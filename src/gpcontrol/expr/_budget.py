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
_WORD, _PADDING = 4, 8
# An argument is passed on the stack, and copied from there. A loop has its counter, its end and running addresses.
_ARGUMENT_BYTES, _LOOP_WORDS = 16, 4
# Such a sum becomes part of the instruction that reads an entry.
_FIXED_OFFSET = "int", "add", "constant"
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
        frame, below = _frame_bytes(routine, real), 0
        for function in {part.operation for part in routine.terms()} & {*FUNCTIONS, "finite", "within", "between"}:
            below = max(below, call_depth(function) * (_ELEMENTARY_SLOTS * real + _ELEMENTARY_BYTES))
        for called in (statement.routine for statement in routine.statements() if isinstance(statement, Call)):
            own, deeper = measure(called)
            frame += own if called.inline else 0
            below = max(below, deeper if called.inline else _CALL_BYTES + own + deeper)
        return frame, below

    return 64 * math.ceil((_CALL_BYTES + sum(measure(routine))) / 64)


def _frame_bytes(routine: Routine, real: int) -> int:
    """For the routine's own arguments, arrays, variables and intermediate results."""
    used, size = routine.storages(), _ARGUMENT_BYTES * len(routine.arguments)
    # A compiler may load an entry, or work out an address, once and ahead of a loop.
    kept: set[tuple[Storage, str, int]] = set()
    for part in routine.terms():
        last = part.operands[-1]
        if part.operation == "read":
            if isinstance(last, Term) and last.operation == "constant":
                kept.add((part.operands[0], "entry", last.operands[0]))
        elif part.operation in ("where", "and", "or"):
            size += _CHOICE_SLOTS * (real if part.kind == "real" else _WORD)
        elif part.operation != "constant" and (part.kind, part.operation, last.operation) != _FIXED_OFFSET:
            size += real if part.kind == "real" else _WORD
    for statement in routine.statements():
        match statement:
            case Declare(storage, None) if storage in used:
                size += real * (storage.size or 0) + _PADDING
            case Declare(storage, Term() as value) if storage.writable or value.operation in ("read", "constant"):
                size += real  # Any other name is for a result that was counted above.
            case Loop():
                size += _LOOP_WORDS * _WORD
            case Call(_, arguments, result):
                size += real * (result is not None)
                fixed = [view for view in arguments if isinstance(view, View) and view.offset.operation == "constant"]
                kept |= {(view.storage, "address", view.offset.operands[0]) for view in fixed}
    return size + real * len(kept)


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
