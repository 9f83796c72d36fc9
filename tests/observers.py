"""An observer's C by itself, and closed loops of plants in NumPy with a linear law behind it."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

import gpcontrol as gpc
from gpcontrol import expr, native
from gpcontrol.observer import design_observer
from gpcontrol.plant import Signature

DRIVER = """
/* With a stride of 0, the rows are the periods of one run. Otherwise they are one period of as many runs. */
void drive(long count, long stride, {real} *memory, {real} *sent, {real} *y, {real} *p, {real} *x, int *statuses)
{{
    for (long t = 0; t < count; t++)
        statuses[t] = o_observe(memory + t * stride, sent + t * {nu}, y + t * {ny}, p + t * {np}, x + t * {nx});
}}
"""


def observer_of(model, **options):
    plant = model.plant
    signature = Signature(plant.dt, plant.states, plant.parameters, plant.inputs, previous=False)
    return design_observer(model, signature, **options)


class Compiled:
    """So many `runs` of an observer. Calling it gives the law's arguments, and the statuses."""

    def __init__(self, observer, runs=1, precision="float32"):
        real, law = native.C_TYPES[precision], observer.signature
        self.sizes = len(law.inputs), len(observer.outputs), len(observer.interface.given), len(law.arguments)
        driver = DRIVER.format(real=real, **dict(zip(["nu", "ny", "np", "nx"], self.sizes, strict=True)))
        source = expr.c_source([observer.observe], "o", precision) + driver
        self.library = native.load(source, f"void drive(long, long, {f'{real} *, ' * 5}int *);", flags=["-O1"])
        self.memory = np.tile(observer.initial, (runs, 1)).astype(precision)

    def __call__(self, sent, y, p=0.0):
        """For a single run, rows are periods. `sent` is the input of the period before."""
        count, stride = len(y), self.memory.shape[1] * (len(self.memory) > 1)
        tables = [np.empty((count, size), self.memory.dtype) for size in self.sizes]
        tables[0][:], tables[1][:], tables[2][:], statuses = sent, y, p, np.empty(count, np.int32)
        self.library.lib.drive(count, stride, *map(self.library.pointer, (self.memory, *tables, statuses)))
        return tables[3].astype(float), statuses


def replay(observer, y, u, precision="float32", p=0.0):
    """One run with the readings `y`, in which each row of `u` is sent after that row of `y`."""
    return Compiled(observer, 1, precision)(np.vstack([u[:1], u[:-1]]), y, p)


def pendulum(gain=1.0, **sensors):
    plant = gpc.Plant(
        lambda x, u, p: [x[0] + 0.1 * x[1], x[1] + 0.1 * gain * (np.sin(x[0]) - u[0] + p[0])],
        dt=0.1,
        states={"angle": (-1.5, 3.5), "rate": (-3, 3)},
        inputs={"torque": (-5, 5)},
        parameters={"load": (-1, 1)},
        **{"outputs": ["angle"]} | sensors,
    )
    return gpc.UncertainPlant(plant, noise_std={"rate": 0.005}, measurement_std=0.005, unknown=["load"])


def converter(gain=1.0):
    plant = gpc.Plant.from_ode(
        lambda x, u, p: [gain * (p[1] * u[0] - 0.5 * x[0] - x[1]) / 0.002, (x[0] - p[0]) / 0.0001 / gain],
        dt=50e-6,
        states={"i": (-1, 2.5), "v": (-5, 32)},
        inputs={"duty": (0, 1)},
        parameters={"load": (0, 1.5), "supply": (45, 55)},
        delay=1,
    )
    return gpc.UncertainPlant(plant, noise_std=0.002, measurement_std=[0.01, 0.02], unknown=["load", "supply"])


def upright(a):
    return (a[:, 2] + 5 * a[:, 0] + 3 * a[:, 1])[:, None]


def regulated(a):
    current = np.clip(a[:, 2] + 0.3 * (25 - a[:, 1]), -0.5, 2)
    return ((a[:, 1] + 0.5 * a[:, 0] + 20 * (current - a[:, 0])) / a[:, 3])[:, None]


def lqr(plant, x, u, p=None, effort=1.0):
    """A law that holds the plant at `x`, with weights of one over each half-range squared."""
    a, b = plant.linearise(x, u, p)
    r = effort * np.diag(plant.inputs.radius**-2)
    cost = linalg.solve_discrete_are(a, b, np.diag(plant.states.radius**-2), r)
    gain = np.linalg.solve(r + b.T @ cost @ b, b.T @ cost @ a)
    return lambda argument: u - (argument[:, : len(x)] - x) @ gain.T


class Loops(NamedTuple):
    """Time comes first, and then the run."""

    states: np.ndarray
    arguments: np.ndarray
    statuses: np.ndarray


def loops(observer, truth, law, x0, steps, *, p=None, fault=None, before=None, seed=0):
    """Runs from each row of `x0` on the model `truth`. `p(t)` gives its parameters, and `fault(t, y)` the readings."""
    plant, rng, x, rows = truth.plant, np.random.default_rng(seed), np.array(x0, float), []
    compiled = Compiled(observer, len(x))
    line = [np.tile(plant.idle_input if before is None else before, (len(x), 1))] * (plant.delay + 1)
    for t in range(steps):
        y = rng.normal(plant.measure(x, line[0]), truth.measurement_std)
        arguments, statuses = compiled(line[-1], y if fault is None else fault(t, y))
        rows.append((x, arguments, statuses))
        line = [*line[1:], np.clip(law(arguments), plant.inputs.low, plant.inputs.high)]
        x = rng.normal(plant.step(x, line[0], None if p is None else p(t)), truth.noise_std).clip(-1e3, 1e3)
    return Loops(*map(np.array, zip(*rows, strict=True)))
