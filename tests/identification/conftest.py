import pytest
from identification.rigs import TANK


@pytest.fixture(scope="session")
def tank_logs():
    return TANK.logs(seed=0, runs=5)


@pytest.fixture(scope="session")
def tank_model(tank_logs):
    """Fitted and backtested."""
    return TANK.model.fit(tank_logs, workers=1)
