"""What ships: a controller's numbers, its routines, its certificate and its file."""

from gpcontrol.controller._certificate import Certificate
from gpcontrol.controller._check import STAGES, Check
from gpcontrol.controller._compiled import CompiledFormula
from gpcontrol.controller._compiled_check import CompiledCheck
from gpcontrol.controller._compiled_guard import CompiledGuard
from gpcontrol.controller._controller import Controller
from gpcontrol.controller._entry_points import c_context, entry_points
from gpcontrol.controller._findings import Claim
from gpcontrol.controller._formula import Formula
from gpcontrol.controller._guard import Guard, Intervention
from gpcontrol.controller._law_code import PointSum
from gpcontrol.controller._polynomial import Polynomial
from gpcontrol.controller._projection import Projection
from gpcontrol.controller._ridge import ROUNDING, VECTOR, RidgeLaw
from gpcontrol.controller._run import Run
from gpcontrol.controller._step import StepCode
from gpcontrol.controller._surfaces import KernelLaw, Surface
from gpcontrol.controller._tested_on import model_facts
from gpcontrol.controller._update import first_memory
