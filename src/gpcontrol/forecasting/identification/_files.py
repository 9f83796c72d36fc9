"""Models as files of numbers and text."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import numpy as np

from gpcontrol import storage
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.forecasting._model import JITTER, Residuals, UncertainPlant
from gpcontrol.forecasting.identification._effects import Effects
from gpcontrol.forecasting.identification._posterior import FittedPosterior, Settings
from gpcontrol.forecasting.identification._verdict import Backtest, Calibration, Replay
from gpcontrol.gp import InducingBasis, Kernel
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
    content = storage.read_document(path, KIND, VERSION)
    try:
        plant = Plant.from_json(content["plant"])
        model = _model(plant, content["model"]).replace(trust=str(content["trust"]), verdict=str(content["verdict"]))
        if "fit" in content:
            model = _fitted(model, content["fit"])
        if "backtest" in content:
            model = model.replace(backtest=_backtest(content["backtest"]))
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise Error(f"{path} is not a complete model ({error!r}). Restore the original.") from error
    return model


def _nullable(values: Array) -> Any:
    return np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist()


def _floats(values: Any, null: float = np.nan) -> Array:
    return np.nan_to_num(np.array(values, dtype=float), nan=null)


def _settings(model: UncertainPlant) -> dict[str, Any]:
    return {name: getattr(model, name) for name in (*_SIZES, *_NAMES)} | {
        "kernels": [kernel and kernel.to_json() for kernel in model.kernels],
        "data": model.data and asdict(model.data),
    }


def _model(plant: Plant, saved: dict[str, Any]) -> UncertainPlant:
    kernels = [kernel and Kernel.from_json(kernel) for kernel in saved["kernels"]]
    model = UncertainPlant(plant, kernel=kernels, **{name: saved[name] for name in (*_SIZES, *_NAMES)})
    data = saved["data"]
    return model.replace(data=data and Residuals(_floats(data["points"]), _floats(data["values"])))


def _fitted(model: UncertainPlant, saved: dict[str, Any]) -> UncertainPlant:
    inducing = _floats(saved["inducing"] or [])
    hidden = np.array(saved["hidden"], dtype=np.intp)
    conditions = {name: tuple(saved["conditions"][name]) for name in model.conditions}
    effects = Effects(model.plant, model.drawn, hidden, _floats(saved["change"]), conditions)
    bases = {i: InducingBasis(kernel, inducing, JITTER) for i, kernel in enumerate(model.kernels) if kernel}
    size = effects.size * (1 + len(conditions)) + len(bases) * len(inducing)
    posterior = FittedPosterior(
        origin=_model(model.plant, saved["origin"]),
        settings=Settings(**saved["settings"] | {"keep": tuple(saved["settings"]["keep"])}),
        effects=effects,
        bases=bases,
        mean=_floats(saved["mean"]).reshape(size),
        factor=_floats(saved["factor"]).reshape(size, size),
        spread=_floats(saved["spread"]).reshape(effects.size, effects.size),
        runs=tuple(saved["runs"]),
        visited=_floats(saved["visited"]),
        settled=bool(saved["settled"]),
    )
    return model.replace(inducing=inducing if bases else None, posterior=posterior)


def _backtest(saved: dict[str, Any]) -> Backtest:
    replays = tuple(
        Replay(
            r["name"],
            _floats(r["time"]),
            _floats(r["readings"]),
            _floats(r["lower"], -np.inf),
            _floats(r["upper"], np.inf),
            r["logged_steps"],
        )
        for r in saved["replays"]
    )
    calibration = {name: Calibration(**saved["calibration"][name]) for name in saved["states"]}
    return Backtest(
        tuple(saved["states"]), _floats(saved["radius"]), saved["risk"], replays, calibration, saved["runs"]
    )
