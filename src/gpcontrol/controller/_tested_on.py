"""What a certificate says of the uncertain plant that its runs were made on."""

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


def model_paragraphs(facts: Mapping[str, Any]) -> list[str]:
    """What ran, on what, and how far that model can be trusted."""
    parts = [f"its own {', '.join(facts['drawn'])}"] * bool(facts["drawn"])
    gp = "random features that approximate a GP" if facts.get("sampler") == "features" else "a GP"
    parts += [f"its own unknown dynamics ({gp}) in {', '.join(facts['gp'])}"] * bool(facts["gp"])
    parts += ["only stable linear terms"] * bool(facts.get("stable"))
    kinds = {
        "noise_std": "process noise",
        "offset_std": "offsets",
        "measurement_std": "measurement noise",
        "sensor_offset_std": "sensor offsets",
    }
    for key, kind in kinds.items():
        if facts[key]:
            parts.append(f"{kind} of " + ", ".join(f"{size:.3g} in {name}" for name, size in facts[key].items()))
    limits = ", ".join(f"{name} in [{low:.6g}, {high:.6g}]" for name, (low, high) in facts["limits"].items())
    slow = ", ".join(f"{name} every {steps} steps" for name, steps in facts.get("sample_every", {}).items())
    sentences = [
        f"Each run was of the shipped update, observer and all, from its init. It read {', '.join(facts['outputs'])}",
        f" (a new {slow})" if slow else "",
        f" and estimated {', '.join(facts['estimated'])}" if facts["estimated"] else "",
        f"; each input acted after a delay of {facts['delay']} step(s). " if facts["delay"] else ". ",
        f"Its plant was drawn from the model, with {'; '.join(parts)}. " if parts else "Its plant had no noise. ",
        f"Each load ({', '.join(facts['stepped'])}) stepped once, within the first {facts['last_load_step']:,} "
        "steps, to any value in its range. "
        if facts.get("stepped")
        else "",
        f"It was told {', '.join(facts['given'])}. " if facts["given"] else "",
        f"It was judged by the constraints and limits of the model's plant: {limits}.",
        " Such a loop never rests, so the goal is enlarged by as far as the teacher's linearised loop strays."
        if facts["slack"]
        else "",
    ]
    return ["".join(sentences), f"The model's backtest ({facts['trust']}): {facts['verdict']}"]
