"""From a control law to a small certified controller in C."""

from typing import TYPE_CHECKING

from gpcontrol import lazy
from gpcontrol.distillation._certificate import Certificate, Claim
from gpcontrol.distillation._codegen import check_name
from gpcontrol.distillation._controller import Controller

if TYPE_CHECKING:
    from gpcontrol.distillation._attempts import CertificationError
    from gpcontrol.distillation._distill import distill
    from gpcontrol.distillation._verify import verify

__all__ = [
    "Certificate",
    "CertificationError",
    "Claim",
    "Controller",
    "check_name",
    "distill",
    "verify",
]

__getattr__ = lazy.exports(
    __name__, {"_attempts": ("CertificationError",), "_distill": ("distill",), "_verify": ("verify",)}
)
