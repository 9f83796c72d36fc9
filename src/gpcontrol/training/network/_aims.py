"""What training holds a network to."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.controller import Formula
from gpcontrol.training.network._margins import Margins
from gpcontrol.training.network._network import Network
from gpcontrol.training.network._normalisation import Normalisation
from gpcontrol.training.network._plans import Costs, Plans
from gpcontrol.training.network._saturation import Saturation
from gpcontrol.training.network._settings import NetworkSettings
from gpcontrol.trials import TrialSetup


@dataclass(frozen=True)
class Aims:
    """All of it is read off the teacher's plans."""

    normalisation: Normalisation
    saturation: Saturation
    margins: Margins
    costs: Costs

    @classmethod
    def of(cls, setup: TrialSetup, plans: Plans, settings: NetworkSettings, rng: np.random.Generator) -> Aims:
        teacher, margins = setup.teacher, Margins.kept_by(setup, plans, settings)
        normalisation = Normalisation.around(teacher, *plans.visited, settings, rng)
        normalisation = replace(normalisation, anchored=normalisation.anchored and margins.rests_inside)
        saturation = Saturation.seen(teacher, plans.arguments[0], plans.inputs[0]).allowing(np.vstack(plans.inputs))
        return cls(normalisation, saturation, margins, Costs.of(teacher, plans))

    def inputs(self, network: Network, arguments: Array) -> Array:
        """What the network asks for (n, n_inputs) at `arguments` (n, n_args), within the inputs' limits."""
        normalisation, features = self.normalisation, self.normalisation.features(arguments)
        outputs = network(features) - normalisation.anchored * network(features * normalisation.kept)
        steady = normalisation.parts(normalisation.resting(arguments))[1]
        return np.asarray(np.clip(steady + outputs * normalisation.signature.inputs.radius, *self.saturation.inputs))

    def formula(self, network: Network) -> Formula:
        """The network as it ships."""
        normalisation, saturation, precision = self.normalisation, self.saturation, network.matrix.dtype.name
        box = normalisation.signature.arguments
        rest = normalisation.parts(normalisation.resting(box.centre[None]))[1][0]
        return Formula.of(
            normalisation.law(network, precision),
            saturation.plant,
            precision=precision,
            box=box,
            rest=np.clip(rest, *saturation.inputs),
            limits=saturation.inputs,
            moves=saturation.moves,
        )
