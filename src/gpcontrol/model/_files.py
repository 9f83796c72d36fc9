"""A model's file. Formats 1 and 2 lack the keys that are read with a default."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from gpcontrol import arrays, storage
from gpcontrol.errors import Error
from gpcontrol.gp import Kernel
from gpcontrol.model._loads import load_name
from gpcontrol.model._model import MAX_DATA, Residuals, UncertainPlant
from gpcontrol.model._posterior import FittedPosterior, saved_lags
from gpcontrol.model._saved import floats
from gpcontrol.model._verdict import Backtest
from gpcontrol.plant import Plant, pasts

KIND, VERSION = "model", 3
_SIZES = ("noise_std", "measurement_std", "start_std", "offset_std", "sensor_offset_std")
_OPTIONS = (*_SIZES, "unknown", "varying", "conditions")


def save_model(model: UncertainPlant, path: storage.PathLike) -> None:
    storage.write_document(path, KIND, VERSION, content_of(model))


def model_text(model: UncertainPlant) -> str:
    """What `UncertainPlant.save` writes."""
    return storage.document_text(KIND, VERSION, content_of(model))


def load_model(path: storage.PathLike) -> UncertainPlant:
    """Read what `UncertainPlant.save` wrote. No code in the file is run."""
    with storage.reading(path, KIND, VERSION) as (content, _):
        model = model_of(content)
        str(model)  # The summary uses most of what is only shown, so a part that is unfit is found here.
    return model


def content_of(model: UncertainPlant) -> dict[str, Any]:
    if model.start_factor is not None:
        raise Error("This model describes how one run goes on, and cannot be saved. Save the one that it came from.")
    content = {"plant": model.plant.to_json(ode=True), "model": _description(model), "trust": model.trust}
    if model.posterior is not None and (origin := model.origin) is not None:
        fit = model.posterior.to_json() | {"origin": _description(origin)}
        if origin.plant.fingerprint != model.plant.fingerprint:
            fit["origin_plant"] = origin.plant.to_json(ode=True)
        content["fit"] = fit
    if model.backtest is not None:
        content["backtest"] = model.backtest.to_json()
    return content | {"verdict": model.verdict}


def model_of(content: Mapping[str, Any]) -> UncertainPlant:
    """The inverse of `content_of`."""
    plant = Plant.from_json(content["plant"])
    model = _described(plant, content["model"]).replace(trust=str(content["trust"]), verdict=str(content["verdict"]))
    if fit := content.get("fit"):
        posterior = FittedPosterior.from_json(
            fit, plant, model.drawn, len(model.loaded), model.conditions, model.kernels
        )
        origin = _described(Plant.from_json(fit["origin_plant"]) if "origin_plant" in fit else plant, fit["origin"])
        inducing = posterior.inducing if posterior.bases else None
        # Format 2 has the periods that the fit found only here, and not in the plant.
        slow = model.plant.sampled_every(posterior.periods)
        model = model.replace(plant=slow, posterior=posterior, origin=origin, inducing=inducing)
    return model.replace(backtest=Backtest.from_json(content["backtest"]) if "backtest" in content else None)


def _description(model: UncertainPlant) -> dict[str, Any]:
    return {name: getattr(model, name) for name in _OPTIONS} | {
        **({"loads": model.loads.names, "loaded": model.loaded} if model.loads else {}),
        **({"early": model.early} if model.early else {}),
        "kernels": [kernel and kernel.to_json() for kernel in model.kernels],
        "lags": list(model.lags.items()),
        "data": model.data and asdict(model.data),
    }


def _described(plant: Plant, saved: Mapping[str, Any]) -> UncertainPlant:
    """The inverse of `_description`."""
    kernels = [kernel and Kernel.from_json(kernel) for kernel in saved["kernels"]]
    model = UncertainPlant(plant, kernel=kernels, **{name: saved[name] for name in _OPTIONS}).replace(
        plant=plant.with_lags(saved_lags(saved.get("lags", []))),
        loads=plant.parameters.only(saved.get("loads", ())),
        loaded=tuple(saved.get("loaded", ())),
        early=plant.inputs.only(saved.get("early", ())).names,
    )
    if (*model.own_states, *(past.name for past in pasts(model.lags))) != plant.states.names:
        raise ValueError("its lags are not among its states")
    added = tuple(map(load_name, model.loaded))
    if len(set(model.drawn)) < len(model.drawn) or model.loads.names[len(model.loads) - len(added) :] != added:
        raise ValueError("its loads do not fit its parameters")
    if (data := saved["data"]) is None:
        return model
    count, n = arrays.count("The rows of data", len(data["points"]), most=MAX_DATA), len(plant.states)
    points, values = floats(data["points"], count, n + len(plant.inputs)), floats(data["values"], count, n)
    return model.replace(data=Residuals(points, values))
