"""Builds the same layer in shears and in PyTorch from one list of arguments, and compares the two."""

from typing import Any

import torch
from harness import assert_close, run_lua

KeywordArgs = dict[str, Any]
Arguments = tuple[Any, ...]

STEP_SCRIPT = """
local layer = {source}
local results, state, names = {{}}, {{}}, {{}}
for key, value in pairs(layer:state_dict()) do
  results["initial " .. key] = value:clone()
  state[key] = inputs["state " .. key]
end
layer:load_state_dict(state)
layer:train({training})
for _, name in ipairs {leaves} do inputs[name].requires_grad = true end
layer({operands})
local loss = 0
for i, output in ipairs {{ layer({operands}) }} do
  results["output " .. i] = output:detach()
  if output.requires_grad then loss = loss + (output * inputs["cotangent " .. i]):sum() end
end
loss:backward()
for _, name in ipairs {leaves} do results["gradient of input " .. name] = inputs[name].grad end
for key, parameter in layer:named_parameters() do
  results["gradient " .. key], names[#names + 1] = parameter.grad, key
end
assert(table.concat(names, " ") == "{order}", "the order of the parameters differs")
for key, value in pairs(layer:state_dict()) do results["state " .. key] = value end
return results
"""


def to_lua(value: Any, name: str = "") -> str:
    """Formats `value` as Lua source. None becomes false, and a tensor becomes the variable `name`."""
    if torch.is_tensor(value):
        return name
    if value is None or isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, (tuple, list)):
        return "{" + ", ".join(map(to_lua, value)) + "}"
    return repr(value)


def format_lua_arguments(*args: Any, **options: Any) -> str:
    """Formats the arguments of a Lua call, with dimensions converted to 1-based."""
    dims = {
        key: options[key] + (options[key] >= 0) for key in options.keys() & {"dim", "start_dim", "end_dim"}
    }
    keyword_args = [f"{key} = {to_lua(value, key)}" for key, value in (options | dims).items()]
    return ", ".join([*map(to_lua, args), *(["{" + ", ".join(keyword_args) + "}"] if keyword_args else [])])


def select_tensors(options: KeywordArgs) -> KeywordArgs:
    return {key: value for key, value in options.items() if torch.is_tensor(value)}


def check_against_source(
    source: str,
    layer: torch.nn.Module,
    operands: list[torch.Tensor],
    keyword_args: KeywordArgs | None = None,
    training: bool = True,
    constants: KeywordArgs | None = None,
) -> None:
    """Compares `layer` with the one that the Lua `source` builds, which may use the tensors in `constants`.

    Compares outputs, gradients, the order of the parameters, and the state dict: initially, and after two
    calls from a random state. An operand that is passed twice is one tensor in Lua too.
    """
    torch.manual_seed(0)
    keyword_args = keyword_args or {}
    names = {id(operand): f"x{i}" for i, operand in enumerate(operands)}
    inputs = {names[id(operand)]: operand for operand in operands} | select_tensors(keyword_args)
    inputs = {name: t.detach().clone().requires_grad_(t.is_floating_point()) for name, t in inputs.items()}
    if type(layer).__name__.endswith("Loss"):
        inputs["x1"].requires_grad_(False)  # at a target of 0 or 1, PyTorch's gradient need not be finite
    lua_inputs = inputs | (constants or {})

    layer.train(training)
    initial_state = {key: value.clone() for key, value in layer.state_dict().items()}
    for value in layer.state_dict().values():
        if value.is_floating_point():
            value.uniform_(*((-1, 1) if value.dim() > 1 else (0.5, 1.5)))
    lua_inputs |= {f"state {key}": value.clone() for key, value in layer.state_dict().items()}

    order = [names[id(operand)] for operand in operands]
    for _ in range(2):
        outputs = layer(
            *[inputs[name] for name in order], **{k: inputs.get(k, v) for k, v in keyword_args.items()}
        )
    expected, loss = {}, torch.zeros(())
    for i, output in enumerate(outputs if isinstance(outputs, tuple) else [outputs], 1):
        if output is not None:
            expected[f"output {i}"], lua_inputs[f"cotangent {i}"] = output, torch.randn(output.shape)
            loss = loss + (output * lua_inputs[f"cotangent {i}"]).sum()
    torch.autograd.backward(loss)
    leaves = [name for name, t in inputs.items() if t.requires_grad]
    expected |= {f"gradient of input {name}": inputs[name].grad for name in leaves}
    expected |= {f"gradient {key}": value.grad for key, value in layer.named_parameters()}
    expected |= {f"state {key}": value for key, value in layer.state_dict().items()}

    code = STEP_SCRIPT.format(
        source=source,
        training=to_lua(training),
        leaves=to_lua(leaves),
        operands=", ".join(filter(None, [*order, format_lua_arguments(**keyword_args)])),
        order=" ".join(key for key, _ in layer.named_parameters()),
    )
    results = run_lua(code, lua_inputs)
    assert set(results) == set(expected) | {f"initial {key}" for key in initial_state}
    for key, value in expected.items():
        assert_close(results[key], value, key, atol=1e-5 * max([1, *value.abs().flatten().tolist()]))
    for key, value in initial_state.items():
        if value.numel() > 1 and value.unique().numel() == 1:
            assert_close(results[f"initial {key}"], value, f"initial {key}")


def check_module(
    name: str,
    args: Arguments,
    options: KeywordArgs,
    operands: list[torch.Tensor],
    keyword_args: KeywordArgs | None = None,
    training: bool = True,
) -> None:
    """Runs check_against_source on the sh.nn class `name`, constructed with `args` and `options`."""
    constants = select_tensors(options)
    layer = getattr(torch.nn, name)(*args, **(options | {key: t.clone() for key, t in constants.items()}))
    check_against_source(
        f"sh.nn.{name}({format_lua_arguments(*args, **options)})",
        layer,
        operands,
        keyword_args,
        training,
        constants,
    )


def check_layer(name: str, args: Arguments, options: KeywordArgs, x: Any, training: bool = True) -> None:
    """Runs check_module with one input `x`: a tensor, or a shape to fill with normal numbers."""
    x = x if torch.is_tensor(x) else torch.randn(x, generator=torch.Generator().manual_seed(0))
    check_module(name, args, options, [x], training=training)
