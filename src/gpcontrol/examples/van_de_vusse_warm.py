"""The Van de Vusse reactor, started warm enough that it can be kept within its limits.

A cold reactor takes in A faster than it converts it. From some 6% of the starts where the MPC of `van-de-vusse`
is feasible, an MPC that looks three times as far ahead finds no way to keep CA within its limit.
"""

import gpcontrol as gpc
from gpcontrol.examples.van_de_vusse import miss, plant

mpc = gpc.MPC(
    plant,
    horizon=20,
    cost=lambda x, u: miss(x),
    terminal_cost=miss,
    terminal_limits=False,
    move_penalty=[0.1 / 100**2, 0.001 / 2000**2],
    start={"TR": (90, 140)},
)
options = {"risk": 0.01}
