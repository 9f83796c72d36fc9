"""Adapters for do-mpc, python-control and CasADi."""

from typing import TYPE_CHECKING

from gpcontrol import lazy

if TYPE_CHECKING:
    from gpcontrol.interop._casadi import to_casadi
    from gpcontrol.interop._control import from_control, to_control
    from gpcontrol.interop._dompc import from_do_mpc
    from gpcontrol.interop._nlp import NlpTeacher
    from gpcontrol.interop._opti import from_opti
else:
    __getattr__ = lazy.exports(__name__)

__all__ = ["from_control", "from_do_mpc", "from_opti", "to_casadi", "to_control"]
