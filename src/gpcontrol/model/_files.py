"""Models as files of numbers and text."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import numpy as np

from gpcontrol import storage
from gpcontrol.arrays import Array
from gpcontrol.gp import InducingBasis, Kernel
from gpcontrol.model._effects import Effects
from gpcontrol.model._model import JITTER, Residuals, UncertainPlant
from gpcontrol.model._posterior import FittedPosterior, Settings
from gpcontrol.model._verdict import Backtest, Calibration, Replay
from gpcontrol.plant import Plant

KIND = "model"
VERSION = 1
_NAMES = ("unknown", "varying", "conditions")
_SIZES = ("noise_std", "measurement_std", "start_std", "offset_std", "sensor_offset_std")


def save_model(model: UncertainPlant, path: storage.PathLike) -> None:
    """Write a model, fitted or not, with its verdict."""
    storage.write_document(path, KIND, VERSION, _content(model))


def model_text(model: UncertainPlant) -> str:
    """What `save_model` writes."""
    return storage.document_text(KIND, VERSION, _content(model))


def _content(model: UncertainPlant) -> dict[str, Any]:
    content: dict[str, Any] = {
        "plant": model.plant.to_json(),
        "model": _settings(model),
        "trust": model.trust,
        "verdict": model.verdict,
    }
    if (posterior := model.posterior) is not None:
        content["fit"] = {
            "origin": _settings(posterior.origin),
            "settings": asdict(posterior.settings),
            "hidden": posterior.effects.hidden,
            "change": posterior.effects.change,
            "conditions": posterior.effects.conditions,
            "inducing": model.inducing,
            **{name: getattr(posterior, name) for name in ("mean", "factor", "spread", "runs", "visited", "settled")},
        }
    if model.backtest is not None:
        replays = [
            asdict(replay) | {name: _nullable(getattr(replay, name)) for name in ("readings", "lower", "upper")}
            for replay in model.backtest.replays
        ]
        content["backtest"] = asdict(model.backtest) | {"replays": replays}
    return content


def load_model(path: storage.PathLike) -> UncertainPlant:
    """Read what `UncertainPlant.save` wrote. No code in the file is run."""
    with storage.reading(path, KIND, VERSION) as (content, _):
        plant = Plant.from_json(content["plant"])
        model = _model(plant, content["model"]).replace(trust=str(content["trust"]), verdict=str(content["verdict"]))
        if "fit" in content:
            model = _fitted(model, content["fit"])
        if "backtest" in content:
            model = model.replace(backtest=_backtest(content["backtest"]))
        str(model)  # The summary uses most of what is only shown, so a part that is unfit is found here.
    return model


def _nullable(values: Array) -> Any:
    return np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist()


def _floats(values: Any, *shape: int, null: float | None = None) -> Array:
    """An array of this shape, on which compiled code relies. Only with `null` to stand for it may an entry be null."""
    array = np.array(values, dtype=float).reshape(shape)
    return np.asarray_chkfinite(array) if null is None else np.nan_to_num(array, nan=null)


def _settings(model: UncertainPlant) -> dict[str, Any]:
    return {name: getattr(model, name) for name in (*_SIZES, *_NAMES)} | {
        "kernels": [kernel and kernel.to_json() for kernel in model.kernels],
        "data": model.data and asdict(model.data),
    }


def _model(plant: Plant, saved: dict[str, Any]) -> UncertainPlant:
    kernels = [kernel and Kernel.from_json(kernel) for kernel in saved["kernels"]]
    model = UncertainPlant(plant, kernel=kernels, **{name: saved[name] for name in (*_SIZES, *_NAMES)})
    if (data := saved["data"]) is None:
        return model
    count, n = len(data["points"]), len(plant.states)
    points, values = _floats(data["points"], count, n + len(plant.inputs)), _floats(data["values"], count, n)
    return model.replace(data=Residuals(points, values))


def _fitted(model: UncertainPlant, saved: dict[str, Any]) -> UncertainPlant:
    n, width = len(model.plant.states), len(model.plant.states) + len(model.plant.inputs)
    inducing = _floats(saved["inducing"] or [], len(saved["inducing"] or []), width)
    hidden = np.array([range(n).index(state) for state in saved["hidden"]], dtype=np.intp)
    conditions = {name: tuple(saved["conditions"][name]) for name in model.conditions}
    effects = Effects(model.plant, model.drawn, hidden, _floats(saved["change"], n), conditions)
    bases = {i: InducingBasis(kernel, inducing, JITTER) for i, kernel in enumerate(model.kernels) if kernel}
    size = effects.size * (1 + len(conditions)) + len(bases) * len(inducing)
    posterior = FittedPosterior(
        origin=_model(model.plant, saved["origin"]),
        settings=Settings(**saved["settings"] | {"keep": tuple(saved["settings"]["keep"])}),
        effects=effects,
        bases=bases,
        mean=_floats(saved["mean"], size),
        factor=_floats(saved["factor"], size, size),
        spread=_floats(saved["spread"], effects.size, effects.size),
        runs=tuple(saved["runs"]),
        visited=_floats(saved["visited"], 2, width),
        settled=bool(saved["settled"]),
    )
    return model.replace(inducing=inducing if bases else None, posterior=posterior)


def _backtest(saved: dict[str, Any]) -> Backtest:
    n = len(saved["states"])
    replays = tuple(
        Replay(
            r["name"],
            _floats(r["time"], -1),
            _floats(r["readings"], len(r["time"]), n, null=np.nan),
            _floats(r["lower"], len(r["time"]), n, null=-np.inf),
            _floats(r["upper"], len(r["time"]), n, null=np.inf),
            r["logged_steps"],
        )
        for r in saved["replays"]
    )
    calibration = {name: Calibration(**saved["calibration"][name]) for name in saved["states"]}
    return Backtest(
        tuple(saved["states"]), _floats(saved["radius"], n), saved["risk"], replays, calibration, saved["runs"]
    )
