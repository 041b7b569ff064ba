"""The shape of the source tree, where import-linter cannot check it."""

from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import transfer


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("transfer", "trackingdb", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports) > 100


def test_no_module_hides_a_function_of_the_api():
    names = {path.stem for path in Path(transfer.__file__).parent.iterdir()}
    assert names.isdisjoint(transfer.__all__)
