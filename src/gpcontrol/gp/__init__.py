"""Kernels, regression and hyperparameters."""

from typing import TYPE_CHECKING

from gpcontrol import lazy
from gpcontrol.gp import kernels
from gpcontrol.gp._sparse import InducingBasis, choose_inducing
from gpcontrol.gp.kernels import Kernel

if TYPE_CHECKING:
    from gpcontrol.gp._regression import GaussianProcess, cholesky

__all__ = ["GaussianProcess", "InducingBasis", "Kernel", "cholesky", "choose_inducing", "kernels"]

__getattr__ = lazy.exports(__name__, {"_regression": ("GaussianProcess", "cholesky")})
