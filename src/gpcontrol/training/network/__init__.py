"""Training a ridge law on its own closed loops.

The teacher's `_plans` give the `_normalisation` in which the `_network` works, and the `_margins` that it keeps. The
`_training_loop` puts the network into the loop's period, and the `_engine` compiles that with its slopes. `_descent`
takes steps with the `_optimiser`, on `_lessons` and on the runs that the `_curriculum` chooses, and `_validation`
judges the result. `_stages` are these as steps from one state of training to the next, and the `_trainer` composes
them into `_rounds`. Every number that decides how hard it tries is in `_settings`.
"""

from gpcontrol.training.network._settings import FEWEST_UNITS, MAX_ARGUMENTS, MAX_INPUTS, NetworkSettings, survey_size
from gpcontrol.training.network._trainer import NetworkTrainer
from gpcontrol.training.network._validation import Validation
