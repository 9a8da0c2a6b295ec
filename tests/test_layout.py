"""The shape of the source. `lint-imports` checks the layers between packages."""

from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import unspur


def test_no_file_is_in_an_import_cycle():
    """Imports inside functions, and those for type checking alone, count too."""
    graph = grimp.build_graph("unspur", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert "unspur.verbs.finding" in imports["unspur.api"]
    TopologicalSorter(imports).prepare()  # raises CycleError, which names the files


def test_no_two_files_share_a_name():
    names = Counter(file.name for file in Path(unspur.__file__).parent.rglob("[!_]*.py"))
    assert [name for name, count in names.items() if count > 1] == []
