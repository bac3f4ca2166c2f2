"""Runs Lua in the command that $SHEARS names, and compares the results with PyTorch's.

    compare("x:sum(2)", "x.sum(1)", x=(3, 4))
    compare("F.linear(x, w)", lambda x, w: F.linear(x, w), x=(3, 4), w=torch.ones(2, 4))
    results = run_lua("return {y = x * 2}", {"x": torch.ones(3)})

Tensors are passed in safetensors files. The Lua environment has `sh`, `F`, `inputs`, and each input by name.
"""

import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch
from safetensors.torch import load, save_file

SCRIPT = """\
local sh = require "shears"
local inputs = sh.load(arg[1])
local names = setmetatable({{ sh = sh, F = sh.nn.functional, inputs = inputs }}, {{
  __index = function(_, name) return inputs[name] or _G[name] end,
}})
local function main(_ENV) {code}
end
sh.save(main(names) or {{}}, arg[2])
"""

DIFFERENTIATE = """
for _, name in ipairs {{ {leaves} }} do inputs[name].requires_grad = true end
local outputs = {{ (function() {body} end)() }}
if type(outputs[1]) == "table" then outputs = outputs[1] end
local results, loss = {{}}, nil
for i, output in ipairs(outputs) do
  if type(output) == "boolean" then output = sh.tensor(output and 1 or 0):bool() end
  results["output " .. i] = output:detach()
  local weight = inputs["weight " .. i]
  if weight then loss = (output * weight):sum() + (loss or 0) end
end
if loss then loss:backward() end
for _, name in ipairs {{ {leaves} }} do results["gradient of " .. name] = inputs[name].grad end
return results
"""


def get_real_model_path(name: str) -> Path:
    """Returns the path of `name` in $SHEARS_MODELS, a directory of trained models. Skips if it is unset."""
    if not os.environ.get("SHEARS_MODELS"):
        pytest.skip("SHEARS_MODELS is not set")
    return Path(os.environ["SHEARS_MODELS"], name).resolve()


def run_lua(code: str, tensors: dict[str, torch.Tensor] | None = None) -> dict[str, torch.Tensor]:
    """Runs a chunk that returns a table of tensors, and returns them as a dict."""
    with tempfile.TemporaryDirectory() as directory:
        script, inputs, outputs = (
            Path(directory, name) for name in ("test.lua", "in.safetensors", "out.safetensors")
        )
        script.write_text(SCRIPT.format(code=code))
        save_file({name: t.detach().contiguous().clone() for name, t in (tensors or {}).items()}, inputs)
        command = [os.environ["SHEARS"], "run", str(script), str(inputs), str(outputs)]
        process = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
        assert process.returncode == 0, f"shears exited with {process.returncode}: {process.stderr}"
        return load(outputs.read_bytes())


def assert_close(
    actual: torch.Tensor,
    expected: torch.Tensor,
    label: str = "result",
    rtol: float = 1e-4,
    atol: float = 1e-5,
) -> None:
    """Checks type, shape and values. Integers and bools must be equal."""
    if not expected.is_floating_point():
        rtol = atol = 0
    torch.testing.assert_close(
        actual, expected.detach(), rtol=rtol, atol=atol, equal_nan=True, msg=lambda text: f"{label}: {text}"
    )


def compare(
    lua: str,
    oracle: str | Callable[..., Any],
    *,
    grad: bool = True,
    rtol: float = 1e-4,
    atol: float = 1e-5,
    seed: int = 0,
    **inputs: Any,
) -> None:
    """Checks the results of `lua`, and the gradients of its float32 inputs, against `oracle`.

    `lua` is an expression, or statements with a `return`; it returns a tensor, several, or an array of them.
    `oracle` is a function of the inputs by name, or a Python expression over them, `torch` and `F`.
    An input is a tensor, or a shape to fill with seeded normal numbers.
    """
    generator = torch.Generator().manual_seed(seed)
    tensors = {
        name: value.detach().clone() if torch.is_tensor(value) else torch.randn(value, generator=generator)
        for name, value in inputs.items()
    }
    leaves = {name: t.requires_grad_() for name, t in tensors.items() if grad and t.dtype == torch.float32}
    lua_inputs = {name: t.detach().clone() for name, t in tensors.items()}

    if callable(oracle):
        expected = oracle(**tensors)
    else:
        expected = eval(oracle, {"torch": torch, "F": torch.nn.functional, **tensors})
    expected = [torch.as_tensor(t) for t in (expected if isinstance(expected, (tuple, list)) else [expected])]
    terms = []
    for i, output in enumerate(expected, 1):
        if grad and output.requires_grad:
            lua_inputs[f"weight {i}"] = torch.randn(output.shape, generator=generator)
            terms.append((output * lua_inputs[f"weight {i}"]).sum())
    if terms:
        torch.stack(terms).sum().backward()

    body = lua if "return " in lua else f"return {lua}"
    results = run_lua(
        DIFFERENTIATE.format(body=body, leaves=", ".join(f'"{name}"' for name in leaves)), lua_inputs
    )
    assert sum(name.startswith("output ") for name in results) == len(expected), (
        "the numbers of results differ"
    )
    for i, output in enumerate(expected, 1):
        assert_close(results[f"output {i}"], output, f"output {i}", rtol, atol)
    for name, leaf in leaves.items():
        zeros = torch.zeros_like(leaf)
        label = f"gradient of {name}"
        assert_close(results.get(label, zeros), zeros if leaf.grad is None else leaf.grad, label, rtol, atol)
