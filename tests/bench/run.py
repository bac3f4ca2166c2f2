"""Measures shears against other runtimes, PyTorch and OpenBLAS. docs/performance.md describes the method."""

import argparse
import fnmatch
import os
import re
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import inference
import models
import peers
import report
from cases import Case, list_cases
from measure import BENCH_DIRECTORY, Context, Result, UnavailableError, run_command

DOCS = BENCH_DIRECTORY.parent.parent / "docs"


def measure_kernels(context: Context) -> Iterator[Result]:
    """kernels.c times both sides itself, and checks that they agree."""
    command = [str(context.build / "tests/bench/bench_kernels"), *(["--quick"] if context.quick else [])]
    for line in subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines():
        if line.count("\t") == 4:
            work, *fields = line.split("\t")
            peer_seconds, seconds, fraction, target = map(float, fields)
            yield Result(
                work, "OpenBLAS", peer_seconds, seconds, target, f"{fraction:.0%} of the hardware's limit"
            )


def measure_training(name: str, context: Context) -> Iterator[Result]:
    import training  # PyTorch takes seconds to import

    return training.ROWS[name](context)


Measure = Callable[[Context], Iterator[Result]]
OTHER_ROWS: dict[str, Measure] = {
    "start": inference.measure_startup,
    "kernels": measure_kernels,
    **{name: partial(measure_training, name) for name in ("mask", "train/mlp", "train/lenet", "train/lstm")},
}


def create_parser(environments: Path) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="./build.sh bench", description=__doc__)
    add, peer_names = parser.add_argument, [peer.name for peer in peers.PEERS]
    add("rows", nargs="*", help="run only the rows with this name prefix, as in lstm or '*/90'")
    add("--list", action="store_true", help="list the rows' names")
    add("--file", type=Path, action="append", default=[], help="run the rows of this ONNX file")
    add(
        "--peers", nargs="*", choices=peer_names, default=peer_names, help="time only these runtimes, or none"
    )
    add("--isa", action="append", help="the kernels to time; by default the best, and avx2 beside avx512")
    add("--seconds", type=float, default=3, help="the minimum time for the rows of one model; 3 by default")
    add("--cache", type=Path, default=environments / "bench-models", help="the directory of generated files")
    add("--verbose", action="store_true", help="also print the time and the error of every plan and peer")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--quick", action="store_true", help="one short round of each: a check, not a measurement")
    add("--write", action="store_true", help="write the results to docs/performance.md and its plot")
    return parser


def list_jobs(cases: list[Case], isas: list[str], all_isas: bool) -> Iterator[tuple[str, Measure]]:
    """Unless `all_isas`, the instruction sets after the first run only the cases that have a target."""
    for isa in isas:
        groups: dict[object, list[Case]] = {}
        for case in cases:
            if all_isas or isa == isas[0] or any(case.targets):
                groups.setdefault((case.group, bool(case.curve)), []).append(case)
        for group in groups.values():
            yield group[0].name, partial(inference.measure_group, cases=group, isa=isa)


def create_context(options: argparse.Namespace, environments: Path) -> Context:
    shears = Path(os.environ["SHEARS"])
    [native_isa] = re.findall(r"\((\w+) kernels\)", run_command(shears, "--version"))
    options.cache.mkdir(parents=True, exist_ok=True)
    settings = options.peers, options.seconds, options.quick, options.verbose
    return Context(shears.parent, options.cache.resolve(), environments, native_isa, *settings)


def main() -> int:
    os.environ.update(peers.TELEMETRY_OPT_OUT)
    environments = Path(os.environ["SHEARS_ENVIRONMENTS"])
    parser = create_parser(environments)
    options = parser.parse_args()
    for path in options.file:
        if not path.is_file():
            parser.error(f"--file: '{path}' is not a file")
    all_cases = list(list_cases(models.find_files(options.file)))
    names, selected = [*(case.name for case in all_cases), *OTHER_ROWS], set()
    for pattern in options.rows or ["files/" if options.file else ""]:
        if not (matches := fnmatch.filter(names, pattern + "*")):
            parser.error(f"no row's name starts with '{pattern}'; --list shows them")
        selected.update(matches)
    if options.list:
        print("\n".join(name for name in names if name in selected))
        return 0

    context = create_context(options, environments)
    isas = options.isa or (["avx512", "avx2"] if context.native_isa == "avx512" else [context.native_isa])
    jobs = list(list_jobs([case for case in all_cases if case.name in selected], isas, bool(options.isa)))
    jobs += [(name, measure) for name, measure in OTHER_ROWS.items() if name in selected]
    description, results, failures, skips = report.describe_machine(context), [], [], []
    print(description, "", *report.HEADER, sep="\n", flush=True)
    for name, measure in jobs:
        try:
            for result in measure(context):
                results.append(result)
                print(report.format_row(result), flush=True)
        except UnavailableError as reason:
            skips.append(name)
            print(f"{name}: skipped: {reason}", file=sys.stderr)
        except Exception:
            failures.append(name)
            print(f"{name}: {traceback.format_exc()}", file=sys.stderr)
    if options.write:
        is_complete = (
            len(selected) == len(names) and "SHEARS_MODELS" in os.environ and not (failures or skips)
        )
        report.write_table(DOCS / "performance.md", description, results, is_complete)
        if sum(bool(result.curve) for result in results) == sum(bool(case.curve) for case in all_cases):
            (DOCS / "performance.svg").write_text(report.render_plot(results))
    failures += [result.work for result in results if result.has_failed]
    if failures:
        print("failed: " + "; ".join(failures), file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
