"""Seven masses on stiffening springs between two walls, pushed at three of them: fourteen states."""

from masses import chain

import gpcontrol as gpc

plant = chain(7, pushed=(0, 3, 6))
mpc = gpc.MPC(plant, horizon=20, Q=1, R=0.2, margin=0.03, start=dict.fromkeys(plant.states.names, (-0.6, 0.6)))
