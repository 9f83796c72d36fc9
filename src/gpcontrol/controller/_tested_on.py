"""What a certificate records of the uncertain plant that its runs were made on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpcontrol.model import UncertainPlant
    from gpcontrol.observer import Observer


def model_facts(model: UncertainPlant, observer: Observer, margin: Mapping[str, float], sampler: str) -> dict[str, Any]:
    """A certificate's field `model`. `margin` is the distance, by signal, by which the goal was enlarged.

    `sampler` says how each run's GP was drawn.
    """
    plant = model.plant

    def sizes(names: Iterable[str], values: Any) -> dict[str, float]:
        return {name: size for name, size in zip(names, values.tolist(), strict=True) if size}

    return {
        "outputs": list(plant.outputs.names),
        "delay": plant.delay,
        "sample_every": {
            name: int(n) for name, n in zip(plant.outputs.names, plant.sample_every, strict=True) if n > 1
        },
        "limits": {name: list(pair) for name, pair in plant.states.limits.items()},
        "estimated": [*plant.unmeasured, *observer.estimated],
        "drawn": list(model.drawn),
        "given": list(observer.parameters.names),
        "gp": [name for name, kernel in zip(plant.states.names, model.kernels, strict=True) if kernel],
        "sampler": sampler,
        "stable": model.draws_stable,
        "noise_std": sizes(plant.states.names, model.noise_std),
        "offset_std": sizes(plant.states.names, model.offset_std),
        "measurement_std": sizes(plant.outputs.names, model.measurement_std),
        "sensor_offset_std": sizes(plant.outputs.names, model.sensor_offset_std),
        "slack": dict(margin),
        "trust": model.trust,
        "verdict": model.verdict,
    }
