"""From a control law to a small certified controller in C."""

from typing import TYPE_CHECKING

from gpcontrol import lazy

if TYPE_CHECKING:
    from gpcontrol.distillation._distill import distill
    from gpcontrol.distillation._evidence import Evidence, Loops, Slices
    from gpcontrol.distillation._trials import TrialResults
    from gpcontrol.distillation._verdict import CertificationError, Interrupted
    from gpcontrol.distillation._verify import verify
else:
    __getattr__ = lazy.exports(__name__)
