"""Routines as C99 that calls no library, follows MISRA C:2012, and gives the same bits on every conforming target.

It needs no CasADi, so that loading a saved controller stays quick.
"""

import math
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from gpcontrol import native
from gpcontrol.expr._c import constant
from gpcontrol.expr._elementary import definitions
from gpcontrol.expr._routine import (
    Assign,
    Branch,
    Call,
    Declare,
    Leave,
    Loop,
    Members,
    Note,
    Record,
    Routine,
    Statement,
    nested,
    reached,
)
from gpcontrol.expr._terms import Kind, Storage, Term, View

_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "quotient": "/", "modulo": "%", "and": "&&", "or": "||",
    "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=",
}  # fmt: skip
_CHAINS = ("add", "mul", "and", "or")
_WIDTH = 116
_FEW_TURNS = 4  # Unrolled, so few take little more code, and let a small matrix stay in registers.

FLASH_MACRO = """/* Keeps a table out of an AVR's RAM, in the first 64 KB of its flash. */
#if defined(__FLASH) && !defined(__STRICT_ANSI__) && !defined(__cplusplus)
#define GPCONTROL_FLASH __flash
#else
#define GPCONTROL_FLASH
#endif"""
"""C that defines `GPCONTROL_FLASH`. A plain pointer cannot reach a table that has this qualifier.

`__memx` would reach all of the flash, but gives wrong results with avr-gcc 5.4 under simavr.
"""


def c_source(routines: Sequence[Routine], name: str, precision: str, *, elsewhere: Sequence[Routine] = ()) -> str:
    """C that defines `NAME_routine` for each of `routines`, and all that they call as static functions.

    Routines that are `elsewhere` are called but not defined. The text before this must declare them, and any record.
    """
    defined = reached(routines, elsewhere=elsewhere)
    for label, count in Counter(routine.name for routine in (*defined, *elsewhere)).items():
        if count > 1:
            raise ValueError(f"{count} different routines are called {label}")
    used = {routine: routine.storages() for routine in defined}
    readers = Counter(storage for own in used.values() for storage in own if storage.values is not None)
    writer = _Writer(name, precision, {f"{name}_{routine.name}" for routine in (*defined, *elsewhere)})
    writer.passed = _passed_to_calls(defined)
    parts = [writer.shared(table) for table, count in readers.items() if count > 1]
    for routine in defined:
        tables = [storage for storage in used[routine] if readers[storage] == 1]
        parts.append(writer.routine(routine, used[routine], tables, public=routine in routines))
    return native.render(
        "gpcontrol.expr",
        "routines.c.j2",
        precision=precision,
        flash_macro=FLASH_MACRO,
        table_bytes=sum((2 if _is_short(t) else 4) * (t.size or 0) for t in readers),  # An AVR has only float32.
        elementary=definitions(writer.functions, precision, f"{name}_math"),
        parts=parts,
    )


def c_declaration(routine: Routine, name: str, precision: str) -> str:
    """Its prototype for a header, with no semicolon."""
    return _Writer(name, precision, set()).head(routine)


def c_record(record: Record, name: str, precision: str) -> str:
    """Its `typedef`. Fields with no entries are left out."""
    writer, lines = _Writer(name, precision, set()), []
    for label, (shape, about, kind) in record.fields.items():
        size = math.prod(shape) if isinstance(shape, tuple) else shape
        remark = f" /* {native.comment(about)} */" if about else ""
        if size:
            lines.append(f"    {writer.type(kind)} {label}{'' if shape == () else f'[{size}]'};{remark}\n")
    return f"typedef struct {{\n{''.join(lines)}}} {name}_{record.name};\n"


def _is_short(storage: Storage) -> bool:
    """Whether it is a table of integers that each fit in two bytes."""
    return storage.kind == "int" and storage.values is not None and np.abs(storage.values).max(initial=0) < 2**15


def _is_long(loop: Loop) -> bool:
    """Whether it, or a loop in it, has many turns or a number that is not fixed."""
    return any(
        not each.start.operation == each.stop.operation == "constant"
        or len(range(each.start.operands[0], each.stop.operands[0], each.step)) > _FEW_TURNS
        for each in nested([loop])
        if isinstance(each, Loop)
    )


