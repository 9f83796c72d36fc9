"""A Crazyflie that flies a path which it knows ahead, with noisy sensors, a delay and an unknown payload."""

import numpy as np

import gpcontrol as gpc

DT, HORIZON, STEPS = 0.025, 30, 200
MASS, THRUST, GRAVITY = 0.03, 0.023, 9.81  # RotorPy's constants, with rotor speeds in 1,000 rad/s
ROTORS = ["n1", "n2", "n3", "n4"]


def crazyflie(state, u, parameters):
    """The attitude is a unit quaternion, and `p`, `q` and `r` are the rates in the drone's own frame."""
    _, _, _, vx, vy, vz, qw, qx, qy, qz, p, q, r = state[:13]
    speeds, lightness = state[13:], parameters[3]
    f1, f2, f3, f4 = THRUST * speeds**2
    lift = lightness * (f1 + f2 + f3 + f4) / MASS
    return [
        vx,
        vy,
        vz,
        lift * 2 * (qx * qz + qw * qy) - 0.245 * vx,
        lift * 2 * (qy * qz - qw * qx) - 0.245 * vy,
        lift * (1 - 2 * (qx**2 + qy**2)) - GRAVITY - 0.18 * vz,
        (-qx * p - qy * q - qz * r) / 2,
        (qw * p + qy * r - qz * q) / 2,
        (qw * q + qz * p - qx * r) / 2,
        (qw * r + qx * q - qy * p) / 2,
        (0.0304 * (f1 - f2 - f3 + f4) - 1.46e-5 * q * r) / 1.43e-5,
        (0.0304 * (f3 + f4 - f1 - f2) + 1.46e-5 * p * r) / 1.43e-5,
        0.0339 * (f1 - f2 + f3 - f4) / 2.89e-5,
        *((u - speeds) / 0.072),
    ]


def within(**sizes):
    return {name: (-size, size) for name, size in sizes.items()}


def each(names, value):
    return dict.fromkeys(names.split(), value)


SENSOR_NOISE = each("x y z", 0.002) | each("vx vy vz", 0.02) | each("qw qx qy qz", 0.003) | each("p q r", 0.03)
LIGHTNESS = (0.82, 1.1)

plant = gpc.Plant.from_ode(
    crazyflie,
    dt=DT,
    substeps=1,
    states={
        **within(x=2, y=2, z=1, vx=3, vy=3, vz=2),
        "qw": (0.6, 1.1),
        **within(qx=0.45, qy=0.45, qz=0.45, p=10, q=10, r=10),
        **dict.fromkeys(ROTORS, (0.5, 2.6)),
    },
    inputs=each("u1 u2 u3 u4", (0.6, 2.5)),
    parameters={**within(x_ref=1.6, y_ref=1.6, z_ref=0.7), "lightness": LIGHTNESS},
    outputs=list(SENSOR_NOISE),
    delay=1,
)
model = gpc.UncertainPlant(
    plant,
    noise_std=each("vx vy vz", 0.003) | each("p q r", 0.02),
    measurement_std=SENSOR_NOISE,
    loads={"lightness": LIGHTNESS},
)


def flights(rng, n):
    """Each axis follows two sines. The path goes on for a horizon after the flight, so that its end is not a stop."""
    drawn, times = {}, DT * np.arange(STEPS + HORIZON)
    for axis, reach, speed, acceleration in [("x", 1.6, 2, 4), ("y", 1.6, 2, 4), ("z", 0.7, 1, 1.5)]:
        rates, phases = rng.uniform(0.3, 3, (n, 2)), rng.uniform(0, 2 * np.pi, (n, 2))
        sizes = rng.uniform(0, reach, (n, 2))
        needs = [(sizes * rates**k).sum(axis=1) / most for k, most in enumerate([reach, speed, acceleration])]
        sizes /= np.max(needs, axis=0, initial=1)[:, None]
        path = np.einsum("nk,nkt->nt", sizes, np.sin(rates[..., None] * times + phases[..., None]))
        drawn[f"{axis}_ref"] = np.clip(path, -reach, reach)
        drawn[axis] = path[:, 0] + rng.uniform(-0.1, 0.1, n)
        drawn[f"v{axis}"] = (sizes * rates * np.cos(phases)).sum(axis=1) + rng.uniform(-0.2, 0.2, n)
    tilt, lightness = rng.uniform(-0.1, 0.1, (3, n)), rng.uniform(*LIGHTNESS, n)
    drawn |= dict(zip(["qx", "qy", "qz"], tilt, strict=True), qw=np.sqrt(1 - (tilt**2).sum(axis=0)))
    return drawn | dict.fromkeys(ROTORS, np.sqrt(MASS * GRAVITY / (4 * THRUST * lightness))) | {"lightness": lightness}


def error(x, u, p):
    """The distance from the path, in metres."""
    return np.linalg.norm(x[:3] - p[:3])


def mpc_for(plant):
    return gpc.MPC(
        plant,
        horizon=HORIZON,
        preview=["x_ref", "y_ref", "z_ref"],
        Q=each("x y z", 1000) | {"qz": 40} | each("p q r", 0.02),
        R=2,
        margin=0.03,
        equilibrium=lambda p: {"x": p[0], "y": p[1], "z": p[2], "qw": 1, "qz": 0},
        missions=flights,
        start=within(p=0.5, q=0.5, r=0.5),
        goal=lambda x, p: error(x, None, p) - 0.05,
        watch={"error": error},
    )


mpc = mpc_for(plant)
options = {"model": model, "risk": 0.01, "steps": STEPS}
