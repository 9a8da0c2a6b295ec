"""The shape of the source. `lint-imports` checks the layers between packages."""

from graphlib import TopologicalSorter

import grimp


def test_no_file_is_in_an_import_cycle():
    """Imports inside functions, and those for type checking alone, count too."""
    graph = grimp.build_graph("unspur", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert "unspur.commands.find" in imports["unspur.api"]
    TopologicalSorter(imports).prepare()  # raises CycleError, which names the files