def _passed_to_calls(routines: Sequence[Routine]) -> set[Storage]:
    calls = (statement for routine in routines for statement in routine.statements() if isinstance(statement, Call))
    return {given.storage for call in calls for given in call.arguments if isinstance(given, View)}


def _comment(text: str, indent: str) -> list[str]:
    lines = textwrap.wrap(native.comment(" ".join(text.split())), _WIDTH - len(indent) - 3, break_long_words=False)
    last = len(lines) - 1
    return [f"{indent}{' *' if k else '/*'} {line}{' */' if k == last else ''}" for k, line in enumerate(lines)]


def _wrapped(line: str, after: str, deeper: str) -> Iterator[str]:
    """Broken where `after` stands, as far as that keeps it within the width."""
    indent = line[: len(line) - len(line.lstrip())] + deeper
    while len(line) > _WIDTH and (cut := line.rfind(after, len(indent), _WIDTH)) > 0:
        yield line[: cut + 1]
        line = indent + line[cut + len(after) :]
    yield line


class _Writer:
    """`functions` gathers the elementary functions that the text calls. Tables that are `passed` stay in RAM."""

    def __init__(self, name: str, precision: str, taken: set[str]) -> None:
        self.name, self.precision, self.functions = name, precision, set[str]()
        self.passed = set[Storage]()
        self._taken, self._labels, self._used = taken, dict[Storage, str](), dict[Storage, None]()

    def type(self, kind: Kind) -> str:
        return {"real": native.C_TYPES[self.precision], "int": "int32_t", "bool": "bool"}[kind]

    def head(self, routine: Routine) -> str:
        arguments = []
        for place, _ in routine.arguments:
            if isinstance(place, Members):
                arguments.append(f"{self.name}_{place.record.name} *{place.name}")
            elif place.size is None:
                arguments.append(f"{self.type(place.kind)} {self._label(place)}")
            else:
                fixed = "" if place.writable else "const "
                arguments.append(f"{fixed}{self.type(place.kind)} {self._label(place)}[{place.size or ''}]")
        result = routine.result
        returned = "void" if result is None else "int" if result.kind == "int" else self.type(result.kind)
        return f"{returned} {self.name}_{routine.name}({', '.join(arguments) or 'void'})"

    def shared(self, table: Storage) -> str:
        return "\n".join(self._table(table, f"{self.name}_{table.name}", "", self._taken))

    def routine(self, routine: Routine, used: dict[Storage, None], tables: list[Storage], *, public: bool) -> str:
        self._used = used
        taken = self._taken | {each.name for each in self._used if each.values is None}
        taken |= {place.name for place, _ in routine.arguments}
        lines = [line for table in tables for line in self._table(table, table.name, "    ", taken)]
        for argument in routine.arguments:
            if not any(storage in self._used for storage in argument.storages):
                place = argument.place
                lines.append(f"    (void){place.name if isinstance(place, Members) else self._label(place)};")
        lines += (part for line in self._block(routine.body, "    ") for part in _wrapped(line, ") ", "    "))
        if (result := routine.result) is not None:
            lines.append(
                f"    return {f'(int){self._operand(result)}' if result.kind == 'int' else self._term(result)};"
            )
        inline = routine.inline and not public
        manner = ("" if public else "static ") + ("GPCONTROL_INLINE" if inline else "GPCONTROL_NOINLINE")
        return "\n".join([*_comment(routine.about, ""), f"{manner} {self.head(routine)}", "{", *lines, "}"])

    def _table(self, table: Storage, label: str, indent: str, taken: set[str]) -> list[str]:
        assert table.values is not None
        while label in taken:
            label += "_"
        taken.add(label)
        self._labels[table] = label
        place = "" if table in self.passed else "GPCONTROL_FLASH "
        kind = "int16_t" if _is_short(table) else self.type(table.kind)
        lines = [*_comment(table.about, indent), f"{indent}static const {place}{kind} {label}[{table.size}] = {{"]
        for row in np.atleast_2d(table.values).reshape(-1, table.values.shape[-1]).tolist():
            numbers = [str(x) if table.kind == "int" else native.literal(x, self.precision) for x in row]
            lines += _wrapped(f"{indent}    {', '.join(numbers)},", ", ", "")
        return [*lines, f"{indent}}};"]

    def _label(self, storage: Storage) -> str:
        return self._labels.get(storage) or storage.name + ("_" if storage.name in self._taken else "")

    def _block(self, body: Sequence[Statement], indent: str) -> Iterator[str]:
        inner = indent + "    "
        for statement in body:
            match statement:
                case Declare(storage, None) if storage in self._used:
                    yield f"{indent}{self.type(storage.kind)} {self._label(storage)}[{storage.size}];"
                case Declare(storage, Term() as value):
                    yield f"{indent}{self._declared(storage)} = {self._term(value)};"
                    if storage not in self._used:
                        yield f"{indent}(void){self._label(storage)};"
                case Assign(target, value):
                    yield f"{indent}{self._term(target)} = {self._term(value)};"
                case Loop():
                    yield from self._loop(statement, indent)
                case Branch(condition, _, taken, otherwise):
                    yield f"{indent}if ({self._term(condition)}) {{"
                    yield from self._block(taken, inner)
                    if otherwise:
                        yield f"{indent}}} else {{"
                        yield from self._block(otherwise, inner)
                    yield f"{indent}}}"
                case Leave(condition):
                    yield from (f"{indent}if ({self._term(condition)}) {{", f"{inner}break;", f"{indent}}}")
                case Call(routine, arguments, result):
                    call = f"{self.name}_{routine.name}({', '.join(map(self._passed, arguments))});"
                    if result is not None and result in self._used:
                        yield f"{indent}{self._declared(result)} = {call}"
                    else:
                        yield f"{indent}{'' if routine.result is None else '(void)'}{call}"
                case Note(text):
                    yield from _comment(text, indent)

    def _declared(self, storage: Storage) -> str:
        return f"{'' if storage.writable else 'const '}{self.type(storage.kind)} {self._label(storage)}"

    def _loop(self, loop: Loop, indent: str) -> Iterator[str]:
        i, stop = loop.counter.name, self._operand(loop.stop)
        if loop.spare is not None:
            yield f"{indent}GPCONTROL_LANES"
        elif _is_long(loop):
            yield f"{indent}GPCONTROL_ROLLED"
        if loop.spare:
            stop = f"GPCONTROL_TURNS({stop}, {self._term(loop.stop + loop.spare)})"
        step = {1: f"++{i}", -1: f"--{i}"}.get(loop.step, f"{i} += {loop.step}")
        going = f"{i} {'<' if loop.step > 0 else '>'} {stop}"
        yield f"{indent}for (int32_t {i} = {self._term(loop.start)}; {going}; {step}) {{"
        yield from self._block(loop.body, indent + "    ")
        yield f"{indent}}}"

    def _passed(self, given: Term | View | Members) -> str:
        if not isinstance(given, View):
            return given.name if isinstance(given, Members) else self._term(given)
        label, offset = self._label(given.storage), self._term(given.offset)
        return "NULL" if not given.size else label if offset == "0" else f"&{label}[{offset}]"

    def _term(self, term: Term) -> str:
        operation, operands = term.operation, term.operands
        if operation == "read":
            label = self._label(operands[0])
            entry = f"{label}[{self._term(operands[1])}]" if len(operands) > 1 else label
            return f"(int32_t){entry}" if _is_short(operands[0]) else entry
        if operation in _INFIX:
            a, b = operands
            chained = operation in _CHAINS and a.operation == operation != b.operation
            left = self._term(a) if chained else self._operand(a)
            return f"{left} {_INFIX[operation]} {self._operand(b)}"
        if operation == "constant":
            if term.kind != "real":
                return str(operands[0]).lower()
            return constant(operands[0], self.precision, lambda word: self._function("from_bits", word))
        if operation == "where":
            return "{} ? {} : {}".format(*map(self._operand, operands))
        if operation in ("neg", "not", "real"):
            sign = {"neg": "-", "not": "!"}.get(operation, f"({self.type(term.kind)})")
            inner = self._operand(operands[0])
            return f"{sign}({inner})" if inner.startswith("-") else sign + inner
        return self._function(operation, ", ".join(map(self._term, operands)))

    def _operand(self, term: Term) -> str:
        text = self._term(term)
        return f"({text})" if term.operation in _INFIX or term.operation == "where" else text

    def _function(self, function: str, operands: str) -> str:
        self.functions.add(function)
        return f"{self.name}_math_{function}({operands})"
