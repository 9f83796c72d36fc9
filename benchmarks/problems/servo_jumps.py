"""The example `servo`, with a target that jumps without warning."""

import gpcontrol as gpc
from gpcontrol.examples.servo import plant

jumps = gpc.missions.steps(plant, "target", steps=200, hold=(50, 80))
mpc = gpc.RobustMPC(plant, horizon=20, Q=[10, 1], R=[1], equilibrium=lambda p: {"angle": p[0]}, missions=jumps)
