"""Reading back whatever the package saved."""

from typing import Any

from gpcontrol import storage


def load(path: storage.PathLike) -> Any:
    """The `Controller` or the fitted `UncertainPlant` in a file. Files hold numbers and text, and no code is run."""
    if storage.document_kind(path) == "model":
        from gpcontrol.model import load_model

        return load_model(path)
    from gpcontrol.controller import Controller

    return Controller.load(path)
