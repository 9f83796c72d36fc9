"""Proving from which starts a compiled controller keeps every limit for ever, reaches the goal and stays there.

`_arithmetic` reads the shipped step, and `_flow` bounds where the closed loop takes a whole cell of starts.
`_invariant_sets` finds small sets that runs always return to, and `_search` proves the cells that reach one. Simulation
guides both, but only `_flow` ever makes a cell count as proved.
"""

from typing import TYPE_CHECKING

from gpcontrol import lazy

if TYPE_CHECKING:
    from gpcontrol.proof._plot import draw_proof
    from gpcontrol.proof._prove import prove
    from gpcontrol.proof._result import Proof
else:
    __getattr__ = lazy.exports(__name__)
