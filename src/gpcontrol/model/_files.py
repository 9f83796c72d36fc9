"""Reading a model's file, and the text of one."""

from __future__ import annotations

from gpcontrol import storage
from gpcontrol.model._model import KIND, VERSION, UncertainPlant


def model_text(model: UncertainPlant) -> str:
    """What `UncertainPlant.save` writes."""
    return storage.document_text(KIND, VERSION, model.to_json())


def load_model(path: storage.PathLike) -> UncertainPlant:
    """Read what `UncertainPlant.save` wrote. No code in the file is run."""
    with storage.reading(path, KIND, VERSION) as (content, _):
        model = UncertainPlant.from_json(content)
        str(model)  # The summary uses most of what is only shown, so a part that is unfit is found here.
    return model
