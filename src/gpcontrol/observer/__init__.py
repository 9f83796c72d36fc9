"""The estimator between a plant's sensors and its law."""

from typing import TYPE_CHECKING

from gpcontrol import lazy

if TYPE_CHECKING:
    from gpcontrol.observer._design import design_observer
    from gpcontrol.observer._expected import expected, never_undefined
    from gpcontrol.observer._format2 import Format2Observer
    from gpcontrol.observer._healthy import Healthy
    from gpcontrol.observer._observer import Observer
    from gpcontrol.observer._protocol import AbstractObserver
else:
    __getattr__ = lazy.exports(__name__)
