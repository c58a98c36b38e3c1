import os

import pytest
from harness import TESTS

import shiftsweep


@pytest.fixture(scope="session")
def shared_ray():
    """One Ray of two CPUs for all tests that run sweeps in this process. Its workers can import from tests/.

    A sweep of trials still starts its workers, at a second each: set `resources.max_concurrent: 1` where one
    will do. Tests that use this run last, so the others can start a Ray themselves.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(TESTS), prepend=os.pathsep)
        with shiftsweep.local_ray(num_cpus=2, num_gpus=0):
            yield
