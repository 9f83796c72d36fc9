"""Reading back whatever the package saved."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpcontrol import storage

if TYPE_CHECKING:
    from gpcontrol.controller import Controller
    from gpcontrol.model import UncertainPlant
    from gpcontrol.proof import Proof


def load(path: storage.PathLike) -> Controller | UncertainPlant | Proof:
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
