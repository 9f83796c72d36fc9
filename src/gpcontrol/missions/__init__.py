"""Ready functions for an MPC's `missions=`: how its parameters move during a run.

`steps` draws jumps, `smooth` draws paths of bounded speed and acceleration, and `recorded` draws stretches of a table.
Each gives a `MissionGenerator`, which is called as `generator(rng, n)`. Generators for different names combine with
`|`, also with a function of your own:

    path = gpc.missions.smooth(plant, ["x_ref", "y_ref"], steps=200, speed=2)
    wind = gpc.missions.steps(plant, "wind", steps=200, hold=(40, 100))
    mpc = gpc.MPC(plant, ..., missions=path.starting_near({"x": "x_ref", "y": "y_ref"}, within=0.1) | wind)
"""

from gpcontrol.missions._generator import MissionGenerator
from gpcontrol.missions._ready import recorded, smooth, steps

__all__ = ["MissionGenerator", "recorded", "smooth", "steps"]
