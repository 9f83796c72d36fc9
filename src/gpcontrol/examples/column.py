"""A distillation column of 32 stages, with two analysers that answer three minutes late, and a feed that may step."""

import numpy as np

import gpcontrol as gpc

# The binary column of Hahn and Edgar, in minutes. Stage 0 is the condenser, and the last is the reboiler.
STAGES, FEED_STAGE, VOLATILITY = 32, 16, 1.6
FEED_FLOW, PRODUCT_FLOW = 0.4, 0.2
FEED = (0.48, 0.52)


def vapour(x):
    """The light component's share in the vapour over a liquid in which it has the share `x`."""
    return VOLATILITY * x / (1 + (VOLATILITY - 1) * x)


def column(x, u, p):
    (reflux,), (feed,), y = u, p, vapour(x)
    falling, rising = PRODUCT_FLOW * reflux, PRODUCT_FLOW * (reflux + 1)
    # What flows down from each stage to the next, less what rises from there.
    down = [(falling + FEED_FLOW * (i >= FEED_STAGE)) * x[i] - rising * y[i + 1] for i in range(STAGES - 1)]
    trays = [(down[i - 1] - down[i] + FEED_FLOW * feed * (i == FEED_STAGE)) / 0.25 for i in range(1, STAGES - 1)]
    return [rising * (y[1] - x[0]) / 0.5, *trays, down[-1] - PRODUCT_FLOW * x[-1]]


plant = gpc.Plant.from_ode(
    column,
    dt=1,
    substeps=12,
    states={f"x{i}": (0, 1) for i in range(STAGES)},
    inputs={"reflux": (1, 6)},
    parameters={"feed": FEED},
    outputs=["x0", "x31"],
    delay=3,
)
model = gpc.UncertainPlant(plant, measurement_std=0.002, loads={"feed": FEED})


def steady_states(rng, n):
    """At rest under a reflux of 2 to 4. The top's purity gives each stage in turn, and bisection balances the feed."""
    reflux, feed, low, high = rng.uniform(2, 4, n), rng.uniform(*FEED, n), np.full(n, 0.5), np.ones(n)
    falling, rising = PRODUCT_FLOW * reflux, PRODUCT_FLOW * (reflux + 1)
    for _ in range(50):
        x = [top := (low + high) / 2]
        for i in range(STAGES - 1):
            fed = FEED_FLOW * (i >= FEED_STAGE)
            y = np.clip(((falling + fed) * x[i] + PRODUCT_FLOW * top - fed * feed) / rising, 0, 1)
            x.append(y / (VOLATILITY - (VOLATILITY - 1) * y))
        too_pure = PRODUCT_FLOW * (top + x[-1]) > FEED_FLOW * feed
        low, high = np.where(too_pure, low, top), np.where(too_pure, top, high)
    return np.column_stack([*x, feed])


mpc = gpc.MPC(plant, horizon=20, Q={"x0": 100}, R=0.01, equilibrium={"x0": 0.92}, start=steady_states)
options = {"model": model, "risk": 0.01}
