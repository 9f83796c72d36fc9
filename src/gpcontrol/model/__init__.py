"""The uncertain plant: what is known of it, what a fit has learnt, the verdict on it, and its file."""

from typing import TYPE_CHECKING

from gpcontrol import lazy

if TYPE_CHECKING:
    from gpcontrol.model._effects import Effects, split
    from gpcontrol.model._excitation import Excitation
    from gpcontrol.model._files import load_model, model_text
    from gpcontrol.model._gaps import WIDE, Gaps
    from gpcontrol.model._local import BANDS, LocalOffsets
    from gpcontrol.model._model import UncertainPlant
    from gpcontrol.model._posterior import KEEPABLE, MOST_INDUCING, MOST_PASTS, Constant, FittedPosterior, Settings
    from gpcontrol.model._realisations import JITTER, Realisations
    from gpcontrol.model._replay import Calibration, Replay
    from gpcontrol.model._verdict import Backtest
else:
    __getattr__ = lazy.exports(__name__)
