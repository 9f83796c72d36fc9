"""Recorded runs of a plant: reading them, and putting them on the plant's step."""

from gpcontrol.plant.logs._log import Log
from gpcontrol.plant.logs._read import read_log

__all__ = ["Log", "read_log"]
