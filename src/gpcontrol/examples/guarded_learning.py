"""A learning LQR explores a cart with an unknown drag, and a guard keeps it off the end of its track.

`gpcontrol distill guarded-learning` certifies the guard. Run the file itself to forecast the learner behind it.
"""

import gpcontrol as gpc

plant = gpc.Plant(
    lambda x, u: [x[0] + 0.1 * x[1] + 0.005 * u[0], x[1] + 0.1 * u[0]],
    dt=0.1,
    states={"position": (-1, 1), "speed": (-1, 1)},
    inputs={"force": (-2, 2)},
)
# Not known: a force that depends on the position and the speed, such as a slope and drag.
unknown = gpc.kernels.SquaredExponential(lengthscale=[1, 1], std=0.01, on=[0, 1])
model = gpc.UncertainPlant(plant, kernel=[None, unknown], noise_std=[0.0005, 0.002])

mpc = gpc.MPC(plant, horizon=20, Q=[10, 1], R=[1], margin=0.1, start={"position": (-0.5, 0.5), "speed": (-0.3, 0.3)})
options = {"model": model, "guard": True}

# The learner knows no limits. It is tuned to be quick, and so it goes too fast and overshoots.
learner = gpc.LearningLQR(model, Q=[50, 0.1], R=[1], target={"position": 0.8})

if __name__ == "__main__":
    safe = gpc.distill(mpc, model=model, guard=True, risk=0.01)
    for label, controller in (("alone", learner), ("behind the guard", safe.guarding(learner))):
        result = gpc.forecast(model, controller, x0=[-0.5, 0], steps=100)
        error = abs(result.trajectories[:, -1, 0] - 0.8).mean()
        print(f"The learner {label} breaks a limit with probability {result.violation}, and ends {error:.4f} off.")
