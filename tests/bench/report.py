"""Results as the table and the plot of docs/performance.md."""

import math
import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from measure import Context, Result, format_duration
from peers import PEERS, find_version

HEADER = [
    "| Work | Peer | Peer's time | shears | Speed-up | Target | Notes |",
    "|---|---|--:|--:|--:|--:|---|",
]
BEGIN, END = "<!-- ./build.sh bench --write fills this part -->", "<!-- up to here -->"
COLORS = {"policy": "#0072b2", "LSTM": "#d55e00"}


def format_row(result: Result) -> str:
    target = (
        f"{result.target:g}x{', missed' if result.speedup < result.target else ''}" if result.target else ""
    )
    speedup = f"{result.speedup:.2f}x" if math.isfinite(result.speedup) else ""
    times = [format_duration(result.peer_seconds), format_duration(result.seconds), speedup]
    notes = re.sub(r"[|<*`\\]", r"\\\g<0>", result.notes)  # they quote error messages
    return "| " + " | ".join([result.work, result.peer, *times, target, notes]) + " |"


def omit_reasons(row: str) -> str:
    """Removes the error message that follows the name of each missing peer."""
    return re.sub(r"(?<= is missing): .*?(?=; [\w ]+ is missing| \|$)", "", row)


def describe_machine(context: Context) -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    shears_version, blas = context.run_shears("--version").splitlines()[:2]
    versions = [f"{peer.title} {find_version(context, peer)}" for peer in PEERS]
    peers = f"{', '.join(versions)}, PyTorch {version('torch')} and {blas}"
    name = processor[1] if processor else platform.machine()
    if numbers := re.search(r"cpu family\s*: (\d+)\nmodel\s*: (\d+)", processor.string if processor else ""):
        name += (
            f" (family {numbers[1]}, model {numbers[2]})"  # a virtual machine's name may omit the generation
        )
    return f"Measured on {name}, {os.cpu_count()} cores, with {shears_version}, {peers}."


def write_table(page: Path, description: str, results: list[Result], replace_all: bool) -> None:
    """Unless `replace_all`, preserves the rows that are not in `results`."""
    before, rest = page.read_text().split(BEGIN)
    old, after = rest.split(END)
    rows = (
        []
        if replace_all
        else [text for text in old.splitlines() if text.startswith("| ") and not text.startswith("| Work |")]
    )
    by_work = {
        text.split(" | ")[0]: text
        for text in rows + [omit_reasons(format_row(result)) for result in results if result.in_table]
    }
    page.write_text(
        "\n".join([before + BEGIN, "", description, "", *HEADER, *by_work.values(), "", END + after])
    )


def render_plot(results: list[Result]) -> str:
    """Speed-up against sparsity, on logarithmic axes: time proportional to density is a straight line."""
    points = [(*result.curve, result.speedup) for result in results if result.curve]
    lowest = min(0, math.floor(math.log2(min(point[2] for point in points))))
    highest = max(1, math.ceil(math.log2(max(point[2] for point in points))))
    left, right, top, bottom = 60, 520, 40, 340

    def to_x(percent: float) -> float:
        return round(left + (right - left) * math.log(1 - percent / 100) / math.log(0.02), 1)

    def to_y(speedup: float) -> float:
        return round(bottom - (bottom - top) * (math.log2(speedup) - lowest) / (highest - lowest), 1)

    def format_text(x: float, y: float, label: str, anchor: str = "middle") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{label}</text>'

    parts = [
        '<rect width="720" height="390" fill="white"/>',
        format_text(left, 22, "Speed-up over ONNX Runtime, batch 1", "start"),
    ]
    for speedup in (2.0**power for power in range(lowest, highest + 1)):
        parts.append(
            f'<path d="M{left} {to_y(speedup)}H{right}" stroke="{"#555" if speedup == 1 else "#ddd"}"/>'
        )
        parts.append(format_text(left - 8, to_y(speedup) + 4, f"{speedup:g}x", "end"))
    parts += [
        format_text(to_x(percent), bottom + 20, f"{percent:g}%")
        for percent in sorted({point[1] for point in points})
    ]
    parts.append(format_text((left + right) / 2, bottom + 42, "sparsity"))

    for index, name in enumerate(dict.fromkeys(name for name, percent, _ in points if percent)):
        network = name.split(",")[0]
        coordinates = [
            (to_x(percent), to_y(speedup)) for curve, percent, speedup in points if curve in (name, network)
        ]
        dashes = "6 4" if "blocks" in name else "none"
        style = f'fill="none" stroke="{COLORS[network]}" stroke-width="2" stroke-dasharray="{dashes}"'
        parts.append(f'<polyline points="{" ".join(f"{a},{b}" for a, b in sorted(coordinates))}" {style}/>')
        parts += [f'<circle cx="{a}" cy="{b}" r="3" fill="{COLORS[network]}"/>' for a, b in coordinates]
        parts.append(f'<path d="M{right + 16} {top + 22 * index}h28" {style}/>')
        parts.append(format_text(right + 50, top + 22 * index + 4, name, "start"))
    font = 'font-family="sans-serif" font-size="13"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 390" {font}>'
    return "\n".join([opening, *parts, "</svg>", ""])
