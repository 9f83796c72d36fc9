"""From a teacher to a small certified controller in C: training and certification, joined."""

from gpcontrol.distillation._distill import distill
