"""Computation as data, in two forms.

A *graph* is a traced function: a straight list of elementary operations. It gives numbers, derivatives and intervals.
A *routine* adds loops, tables, branches and calls. All that ships is written as routines, and its C, its stack and its
work are read from them. `routine_of` and `unrolled` turn each form into the other.
"""

from typing import TYPE_CHECKING

from gpcontrol import lazy
from gpcontrol.expr._budget import operations, stack_bytes
from gpcontrol.expr._builder import Builder, Value
from gpcontrol.expr._c import Graph, c_function, checked_graph, constants_as_data, is_dear
from gpcontrol.expr._elementary import with_elementary
from gpcontrol.expr._integrator import MOST_ITERATIONS, Integrator, implicit_nodes, runge_kutta
from gpcontrol.expr._intervals import MOST_SYMBOLS, TAPE_TYPES, Tape, with_forms
from gpcontrol.expr._long import c_in_pieces
from gpcontrol.expr._parts import needed, operands_of, part_of
from gpcontrol.expr._routine import Field, Members, Record, Routine
from gpcontrol.expr._terms import Operand, Term, Variable, View, apply, every, table, term, total, where
from gpcontrol.expr._traced import routine_of
from gpcontrol.expr._unroll import Entry, Unroller, unrolled
from gpcontrol.expr._writer import FLASH_MACRO, c_declaration, c_record, c_source

if TYPE_CHECKING:
    from gpcontrol.expr._calls import Callee, Lookup, LoopedStep
    from gpcontrol.expr._compiled import compiled
    from gpcontrol.expr._graph import evaluate, from_graph, to_graph
    from gpcontrol.expr._symbols import UntraceableError, call, expression, holds_symbols, symbols
    from gpcontrol.expr._trace import entries_of, returns_truth, trace
else:
    __getattr__ = lazy.exports(__name__)
