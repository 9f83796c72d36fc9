"""Kernels, and Gaussian processes at inducing points."""

from gpcontrol.gp import kernels
from gpcontrol.gp._sparse import InducingBasis, cholesky, choose_inducing
from gpcontrol.gp.kernels import Kernel
