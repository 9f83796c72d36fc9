"""Cheap problems for tests, with laws in closed form."""

import numpy as np

import gpcontrol as gpc

QUICK = {"risk": 0.02, "confidence": 0.9, "workers": 1}


def lag(names=("x", "y", "u"), **options):
    """Two stable states, which no input within the limits can push out of theirs."""
    return gpc.Plant(
        lambda x, u, *p: [0.6 * x[0] + 0.2 * x[1], 0.6 * x[1] + 0.1 * u[0]],
        dt=0.1,
        states=dict.fromkeys(names[:2], (-1, 1)),
        inputs={names[2]: (-1, 1)},
        **options,
    )


def wavy(x):
    return np.clip(-0.8 * np.sin(2 * x[0]) - 0.7 * x[1] * (1 + x[0] ** 2), -0.9, 0.9)


def teacher(law=wavy, plant=None, tolerance=0.03, **options):
    return gpc.Teacher(law, plant or lag(), tolerance=tolerance, **options)


def attempt(teacher, **options):
    """The controller, certified or not."""
    try:
        return gpc.distill(teacher, **QUICK | options)
    except gpc.CertificationError as error:
        return error.controller


PROBLEM = """
import numpy as np
import gpcontrol as gpc

plant = gpc.Plant(lambda x, u: [0.6 * x[0] + 0.2 * x[1], 0.6 * x[1] + 0.1 * u[0]], dt=0.1,
                  states={"x": (-1, 1), "y": (-1, 1)}, inputs={"u": (-1, 1)})

def law(x):
    return np.clip(-0.8 * np.sin(2 * x[0]) - 0.7 * x[1] * (1 + x[0] ** 2), -0.9, 0.9)

mpc = gpc.Teacher(law, plant, tolerance=0.03)
options = {"risk": 0.02, "confidence": 0.9, "workers": 1}
"""
