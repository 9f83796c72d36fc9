"""Fits of small random rigs, scored by the interval score. Run: python benchmarks/random_rigs.py [kept|tuning] [COUNT]

A rig is a lag or an oscillator, perhaps lightly damped, with some of these faults: dead time, a lag or a bend in the
actuator, a stiffening spring, dry friction, a second mode, noise that is uneven or drifts, and a gain that differs from
run to run. For half of the rigs the fit gets linear equations, which lack most of that. For the rest it gets none.

Each fit forecasts a new profile of the input. *Coverage* is the share of true runs whose readings all lie in the tube.
The *interval score* is the tube's width, plus 2 / risk times how far a reading lies outside it. It is given as a
multiple of the score of the true rig's own tube, and the RMSE likewise.

Work on the fit with the `tuning` seeds only. The `kept` seeds are for judging the result.
"""

import sys
import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from figures import Table, duration, main

import gpcontrol as gpc
from gpcontrol import stats

RISK, STEPS, TRUE_RUNS = 0.05, 120, 400
FIRST_SEED = {"tuning": 0, "kept": 1_000_100}


@dataclass(frozen=True)
class Rig:
    """`rate` is the pole's distance from 1, and `damping` is None for a plain lag. A fault of 0 is absent."""

    has_equations: bool
    rate: float
    damping: float | None
    dead_time: int
    actuator_lag: float
    bend: float
    dead_band: float
    spring: float
    friction: float
    second_mode: float
    process_noise: float
    unevenness: float
    drift: float
    sensor_noise: float
    gain_spread: float
    hold: int
    runs: int
    rows: int

    @classmethod
    def draw(cls, rng):
        def between(low, high):
            return float(np.exp(rng.uniform(np.log(low), np.log(high))))

        def sometimes(chance, low, high):
            return between(low, high) * (rng.random() < chance)

        has_equations, swings, runs = rng.random() < 0.5, rng.random() < 0.55, int(rng.choice([1, 1, 4]))
        rate = between(0.15, 0.7) if swings else between(0.04, 0.4)
        return cls(
            has_equations=has_equations,
            rate=rate,
            damping=between(0.04, 1.2) if swings else None,
            dead_time=int(sometimes(0.4, 1, 9)),
            actuator_lag=sometimes(0.15 if has_equations else 0.4, 0.3, 0.8),
            bend=sometimes(0.3, 0.1, 0.4),
            dead_band=sometimes(0.15, 0.03, 0.15),
            spring=sometimes(0.3, 0.05, 0.4),
            friction=sometimes(0.25, 0.01, 0.08) * swings,
            second_mode=sometimes(0.25, 0.1, 0.5) * (not has_equations),
            process_noise=between(0.002, 0.04),
            unevenness=sometimes(0.25, 1, 4),
            drift=sometimes(0.25, 0.005, 0.04),
            sensor_noise=between(0.003, 0.04),
            gain_spread=sometimes(0.5, 0.01, 0.04) * (runs > 1),
            hold=max(1, round(between(0.3, 2) / rate)),
            runs=runs,
            rows=int(between(400, 1000) / runs),
        )

    def inputs(self, rng, steps):
        return np.repeat(rng.uniform(-1, 1, steps), self.hold)[:steps]

    def readings(self, rng, inputs, runs):
        """`(runs, steps + 1)`, from rest."""
        y, speed, drive, ring, ringing = np.zeros((5, runs))
        gain, drift = 1 + self.gain_spread * rng.standard_normal(runs), self.drift * rng.standard_normal(runs)
        outputs = [y]
        for u in np.append(np.zeros(self.dead_time), inputs)[: len(inputs)]:
            bent = u - np.clip(u, -self.dead_band, self.dead_band) + self.bend * u**2
            drive = self.actuator_lag * drive + (1 - self.actuator_lag) * gain * bent
            drift = 0.98 * drift + 0.2 * self.drift * rng.standard_normal(runs)
            noise = self.process_noise * np.hypot(1, self.unevenness * np.clip(y, 0, 1)) * rng.standard_normal(runs)
            force = drive + drift + noise - y - self.spring * y**2 * np.tanh(y)
            if self.damping is None:
                y = y + self.rate * force
            else:
                speed = speed + self.rate * (force - self.friction * np.tanh(8 * speed))
                speed = speed / (1 + 2 * self.damping * self.rate)
                y = y + self.rate * speed
            ringing = 0.93 * ringing + 1.1 * (drive - ring)
            ring = ring + 1.1 * ringing
            outputs.append(y + self.second_mode * ring)
        return rng.normal(np.transpose(outputs), self.sensor_noise)

    def model(self):
        """What the user knows."""
        signals = {"dt": 1.0, "states": {"y": (-12, 12)}, "inputs": {"u": (-1, 1)}}
        if not self.has_equations:
            return gpc.UncertainPlant(gpc.Plant(None, **signals))
        limits = {"gain": (0.2, 3), "rate": (self.rate / 3, 1.5 * self.rate)}
        if self.damping is not None:
            limits["damping"] = (0, 3 * self.damping + 0.2)
            signals["states"] |= {"speed": (-12, 12)}
        step = _lag if self.damping is None else _oscillator
        plant = gpc.Plant(step, parameters=limits, outputs=["y"], delay=self.dead_time, **signals)
        return gpc.UncertainPlant(plant, unknown=list(limits), varying=["gain"] * bool(self.gain_spread))


