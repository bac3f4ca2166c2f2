"""Checks that lua/shears/ follows the layer order of docs/architecture.md, and has no dependency cycle."""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LIBRARY = ROOT / "lua" / "shears"
MAX_TOP_LEVEL_FILES = 2

# A directory may require only itself and those before it. Files directly in LIBRARY rank after all of them.
LAYERS = [
    "base",
    "tensor",
    "module",
    "graph",
    "parametrize",
    "optim",
    "nn",
    "compile",
    "import",
    "onnx",
    "torch",
    "serialize",
    "files",
    "mask",
    "shrink",
    "prune",
    "pruner",
    "sparsifier",
    "train",
    "quant",
    "distill",
    "report",
    "search",
    "host",
    "cli",
]

C_MODULES = {"shears.core", "shears.cli.native"}

# These files enumerate the names of `sh`, or pass the whole table to a script, so they may require "shears".
REFLECTION_FILES = {
    "serialize/restricted_globals.lua",
    "serialize/symbol_index.lua",
    "host/sandbox.lua",
    "cli/repl.lua",
}

REQUIRE = re.compile(r"""\brequire[\s(,]*["'](shears(?:\.[\w.]*)?)["']""")


def get_layer_rank(path: Path) -> int | None:
    """The index in LAYERS of the directory of `path`, or None if it is not listed."""
    parts = path.relative_to(LIBRARY).parts
    if len(parts) == 1:
        return len(LAYERS)
    return LAYERS.index(parts[0]) if parts[0] in LAYERS else None


def find_module_files(module: str) -> list[Path]:
    """The file of `module`. For a prefix, as in `require("shears.cli." .. name)`, every matching file."""
    stem = LIBRARY.parent.joinpath(*module.split("."))
    if module.endswith("."):
        return [path for path in sorted(stem.glob("*.lua")) if path.name != "init.lua"]
    return [path for path in (stem.with_suffix(".lua"), stem / "init.lua") if path.is_file()]


def list_requires(path: Path) -> Iterator[tuple[int, str]]:
    """The line number and module name of each `require` of a library file, inside functions too."""
    is_reflection = path.relative_to(LIBRARY).as_posix() in REFLECTION_FILES
    for line_number, line in enumerate(path.read_text().splitlines(), 1):
        if not line.lstrip().startswith("--"):
            for module in REQUIRE.findall(line):
                if module not in C_MODULES and not (is_reflection and module == "shears"):
                    yield line_number, module


def find_cycles(dependencies: dict[Path, list[Path]]) -> Iterator[list[Path]]:
    """Yields cycles until none is left, removing one edge of each from `dependencies`."""
    while True:
        try:
            graphlib.TopologicalSorter(dependencies).prepare()
            return
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            dependencies[cycle[0]].remove(cycle[1])
            yield cycle


def find_violations() -> Iterator[str]:
    file_count = len(list(LIBRARY.glob("*.lua")))
    if file_count > MAX_TOP_LEVEL_FILES:
        yield f"lua/shears/ directly contains {file_count} files, expected at most {MAX_TOP_LEVEL_FILES}"

    dependencies: dict[Path, list[Path]] = {}
    for path in sorted(LIBRARY.rglob("*.lua")):
        name, rank = path.relative_to(ROOT), get_layer_rank(path)
        if rank is None:
            yield f"{name}: its directory is not in LAYERS"
            continue
        dependencies[path] = []
        for line_number, module in list_requires(path):
            targets = find_module_files(module)
            if not targets:
                yield f"{name}:{line_number}: cannot require {module}: no such file"
            elif (get_layer_rank(targets[0]) or 0) > rank:
                yield f"{name}:{line_number}: cannot require {module}: it is in a higher layer"
            else:
                dependencies[path] += [target for target in targets if target not in dependencies[path]]

    for cycle in find_cycles(dependencies):
        yield "dependency cycle: " + " -> ".join(path.relative_to(LIBRARY).as_posix() for path in cycle)


if __name__ == "__main__":
    sys.exit("\n".join(find_violations()) or None)
