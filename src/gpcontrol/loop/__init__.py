"""The closed loop: its one period, the one controller protocol, and the simulator."""

from typing import TYPE_CHECKING

from gpcontrol import lazy
from gpcontrol.loop._protocol import UPDATE, UPDATE_FLAGS, CompiledFeedback, Feedback, PythonFeedback, Wrapper

if TYPE_CHECKING:
    from gpcontrol.loop._adapters import feedback_of, input_table, is_sequence, recursive_feedback
    from gpcontrol.loop._observed import observed
    from gpcontrol.loop._period import Action, Arrival, Period
    from gpcontrol.loop._residuals import choose_sampler
    from gpcontrol.loop._runs import Ending, Runs, has_sensor_error, limit_names
    from gpcontrol.loop._scenario import Scenario, scenario_at, scenario_of
    from gpcontrol.loop._scoring import Scoring
    from gpcontrol.loop._simulation import ClosedLoop, Lockstep
else:
    __getattr__ = lazy.exports(__name__)
