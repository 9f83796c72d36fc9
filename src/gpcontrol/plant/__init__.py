"""The user's model: its signals and limits, its dynamics and its equilibria."""

from typing import TYPE_CHECKING

from gpcontrol import lazy
from gpcontrol.plant._signals import Limits, Signals, Signature

if TYPE_CHECKING:
    from gpcontrol.plant._plant import Plant
else:
    __getattr__ = lazy.exports(__name__)
