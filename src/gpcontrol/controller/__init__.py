"""What ships: a controller's numbers, its certificate, its file and its exports."""

from gpcontrol.controller._certificate import Certificate, Claim
from gpcontrol.controller._compiled import CompiledFormula
from gpcontrol.controller._controller import Controller
from gpcontrol.controller._export import check_name
from gpcontrol.controller._formula import Formula, Surface

__all__ = ["Certificate", "Claim", "CompiledFormula", "Controller", "Formula", "Surface", "check_name"]
