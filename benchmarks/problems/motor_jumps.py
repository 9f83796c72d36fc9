"""The example `motor`, with a demand for current that jumps without warning."""

import gpcontrol as gpc
from gpcontrol.examples.motor import plant

jumps = gpc.missions.steps(plant, "iq_ref", steps=200, hold=(50, 80))
mpc = gpc.RobustMPC(plant, horizon=10, Q=[8, 200], R=0.001, equilibrium=lambda p: {"id": 0, "iq": p[1]}, missions=jumps)
