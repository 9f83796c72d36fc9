"""The example `crazyflie` with exact states and no delay. The controller is told `lightness`."""

from gpcontrol.examples.crazyflie import STEPS, mpc_for, plant

mpc = mpc_for(plant.with_sensors())
options = {"steps": STEPS}
