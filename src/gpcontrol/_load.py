"""Reading back whatever the package saved."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpcontrol import storage

if TYPE_CHECKING:
    from gpcontrol.controller import Controller
    from gpcontrol.model import UncertainPlant
    from gpcontrol.proof import Proof


def load(path: storage.PathLike) -> Controller | UncertainPlant | Proof:
    """Read a controller, a model or a proof that `save` or the command wrote.

    A file holds numbers and text, and loading it runs no code from it.

    Args:
        path: The `.gpc` file.

    Returns:
        The `Controller`, `UncertainPlant` or `Proof` that the file holds.

    Raises:
        Error: The file is missing, is damaged or edited, or comes from a later version of gpcontrol.

    Examples:
        >>> controller.save("tank.gpc")
        >>> gpc.load("tank.gpc").certificate.certified
        True
    """
    kind = storage.document_kind(path)
    if kind == "proof":
        from gpcontrol.proof import Proof

        return Proof.load(path)
    if kind == "model":
        from gpcontrol.model import load_model

        return load_model(path)
    from gpcontrol.controller import Controller

    return Controller.load(path)
