import doctest
import importlib
import pkgutil

import shiftsweep.core


def test_the_examples_in_docstrings_run():
    names = [module.name for module in pkgutil.walk_packages(shiftsweep.core.__path__, "shiftsweep.core.")]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 5
