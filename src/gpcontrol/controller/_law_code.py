"""What each kind of law hands to the step, and to a proof."""

from typing import NamedTuple

from gpcontrol import expr


class PointSum(NamedTuple):
    """The points of one input, if each has its own length scales.

    Attributes:
        surface: `(z, plane)` returns the plane plus every point.
        point: `(z, j)` returns what point `j` adds.
        table: A column for each point: its weight, its place, then the upper triangle of its metric by rows.
    """

    surface: expr.Routine
    point: expr.Routine
    table: expr.View


class LawCode(NamedTuple):
    """A law as routines.

    Attributes:
        law: From the argument to the input before its limits. If it returns false, the argument was unfamiliar.
        rest: From the parameters to the state and the input that a ridge law is centred on.
        network: From the features of a ridge law to its output, and then to that at the steady state if it is anchored.
        points: For each input of a kernel law. It is None where there are no points, or the user gave the kernel.
    """

    law: expr.Routine
    rest: expr.Routine | None = None
    network: expr.Routine | None = None
    points: tuple[PointSum | None, ...] = ()
