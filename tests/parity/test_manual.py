"""The manual's Python blocks. tests/lua/manual_test.lua runs the others, and documents the conventions."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [page for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")] if "```python" in page.read_text()]


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.stem)
def test_python_blocks(page, tmp_path):
    """Also runs the preceding Lua blocks, which write the files that a Python block reads."""
    shears = os.environ["SHEARS"]
    blocks = re.findall(r"^```(lua|python)\n(.*?)^```$", page.read_text(), re.M | re.S)
    last = max(index for index, (kind, _) in enumerate(blocks) if kind == "python")
    for kind, code in blocks[: last + 1]:
        command = [shears, "run", "-"] if kind == "lua" else [sys.executable, "-"]
        process = subprocess.run(
            command, input=code, cwd=tmp_path, capture_output=True, text=True, check=False
        )
        assert process.returncode == 0, process.stderr
        if kind == "python":
            assert process.stdout.splitlines() == re.findall(r"# --> (.*)", code)
    for path in tmp_path.iterdir():
        subprocess.run([shears, "inspect", path], capture_output=True, check=True)
