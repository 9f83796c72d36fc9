"""Reading back whatever the package saved."""

from typing import Any

from gpcontrol import storage


def load(path: storage.PathLike) -> Any:
    """The `Controller`, fitted `UncertainPlant` or `Proof` in a file. Files hold numbers and text: no code is run."""
    kind = storage.document_kind(path)
    if kind == "proof":
        from gpcontrol.proof import Proof

        return Proof.load(path)
    if kind == "model":
        from gpcontrol.model import load_model

        return load_model(path)
    from gpcontrol.controller import Controller

    return Controller.load(path)
