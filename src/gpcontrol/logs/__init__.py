"""Recorded runs of a plant: reading them, and putting them on the plant's step."""

from gpcontrol.logs._log import Log
from gpcontrol.logs._read import read_log