def _lag(x, u, p):
    return [x[0] + p[1] * (p[0] * u[0] - x[0])]


def _oscillator(x, u, p):
    speed = (x[1] + p[1] * (p[0] * u[0] - x[0])) / (1 + 2 * p[2] * p[1])
    return [x[0] + p[1] * speed, speed]


class Result(NamedTuple):
    coverage: float
    score: float
    error: float
    seconds: float
    flagged: bool


def interval_score(tube, runs):
    lower, upper = np.ravel(tube.lower), np.ravel(tube.upper)
    return np.mean(upper - lower + 2 / RISK * (np.maximum(lower - runs, 0) + np.maximum(runs - upper, 0)))


def fitted(seed, **options):
    """The rig with this seed, a model that is fitted to its logs, and the CPU seconds that took."""
    rng = np.random.default_rng(seed)
    rig = Rig.draw(rng)
    model, logs = rig.model(), []
    for run in range(rig.runs):
        u = rig.inputs(rng, rig.rows)
        table = {"u": u, "y": rig.readings(rng, u[:-1], 1)[0]}
        logs.append(gpc.read_log(table, model.plant, period=1.0, name=f"run {run}"))
    start = time.process_time()
    model = model.fit(logs, workers=1, **{"backtest": False} | options)
    return rig, model, time.process_time() - start


def trial(seed, rig, model, seconds):
    rng = np.random.default_rng([seed, 1])
    u, x0 = rig.inputs(rng, STEPS), np.zeros(len(model.own_states))
    result = gpc.forecast(model, u[:, None], x0=x0, previous_input=[0], risk=RISK, rollouts=600, workers=1)
    tube, truth = result.tube(measured=True), rig.readings(rng, u, TRUE_RUNS)
    ideal = stats.conformal_tube(rig.readings(rng, u, 2000), RISK, 0.5)
    errors = [np.sqrt(np.mean((truth - mean) ** 2)) for mean in (result.mean[:, 0], truth.mean(axis=0))]
    return Result(
        coverage=np.mean(tube.contains(truth[:, :, None])),
        score=min(interval_score(tube, truth) / interval_score(ideal, truth), 1000),
        error=np.fmin(errors[0] / errors[1], 1000),
        seconds=seconds,
        flagged=bool(result.outside_logs) or model.trust in ("failed", "inconclusive"),
    )


def summary(results):
    coverage, score, error, seconds, flagged = np.transpose(results)
    short, means = coverage < 0.5, (f"{np.exp(np.log(each).mean()):.3f}" for each in (score, error))
    poor = f"{short.sum()}, of which {flagged[short].sum():.0f} flagged"
    return [len(results), f"{coverage.mean():.3f}", poor, *means, duration(seconds.mean())]


def measure(seeds="kept", count=200):
    results = {True: [], False: []}
    for seed in range(FIRST_SEED[seeds], FIRST_SEED[seeds] + int(count)):
        rig, model, seconds = fitted(seed)
        if (result := trial(seed, rig, model, seconds)).coverage < 0.5:  # Would its verdict have warned?
            result = result._replace(flagged=trial(seed, *fitted(seed, backtest=True)).flagged)
        results[rig.has_equations].append(result)
    groups = {"Linear equations": results[True], "No equations": results[False], "All": results[True] + results[False]}
    method = (
        f"`fit` with default settings on small random rigs, from the `{seeds}` seeds. They have dead time, light "
        "damping, missing terms, and noise that is uneven or drifts. Coverage is the share of whole runs inside a tube "
        f"at risk {RISK}. The interval score charges for a tube's width and for its misses. It and the RMSE are "
        "geometric means, as multiples of those of the true rig's own tube. A fit is flagged if it does not pass its "
        "backtest, or its forecast says that it leaves the logs."
    )
    columns = ["The fit was given", "Fits", "Mean coverage", "Covering under half", "Interval score", "RMSE", "A fit"]
    rows = [[name, *summary(own)] for name, own in groups.items() if own]
    return [Table("Fits of random rigs", method, columns, rows)]


if __name__ == "__main__":
    main(lambda: measure(*sys.argv[1:]))
