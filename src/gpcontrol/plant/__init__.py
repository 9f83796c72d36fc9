"""The user's model: its signals and limits, its dynamics, its equilibria and the Riccati equation."""

from typing import TYPE_CHECKING

from gpcontrol import lazy
from gpcontrol.plant._signals import Limits, Signals, physical, scaled
from gpcontrol.plant._signature import Blocks, Signature

if TYPE_CHECKING:
    from gpcontrol.plant._elimination import solve_in_pairs
    from gpcontrol.plant._equilibrium import rest_near, towards_rest
    from gpcontrol.plant._lags import Lags, Past, at_rest, pasts
    from gpcontrol.plant._ode import Ode
    from gpcontrol.plant._plant import Plant
    from gpcontrol.plant._riccati import solve_riccati, weights
else:
    __getattr__ = lazy.exports(__name__)
