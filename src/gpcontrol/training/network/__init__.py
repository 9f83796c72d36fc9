"""Training a ridge law on its own closed loops.

`_training` runs the rounds. It turns the teacher's `_plans` into a `_frame` of coordinates and the `_limits` to keep,
writes the loop as a `_world` of expressions, and compiles that with the `_network` into an `_engine`. `_descent` takes
steps with the `_optimiser`, from the starts that the `_curriculum` chooses, and `_checkup` judges the result.
"""

from gpcontrol.training.network._checkup import Checkup
from gpcontrol.training.network._schedule import FEWEST_UNITS, MAX_ARGUMENTS, MAX_INPUTS
from gpcontrol.training.network._training import Training, survey_size
