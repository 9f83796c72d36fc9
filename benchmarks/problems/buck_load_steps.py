"""The example `buck`, with a load that steps in mid-run to anywhere within its range."""

import gpcontrol as gpc
from gpcontrol.examples import buck

mpc = buck.mpc
model = gpc.UncertainPlant(
    buck.model.plant,
    noise_std=buck.model.noise_std,
    measurement_std=buck.model.measurement_std,
    unknown=["supply"],
    loads={"load": (0, 1.5)},
)
options = buck.options | {"model": model}
