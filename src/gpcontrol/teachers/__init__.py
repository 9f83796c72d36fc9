"""What distillation learns from.

A *teacher* is a control law that is too slow or too large to ship, together with its task: where runs start, how the
parameters move, and where runs must end. `AbstractTeacher` is all that the rest of gpcontrol knows of one. `Teacher`
makes one of any function, and the MPCs are others.
"""

from typing import TYPE_CHECKING

from gpcontrol import lazy

if TYPE_CHECKING:
    from gpcontrol.teachers._abstract import AbstractTeacher, Labels, Objective, Outcome, signature_of
    from gpcontrol.teachers._draws import Draw, DrawMissions, Missions
    from gpcontrol.teachers._interrupts import interruptible
    from gpcontrol.teachers._resting import CHEAP, COSTLY, Pins, Resting, fitted_rest
    from gpcontrol.teachers._samples import SAMPLES, box_samples
    from gpcontrol.teachers._task import Goal, GoalParts, Watch, traced_with_parameters
    from gpcontrol.teachers._teacher import Teacher
else:
    __getattr__ = lazy.exports(__name__)
