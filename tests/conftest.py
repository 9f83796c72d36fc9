import os
from pathlib import Path

import platformdirs
import pytest
from hypothesis import settings

# The tests run side by side, where idle threads of BLAS only take a core from the other.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """No test reads or fills the user's cache. Workers of one run share their compiled code."""
    cache = tmp_path_factory.mktemp("cache")
    if os.name == "posix" and "PYTEST_XDIST_WORKER" in os.environ:
        (compiled := tmp_path_factory.getbasetemp().parent / "native").mkdir(exist_ok=True)
        (cache / "native").symlink_to(compiled)
    os.environ["GPCONTROL_CACHE"] = str(cache)
    # The runtimes that zig builds for other targets take long, and are the same for every test and every run.
    os.environ.setdefault("ZIG_GLOBAL_CACHE_DIR", platformdirs.user_cache_dir("zig"))
    os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the reference data is not beside this checkout")
    return folder
