"""What docs/architecture.md promises of the code's layout, beside import-linter's contracts."""

from collections import Counter
from graphlib import TopologicalSorter

import grimp


def modules():
    graph = grimp.build_graph("shiftsweep", cache_dir=None)
    return {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}


def test_there_is_no_import_circle_even_for_types_alone():
    imports = modules()
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports) > 300


def test_no_folder_has_more_than_14_python_files():
    names = modules().keys()
    folders = {name.rpartition(".")[0] for name in names}
    files = Counter(name if name in folders else name.rpartition(".")[0] for name in names)
    assert {folder: count for folder, count in files.items() if count > 14} == {}
