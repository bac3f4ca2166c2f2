"""Checks that the directories of src/ include one another only in the order of docs/architecture.md."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LAYERS = [
    "base",
    "os",
    "kernel",
    "runtime",
    "tensor",
    "op",
    "module",
    "plan",
    "format",
    "bind",
    "engine",
    "cli",
]
RUNTIME_LAYERS = {"base", "kernel", "runtime"}

# Any layer may include ISO C's headers, and the compiler's intrinsics.
STANDARD_HEADERS = (
    r"(assert|ctype|errno|fenv|float|inttypes|limits|locale|math|setjmp|signal|string|time)\.h"
    r"|std(arg|atomic|ckdint|def|int|io|lib)\.h|\w+intrin\.h|arm_neon\.h|sanitizer/.*|shears/common\.h"
)

# The layers that may include a library's header, or a public one. The rest are the operating system's.
ALLOWED_LAYERS = {
    STANDARD_HEADERS: set(LAYERS),
    r"lua\.h|lauxlib\.h|lualib\.h": {"bind", "engine", "cli"},
    r"cblas\.h": {"op"},
    r"zlib\.h": {"format"},
    r"jansson\.h": {"format", "bind"},
    r"editline/.*": {"cli"},
    r"shears/runtime\.h": set(LAYERS[LAYERS.index("runtime") :]),
    r"shears/engine\.h": {"bind", "engine", "cli"},
    r".*": {"os"},
}


def find_violation(layer: str, header: str, is_quoted: bool) -> str | None:
    """The reason that a file of `layer` may not include `header`, or None if it may."""
    directory = header.partition("/")[0]
    if directory == "generated":
        return None
    if directory in LAYERS and ".." not in header:
        if directory == "os" and layer in RUNTIME_LAYERS:
            return "the runtime builds without os/"
        return f"{directory}/ comes after {layer}/" if LAYERS.index(directory) > LAYERS.index(layer) else None
    if is_quoted:
        return "name a header by its path from src/"
    allowed = next(layers for pattern, layers in ALLOWED_LAYERS.items() if re.fullmatch(pattern, header))
    if layer not in allowed:
        return "it is only for " + ", ".join(f"{name}/" for name in LAYERS if name in allowed)
    return None


def check_sources() -> Iterator[str]:
    for path in sorted(ROOT.glob("src/**/*.[ch]")):
        name = path.relative_to(ROOT)
        layer = name.parts[1]
        if layer not in LAYERS:
            yield f"{name}: {layer}/ is not in LAYERS"
            continue
        for line_number, line in enumerate(path.read_text().splitlines(), 1):
            include = re.match(r'\s*#\s*include\s*(["<])([^">]+)', line)
            if include and (reason := find_violation(layer, include[2], include[1] == '"')):
                yield f"{name}:{line_number}: cannot include {include[2]}: {reason}"


if __name__ == "__main__":
    sys.exit("\n".join(check_sources()) or None)
