"""Prunes two walking robots' policies with `shears prune`, and counts their falls in simulation.

    SHEARS_ROBOTS=directory python tests/bench/robots.py [CASE ...]

The directory contains walk.py, assets/ and the logs. The policies are in SHEARS_MODELS, by default
../models from there. Requires mujoco and onnxruntime. A case is ROBOT:LOG:GOAL, as in "go1:log:--speedup 3".
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

POLICIES = {"go1": "playground_go1.onnx", "g1": "unitree_g1_lstm.onnx"}
CASES = [
    "go1:log:--speedup 3",
    "g1:log:--sparsity 0.7",
    "go1:log:--pattern channel --sparsity 0.75",
    "go1:log:--sparsity 0.95",
    "go1:log:--pattern channel --sparsity 0.875",
    "go1:narrow_log:--pattern channel --sparsity 0.5",
    "g1:log:--sparsity 0.8",
    "g1:log:--sparsity 0.9",
    "g1:log:--sparsity 0.95",
]


def compute_actions(policy: Path, log: np.ndarray) -> np.ndarray:
    """Runs the policy in ONNX Runtime, step by step, with its state carried through each episode."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(policy), options)
    inputs = session.get_inputs()
    results = []
    for episode in log if log.ndim == 3 else [log]:
        state = [np.zeros(port.shape, np.float32) for port in inputs[1:]]
        for row in episode:
            feed = {port.name: value for port, value in zip(inputs, [row[None], *state], strict=True)}
            action, *state = session.run(None, feed)
            results.append(action)
    return np.concatenate(results)


def count_falls(robots: Path, robot: str, policy: Path) -> str:
    """In 100 episodes with doubled pushes."""
    command = [sys.executable, str(robots / "walk.py"), robot, str(policy), str(robots / "assets" / robot)]
    command += ["--episodes", "100", "--push", "2"]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()[1]


def measure_case(case: str, robots: Path, models: Path, scratch: Path) -> str:
    robot, log, goal = case.split(":", 2)
    dense, pruned = models / POLICIES[robot], scratch / "pruned.onnx"
    shears = os.environ.get("SHEARS", Path(__file__).parents[2] / "build" / "shears")
    command = [shears, "prune", dense, "-o", scratch / "small.plan", "--json", *goal.split()]
    # The check command only copies the ONNX equivalent of the plan, for the simulator.
    command += [
        "--calibration",
        robots / f"{robot}_{log}.npy",
        "--check",
        shlex.join(["cp", "{}", str(pruned)]),
    ]
    start = time.monotonic()
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    seconds = time.monotonic() - start

    test = np.load(robots / f"{robot}_test.npy")
    expected = compute_actions(dense, test)
    error = np.linalg.norm(compute_actions(pruned, test) - expected) / np.linalg.norm(expected)
    selected = next(candidate for candidate in report["candidates"] if candidate["chosen"])
    cells = [
        robot,
        log,
        goal,
        selected["pattern"],
        f"{selected['sparsity']:.0%}",
        f"{report['speedup']:.2f}x",
    ]
    cells += [
        f"{error:.3f}",
        count_falls(robots, robot, pruned),
        str(len(report["warnings"])),
        f"{seconds:.0f}",
    ]
    return "| " + " | ".join(cells) + " |"


def main() -> None:
    if "SHEARS_ROBOTS" not in os.environ:
        sys.exit(__doc__)
    robots = Path(os.environ["SHEARS_ROBOTS"])
    models = Path(os.environ.get("SHEARS_MODELS", robots.parent / "models"))
    print(
        "| Robot | Log | Goal | Pattern | Weights gone | Speed-up | Test error | Falls | Warnings | Seconds |"
    )
    print("|---" * 10 + "|")
    for case in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            print(measure_case(case, robots, models, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
