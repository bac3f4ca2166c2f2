"""Prints the line coverage of src/ and lua/ after a run of the tests, and fails below the minimum.

It writes the lines that never ran to missed.txt in the build directory.
"""

import argparse
import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MIN_COVERAGE = 0.9

Coverage = dict[Path, dict[int, bool]]  # by file and line: whether it ran


def capture_output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True, errors="replace").stdout


def read_c_coverage(build: Path) -> Coverage:
    """A line that is compiled several times, as the kernels are, has run if any of its copies has."""
    coverage: Coverage = defaultdict(dict)
    for notes in build.glob("CMakeFiles/shears*.dir/src/**/*.gcno"):
        for file in json.loads(capture_output("gcov", "--json-format", "--stdout", notes))["files"]:
            path = (build / file["file"]).resolve()
            if path.is_relative_to(ROOT / "src"):
                for line in file["lines"]:
                    number = line["line_number"]
                    coverage[path][number] = coverage[path].get(number, False) or line["count"] > 0
    return coverage


def find_lua_code_lines(path: Path) -> set[int]:
    """The lines that have instructions, except those that only close a block."""
    listing = capture_output("luac5.4", "-p", "-l", path)
    text = path.read_text().split("\n")
    numbers = {int(number) for number in re.findall(r"^\t\d+\t\[(\d+)\]\t(?!VARARGPREP)", listing, re.M)}
    return {number for number in numbers if not re.fullmatch(r"(end|else|[\s,)}])*", text[number - 1])}


def read_lua_coverage(log: Path) -> Coverage:
    executed_lines = set(log.read_text().split())
    library = ROOT / "lua" / "shears"
    return {
        path: {
            number: f"{path.relative_to(library)}:{number}" in executed_lines
            for number in find_lua_code_lines(path)
        }
        for path in library.rglob("*.lua")
    }


def format_missed_lines(coverage: Coverage) -> list[str]:
    missed_lines = {
        path: sorted(n for n, ran in lines.items() if not ran) for path, lines in coverage.items()
    }
    return [
        f"{path.relative_to(ROOT)}: {len(numbers)} of {len(coverage[path])}: {' '.join(map(str, numbers))}\n"
        for path, numbers in sorted(missed_lines.items())
        if numbers
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the directory of the build with --coverage")
    build = parser.parse_args().build.resolve()
    languages = {"C": read_c_coverage(build), "Lua": read_lua_coverage(build / "lua_lines.txt")}
    (build / "missed.txt").write_text("".join(format_missed_lines(languages["C"] | languages["Lua"])))

    failing_languages = []
    for language, coverage in languages.items():
        lines = [ran for file in coverage.values() for ran in file.values()]
        fraction = sum(lines) / len(lines)
        print(f"{language}: {fraction:.1%} of {len(lines):,} lines")
        if fraction < MIN_COVERAGE:
            failing_languages.append(language)
    print(f"The lines that never ran are listed in {build / 'missed.txt'}")
    if failing_languages:
        sys.exit(f"{' and '.join(failing_languages)}: below {MIN_COVERAGE:.0%}")


if __name__ == "__main__":
    main()
