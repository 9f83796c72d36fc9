"""Simulated rigs, written in plain NumPy so that they share no code with the sampler."""

from dataclasses import dataclass, field, replace

import numpy as np

import gpcontrol as gpc


@dataclass(frozen=True)
class Rig:
    """`step(x, u, gain)` is the truth, for states (n, runs). `model` is what the user knows.

    `constants` are the true values of its parameters, and `hold` is how many steps each random input lasts. If there
    are `levels`, the logs have no other inputs. `loudness(x, rng)` multiplies the process noise, and
    `fault(readings, rng)` spoils the readings of a log.
    """

    model: gpc.UncertainPlant
    step: object
    x0: list
    noise: list
    sensor: list
    offset: list
    gain_spread: float = 0.0
    unlogged: list = field(default_factory=list)
    constants: dict = field(default_factory=dict)
    hold: int = 8
    levels: tuple = ()
    loudness: object = None
    fault: object = None

    def but(self, **changes):
        return replace(self, **changes)

    def inputs(self, rng, steps):
        limits = self.model.plant.inputs
        return np.repeat(rng.uniform(limits.low, limits.high, (steps // self.hold + 1, 1)), self.hold, axis=0)[:steps]

    def simulate(self, rng, runs, steps, law):
        """States and readings (runs, steps + 1, n). `law(t, readings (n, runs))` is the input."""
        limits = self.model.plant.inputs

        def normal(std):
            return np.array(std)[:, None] * rng.standard_normal((len(self.x0), runs))

        offset, gain = normal(self.offset), 1 + self.gain_spread * rng.standard_normal(runs)
        x = np.tile(np.array(self.x0, dtype=float)[:, None], runs)
        states, readings = [x], [x + normal(self.sensor)]
        for t in range(steps):
            u = np.clip(law(t, readings[-1]), limits.low[0], limits.high[0])
            loudness = self.loudness(x, rng) if self.loudness else 1
            x = np.array(self.step(x, u, gain)) + offset + loudness * normal(self.noise)
            states.append(x)
            readings.append(x + normal(self.sensor))
        return np.transpose(states, (2, 0, 1)), np.transpose(readings, (2, 0, 1))

    def record(self, rng, steps):
        """One run's inputs (steps + 1,) and readings (steps + 1, n)."""
        u = self.inputs(rng, steps + 1)[:, 0]
        if self.levels:
            u = np.repeat(rng.choice(self.levels, steps), self.hold)[: steps + 1]
        readings = self.simulate(rng, 1, steps, lambda t, y: u[t])[1][0]
        return u, self.fault(readings, rng) if self.fault else readings

    def logs(self, seed, runs=6, steps=100):
        rng, plant = np.random.default_rng(seed), self.model.plant
        logs = []
        for run in range(runs):
            u, readings = self.record(rng, steps)
            table = dict(zip(plant.states.names, readings.T, strict=False))
            table |= {"time": plant.dt * np.arange(steps + 1), plant.inputs.names[0]: u}
            logs.append(gpc.read_log(table, plant, unlogged=self.unlogged, name=f"run {run}"))
        return logs

    def trial(self, model, seed, feedback=None, steps=60, profiles=1):
        """The share of true runs wholly in the forecast's tube, the tube's mean half-width, and the median's RMSE.

        Each is over so many `profiles` of the input. After two runs, draws are too heavy-tailed to have a mean.
        """
        rng, n, found = np.random.default_rng([seed, 1]), len(model.own_states), []
        logged = [i for i, name in enumerate(model.own_states) if name not in self.unlogged]
        for _ in range(profiles):
            u = self.inputs(rng, steps)
            options = {"x0": self.x0[:n], "steps": steps, "rollouts": 1000, "seed": seed, "workers": 1}
            result = gpc.forecast(model, feedback or u, **options)
            truth = self.simulate(rng, 400, steps, lambda t, y, u=u: feedback(y)[0] if feedback else u[t, 0])[0]
            truth = truth[:, :, :n]
            inside = ((result.lower <= truth) & (truth <= result.upper))[:, :, logged]
            square = np.mean((truth - np.nanmedian(result.runs.states[:, :, :n], axis=0))[:, :, 0] ** 2)
            found.append([inside.all(axis=(1, 2)).mean(), np.mean((result.upper - result.lower)[:, 0]) / 2, square])
        covered, width, square = np.mean(found, axis=0)
        return covered, width, np.sqrt(square)

    def coverage(self, model, seed, feedback=None, steps=60):
        return self.trial(model, seed, feedback, steps)[:2]

    def standard_scores(self, model):
        """How many standard errors each fitted constant lies from the true one."""
        fitted = model.posterior.constants
        return [(fitted[name].value - value) / fitted[name].std for name, value in self.constants.items()]


def altered(model, **fields):
    """A fitted model with other fields in its posterior, such as one of its safeguards taken away."""
    return model.replace(posterior=replace(model.posterior, **fields))


TANK_SIGNALS = {"dt": 1.0, "states": {"level": (0, 4)}, "inputs": {"pump": (0.2, 1)}}
TANK_PLANT = gpc.Plant(
    lambda x, u, p: [x[0] + p[1] * u[0] - p[0] * np.sqrt(x[0])],
    parameters={"drain": (0.01, 1), "gain": (0.01, 1)},
    **TANK_SIGNALS,
)
EXACT_TANK = Rig(
    gpc.UncertainPlant(TANK_PLANT, unknown=["drain", "gain"]),
    lambda x, u, gain: [x[0] + 0.3 * gain * u - 0.16 * np.sqrt(x[0])],
    x0=[1.0],
    noise=[0.005],
    sensor=[0.02],
    offset=[0.0],
    constants={"drain": 0.16, "gain": 0.3},
)
# The pump is not linear, which the user's model does not know.
TANK = EXACT_TANK.but(
    model=gpc.UncertainPlant(TANK_PLANT, unknown=["drain"], varying=["gain"]),
    step=lambda x, u, gain: [x[0] + 0.3 * gain * u - 0.16 * np.sqrt(x[0]) + 0.02 * np.sin(6 * u)],
    offset=[0.004],
    gain_spread=0.04,
)
BLACK_BOX = TANK.but(model=gpc.UncertainPlant(gpc.Plant(None, **TANK_SIGNALS)), gain_spread=0.0, constants={})
# The water sloshes: a lightly damped mode that is neither logged nor modelled.
SLOSHING = TANK.but(
    step=lambda x, u, gain: [
        x[0] + 0.3 * gain * u - 0.16 * np.sqrt(np.abs(x[0])) + 0.1 * x[1],
        0.86 * x[1] + 0.47 * x[2],
        0.86 * x[2] - 0.47 * x[1] + 0.3 * (u - 0.6),
    ],
    x0=[1.0, 0, 0],
    noise=[0.005, 0.02, 0.02],
    sensor=[0.02, 0, 0],
    offset=[0.004, 0, 0],
)

LAG_PLANT = gpc.Plant(
    lambda x, u, p: [x[0] + p[0] * (x[1] - x[0]), x[1] + p[1] * (u[0] - x[1])],
    dt=1.0,
    states={"temperature": (-2, 2), "heat": (-2, 2)},
    inputs={"power": (-1, 1)},
    parameters={"slow": (0.01, 0.15), "fast": (0.15, 0.9)},
)
LAG = Rig(
    gpc.UncertainPlant(LAG_PLANT, unknown=["slow", "fast"]),
    lambda x, u, gain: [x[0] + 0.06 * (x[1] - x[0]), x[1] + 0.3 * (u - x[1])],
    x0=[0.0, 0.5],
    noise=[0.002, 0.005],
    sensor=[0.01, 0],
    offset=[0.002, 0],
    unlogged=["heat"],
    constants={"slow": 0.06, "fast": 0.3},
)

PENDULUM_PLANT = gpc.Plant(
    lambda x, u: [x[0] + 0.1 * x[1], x[1] + 0.1 * (u[0] - 3 * x[0] - x[1])],
    dt=0.1,
    states={"angle": (-2, 2), "rate": (-4, 4)},
    inputs={"torque": (-3, 3)},
)
PENDULUM = Rig(
    gpc.UncertainPlant(PENDULUM_PLANT),
    lambda x, u, gain: [x[0] + 0.1 * x[1], x[1] + 0.1 * (0.9 * u - 4 * np.sin(x[0]) - x[1] - 0.3 * np.tanh(3 * x[1]))],
    x0=[0.5, 0.0],
    noise=[0.0, 0.004],
    sensor=[0.01, 0.03],
    offset=[0.0, 0.008],
)


def axis(x, force, mass, viscous, dry):
    return [x[0] + 0.001 * x[1], x[1] + 0.001 * (force - viscous * x[1] - dry * np.tanh(x[1] / 0.01)) / mass]


AXIS_SIGNALS = {"dt": 0.001, "states": {"position": (-2, 2), "speed": (-1, 1)}, "inputs": {"force": (-120, 120)}}
AXIS_LIMITS = {"mass": (20, 200), "viscous": (20, 400)}
# A servo axis at 1 kHz, of which only the position is logged.
AXIS = Rig(
    gpc.UncertainPlant(
        gpc.Plant(lambda x, u, p: axis(x, u[0], *p), parameters=AXIS_LIMITS | {"dry": (0, 60)}, **AXIS_SIGNALS),
        unknown=["mass", "viscous", "dry"],
    ),
    lambda x, u, gain: axis(x, u, 80, 150, 18),
    x0=[0.0, 0.0],
    noise=[0.0, 2e-5],
    sensor=[1e-6, 0],
    offset=[0.0, 0.0],
    unlogged=["speed"],
    constants={"mass": 80, "viscous": 150, "dry": 18},
    hold=200,
)
ROUGH_AXIS = AXIS.but(
    model=gpc.UncertainPlant(
        gpc.Plant(lambda x, u, p: axis(x, u[0], *p, 0), parameters=AXIS_LIMITS, **AXIS_SIGNALS), unknown=[*AXIS_LIMITS]
    ),
    constants={"mass": 80, "viscous": 150},
)


class Servo(Rig):
    """An axis that a cascade of two gains moves at random speeds. Its inputs are the forces that such runs needed."""

    def record(self, rng, steps):
        speed, target, place, path = 0.0, 0.0, 0.0, []
        for t in range(steps + 1):
            if t % self.hold == 0:
                target = rng.uniform(-0.12, 0.12) - 0.8 * place
            speed += min(max(target - speed, -0.001), 0.001)
            place += 0.001 * speed
            path.append(place)
        forces = []

        def law(t, y):
            forces.append(np.clip(8500 * (160 * (path[t] - y[0, 0]) - y[1, 0]), -350, 350))
            return forces[-1]

        readings = self.simulate(rng, 1, steps, law)[1][0]
        return np.array([*forces, forces[-1]]), readings

    def inputs(self, rng, steps):
        return self.record(rng, steps)[0][:-1, None]


def servo(x, force, gain):
    """Friction is higher near rest (Stribeck's effect), and the screw adds a ripple with each turn."""
    position, speed = x
    for _ in range(4):
        dry = (20.4 + 4 * np.exp(-((speed / 0.01) ** 2))) * np.tanh(speed / 0.001)
        drag = dry + 203.5 * speed - 3.2 + 2 * np.sin(2 * np.pi * position / 0.0025)
        position, speed = position + 0.00025 * speed, speed + 0.00025 * (force - drag) / 95.1
    return [position, speed]


SERVO_PLANT = gpc.Plant.from_ode(
    lambda x, u, p: [x[1], (u[0] - p[1] * x[1] - p[2] * np.tanh(x[1] / 0.002) - p[3]) / p[0]],
    dt=0.001,
    states={"position": (-0.5, 0.5), "speed": (-0.5, 0.5)},
    inputs={"force": (-350, 350)},
    parameters={"mass": (20, 200), "viscous": (20, 500), "dry": (0, 60), "bias": (-20, 20)},
)
# Its equations have neither Stribeck's effect nor the ripple, and the first looks like less viscous friction.
SERVO = Servo(
    gpc.UncertainPlant(SERVO_PLANT, unknown=SERVO_PLANT.parameters.names),
    servo,
    x0=[0.0, 0.0],
    noise=[0.0, 1e-6],
    sensor=[1.5e-8, 0],
    offset=[0.0, 0.0],
    unlogged=["speed"],
    constants={"mass": 95.1, "viscous": 203.5, "dry": 20.4, "bias": -3.2},
    hold=700,
)


class Regulated(Rig):
    """A PI controller takes it to random set points from 0 to 100. Its inputs are those that such runs needed."""

    def record(self, rng, steps):
        targets, duties, integral = np.repeat(rng.uniform(0, 100, steps // self.hold + 1), self.hold), [], [0.0]

        def law(t, y):
            error = targets[t] - y[0, 0]
            integral[0] = np.clip(integral[0] + 0.004 * error, 0, 1)
            duties.append(np.clip(0.02 * error + integral[0], 0, 1))
            return duties[-1]

        readings = self.simulate(rng, 1, steps, law)[1][0]
        return np.array([*duties, duties[-1]]), readings

    inputs = Servo.inputs


def fan(x, duty, gain):
    speed = x[0]
    for _ in range(4):
        dry = (8 + 6 * np.exp(-((speed / 8) ** 2))) * np.tanh(speed)
        speed = speed + 0.0125 * (120 * duty - 0.3 * speed - 0.006 * speed * np.abs(speed) - dry)
    return [speed]


FAN_PLANT = gpc.Plant.from_ode(
    lambda x, u, p: [p[0] * u[0] - p[1] * x[0] - p[2] * x[0] * np.abs(x[0]) - p[3] * np.tanh(x[0])],
    dt=0.05,
    states={"speed": (-20, 130)},
    inputs={"duty": (0, 1)},
    parameters={"gain": (30, 300), "viscous": (0, 2), "drag": (0, 0.03), "dry": (0, 30)},
)
# Its equations lack Stribeck's effect, which acts at low speeds. Most logs only pass through those.
FAN = Regulated(
    gpc.UncertainPlant(FAN_PLANT, unknown=FAN_PLANT.parameters.names),
    fan,
    x0=[0.0],
    noise=[0.05],
    sensor=[0.3],
    offset=[0.0],
    constants={"gain": 120, "viscous": 0.3, "drag": 0.006, "dry": 8},
    hold=60,
)

OVEN_PLANT = gpc.Plant(
    lambda x, u, p: [x[0] + p[0] * u[0] - p[1] * (x[0] - 20)],
    dt=1.0,
    states={"temperature": (0, 400)},
    inputs={"power": (0, 1)},
    parameters={"gain": (1, 30), "loss": (0.001, 0.2)},
)
# It also radiates, which looks much like a larger loss.
OVEN = Rig(
    gpc.UncertainPlant(OVEN_PLANT, unknown=["gain", "loss"]),
    lambda x, u, gain: [x[0] + 8 * u - 0.02 * (x[0] - 20) - 2e-11 * ((x[0] + 273) ** 4 - 293**4)],
    x0=[20.0],
    noise=[0.05],
    sensor=[0.3],
    offset=[0.0],
    constants={"gain": 8, "loss": 0.02},
    hold=25,
)
# One reading in a hundred is a spike.
SPIKING_OVEN = OVEN.but(fault=lambda y, rng: y + (rng.random(y.shape) < 0.01) * rng.normal(0, 40, y.shape))
# Its thermometer gives a new reading at every fourth step.
SLOWLY_READ_OVEN = OVEN.but(fault=lambda y, rng: y[np.arange(len(y)) // 4 * 4])


def two_tanks(x, u, p):
    lower, upper = np.sqrt(np.maximum(x, 1e-3))
    return [x[0] + p[1] * upper - p[2] * lower, x[1] + 0.2 * u[0] - p[0] * upper]


TWO_TANKS_PLANT = gpc.Plant(
    two_tanks,
    dt=1.0,
    states={"lower": (0, 6), "upper": (0, 6)},
    inputs={"pump": (0.2, 1)},
    parameters=dict.fromkeys(["leaving", "arriving", "drain"], (0.02, 0.3)),
)
# The pump and the drain follow other powers. The constants absorb nearly all of that, by rescaling the unlogged level.
TWO_TANKS = Rig(
    gpc.UncertainPlant(TWO_TANKS_PLANT, unknown=TWO_TANKS_PLANT.parameters.names),
    lambda x, u, gain: [
        x[0] + 0.1 * np.abs(x[1]) ** 0.5 - 0.08 * np.abs(x[0]) ** 0.6,
        x[1] + 0.2 * u**1.15 - 0.1 * np.abs(x[1]) ** 0.5,
    ],
    x0=[1.5, 1.2],
    noise=[0.002, 0.003],
    sensor=[0.01, 0],
    offset=[0.0, 0.0],
    unlogged=["upper"],
    hold=20,
)


def motor(x, voltage, gain):
    speed, current = x
    for _ in range(20):
        drive = voltage - np.clip(voltage, -0.4, 0.4) - 1.2 * current - 0.05 * speed
        speed, current = speed + 0.00025 * (200 * current - 0.8 * speed - 40 * np.tanh(speed / 2)), current + drive / 80
    return [speed, current]


MOTOR_PLANT = gpc.Plant.from_ode(
    lambda x, u, p: [p[0] * x[1] - p[1] * x[0], (u[0] - p[2] * x[1] - 0.05 * x[0]) / 0.02],
    dt=0.005,
    states={"speed": (-300, 300), "current": (-15, 15)},
    inputs={"voltage": (-12, 12)},
    parameters={"torque": (50, 500), "viscous": (0.01, 5), "resistance": (0.3, 3)},
)
# Its equations lack two kinks: dry friction, and a dead band of the amplifier.
MOTOR = Rig(
    gpc.UncertainPlant(MOTOR_PLANT, unknown=MOTOR_PLANT.parameters.names),
    motor,
    x0=[0.0, 0.0],
    noise=[0.05, 0.005],
    sensor=[0.5, 0.03],
    offset=[0.0, 0.0],
    constants={"torque": 200, "viscous": 0.8, "resistance": 1.2},
    hold=30,
)

VALVE_PLANT = gpc.Plant(
    lambda x, u, p: [x[0] + p[0] * (p[1] * u[0] - x[0])],
    dt=1.0,
    states={"flow": (-3, 3)},
    inputs={"opening": (-1, 1)},
    parameters={"rate": (0.01, 0.9), "gain": (0.2, 5)},
)
VALVE = Rig(
    gpc.UncertainPlant(VALVE_PLANT, unknown=["rate", "gain"]),
    lambda x, u, gain: [x[0] + 0.15 * (2 * u - x[0])],
    x0=[0.0],
    noise=[0.003],
    sensor=[0.02],
    offset=[0.0],
    constants={"rate": 0.15, "gain": 2},
    hold=10,
)
# Its dead band lies between the five levels that are logged.
STEPPED_VALVE = VALVE.but(
    step=lambda x, u, gain: [x[0] + 0.15 * (2 * (u - np.clip(u, -0.1, 0.1)) - x[0])], levels=(-1, -0.5, 0, 0.5, 1)
)
# Its noise grows with the forward flow, to thirteen times that at rest.
TURBULENT_VALVE = VALVE.but(loudness=lambda x, rng: np.hypot(1, 6.5 * np.maximum(x, 0)))
# One step in a hundred has thirty times the noise.
KICKED_VALVE = VALVE.but(loudness=lambda x, rng: np.where(rng.random(x.shape) < 0.01, 30, 1))
# Its supply wanders, over about fifty steps.
DRIFTING_VALVE = VALVE.but(
    step=lambda x, u, gain: [x[0] + 0.15 * (2 * u - x[0]) + x[1], 0.98 * x[1]],
    x0=[0.0, 0.0],
    noise=[0.003, 0.002],
    sensor=[0.02, 0],
    offset=[0.0, 0.0],
)

# A stiffening spring with no equations, of which only the position is logged, so the model needs lags.
SPRING = Rig(
    gpc.UncertainPlant(gpc.Plant(None, dt=1.0, states={"position": (-4, 4)}, inputs={"force": (-1, 1)})),
    lambda x, u, gain: [x[0] + 0.4 * x[1], x[1] + 0.4 * (u - x[0] - 0.3 * x[0] ** 3 - 1.1 * x[1])],
    x0=[0.0, 0.0],
    noise=[0.0, 0.003],
    sensor=[0.005, 0],
    offset=[0.0, 0.0],
)
