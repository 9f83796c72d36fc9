"""What distillation learns from: the protocol that every teacher follows, and any function as a teacher."""

from typing import TYPE_CHECKING

from gpcontrol import lazy

if TYPE_CHECKING:
    from gpcontrol.teachers._interrupts import interruptible
    from gpcontrol.teachers._protocol import AbstractTeacher, Goal, Labels, Objective, Outcome
    from gpcontrol.teachers._rest import Interpolant, closed_step
    from gpcontrol.teachers._samples import SAMPLES, box_samples
    from gpcontrol.teachers._task import Draw
    from gpcontrol.teachers._teacher import Teacher
else:
    __getattr__ = lazy.exports(__name__)
