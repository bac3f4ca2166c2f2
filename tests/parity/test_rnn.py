"""Recurrent layers, their cells and packed sequences against PyTorch: values, gradients and state dicts."""

import pytest
import torch
from harness import assert_close, compare, run_lua
from torch import nn
from torch.nn.utils import prune
from torch.nn.utils import rnn as utils

# Loads the inputs "state.*", runs `call`, and returns its results, all gradients and the state dict.
SCRIPT = """
local R = sh.nn.utils.rnn
local model = sh.nn.{constructor}
local state, leaves = {{}}, {{}}
for name, tensor in pairs(inputs) do
  if name:find "^state%." then state[name:sub(7)] = tensor
  elseif #name == 1 then leaves[name] = tensor:requires_grad_() end
end
model:load_state_dict(state)
local results, loss = model:state_dict{{prefix = "state."}}, 0
for i, output in ipairs((function() {call} end)()) do
  results["output " .. i] = output:detach()
  loss = loss + (output * inputs["weight " .. i]):sum()
end
loss:backward()
for name, parameter in model:named_parameters() do results["gradient of " .. name] = parameter.grad end
for name, leaf in pairs(leaves) do results["gradient of " .. name] = leaf.grad end
return results
"""


def check_layer(constructor, model, call, oracle, **shapes):
    """`call` and `oracle` return lists of tensors. Inputs have names of one letter."""
    leaves = {name: torch.randn(shape, requires_grad=True) for name, shape in shapes.items()}
    expected = {f"state.{name}": value for name, value in model.state_dict().items()}
    lua_inputs = {**leaves, **expected}
    loss = 0
    for i, output in enumerate(oracle(**leaves), 1):
        lua_inputs[f"weight {i}"] = torch.randn(output.shape)
        expected[f"output {i}"] = output
        loss = loss + (output * lua_inputs[f"weight {i}"]).sum()
    loss.backward()
    expected |= {f"gradient of {name}": t.grad for name, t in [*model.named_parameters(), *leaves.items()]}
    results = run_lua(SCRIPT.format(constructor=constructor, call=call), lua_inputs)
    assert sorted(results) == sorted(expected)
    for name, value in expected.items():
        assert_close(results[name], value, name, atol=3e-5)


def create_layer(kind, *sizes, **options):
    """Returns the Lua constructor, and the equivalent module in PyTorch."""
    torch.manual_seed(0)
    lua_options = ", ".join(f"{name} = {value!r}".lower() for name, value in options.items())
    return f"{kind}({', '.join(map(str, sizes))}, {{{lua_options}}})", getattr(nn, kind)(*sizes, **options)


def flatten_outputs(output, state):
    return [output, *state] if isinstance(state, tuple) else [output, state]


RETURN_OUTPUTS = "return type(s) == 'table' and {y, s[1], s[2]} or {y, s}"

LAYERS = [
    ("RNN", {}),
    ("RNN", {"nonlinearity": "relu", "num_layers": 2, "bidirectional": True, "bias": False}),
    ("GRU", {}),
    ("GRU", {"num_layers": 3, "bidirectional": True, "batch_first": True}),
    ("GRU", {"bias": False}),
    ("LSTM", {}),
    ("LSTM", {"num_layers": 2, "bidirectional": True, "batch_first": True}),
    ("LSTM", {"num_layers": 2, "bidirectional": True, "proj_size": 5, "bias": False}),
]


def describe_initial_state(model, *batch):
    """Returns the shapes of the initial state, its Lua expression, and a function that packs it in Python."""
    units = model.num_layers * (1 + model.bidirectional)
    shapes = {"h": (units, *batch, model.proj_size or model.hidden_size)}
    if isinstance(model, nn.LSTM):
        return shapes | {"c": (units, *batch, model.hidden_size)}, "{h, c}", lambda h, c: (h, c)
    return shapes, "h", lambda h: h


@pytest.mark.parametrize(("kind", "options"), LAYERS)
@pytest.mark.parametrize("batch", [(3,), ()])
def test_layer(kind, options, batch):
    constructor, model = create_layer(kind, 4, 19, **options)
    shapes, state, pack_state = describe_initial_state(model, *batch)
    shape = (*batch, 6, 4) if model.batch_first else (6, *batch, 4)
    call = f"local y, s = model(x, {state}) {RETURN_OUTPUTS}"
    check_layer(
        constructor,
        model,
        call,
        lambda x, **s: flatten_outputs(*model(x, pack_state(**s))),
        x=shape,
        **shapes,
    )


@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
@pytest.mark.parametrize(("batch", "units"), [(1, 70), (2, 48), (4, 16), (7, 1), (17, 33)])
def test_sizes_at_tile_boundaries(kind, batch, units):
    constructor, model = create_layer(kind, 3, units)
    check_layer(
        constructor,
        model,
        f"local y, s = model(x) {RETURN_OUTPUTS}",
        lambda x: flatten_outputs(*model(x)),
        x=(4, batch, 3),
    )


@pytest.mark.parametrize(("kind", "options"), LAYERS)
@pytest.mark.parametrize("is_packed", [True, False])
def test_unequal_lengths(kind, options, is_packed):
    constructor, model = create_layer(kind, 4, 9, **options)
    shapes, state, pack_state = describe_initial_state(model, 5)
    lengths, batch_first = [3, 6, 1, 6, 4], model.batch_first

    def oracle(x, **states):
        y, s = model(
            utils.pack_padded_sequence(x, lengths, batch_first, enforce_sorted=False), pack_state(**states)
        )
        return flatten_outputs(utils.pad_packed_sequence(y, batch_first, total_length=7)[0], s)

    call = f"local y, s = model(x, {state}, {{lengths = {{3, 6, 1, 6, 4}}}}) {RETURN_OUTPUTS}"
    if is_packed:
        call = f"""local packed = R.pack_padded_sequence(x, {{3, 6, 1, 6, 4}}, model.batch_first, false)
            local y, s = model(packed, {state})
            y = R.pad_packed_sequence(y, model.batch_first, {{total_length = 7}}) {RETURN_OUTPUTS}"""
    check_layer(constructor, model, call, oracle, x=(5, 7, 4) if batch_first else (7, 5, 4), **shapes)


@pytest.mark.parametrize("batch", [(5,), ()])
def test_cells(batch):
    x, h = (*batch, 4), (*batch, 11)
    for kind, options in [("RNNCell", {"nonlinearity": "relu"}), ("GRUCell", {"bias": False})]:
        constructor, cell = create_layer(kind, 4, 11, **options)
        call = "return {model(x, model(x, h))}"
        check_layer(constructor, cell, call, lambda x, h, cell=cell: [cell(x, cell(x, h))], x=x, h=h)
    constructor, cell = create_layer("LSTMCell", 4, 11)
    check_layer(constructor, cell, "return {model(x, {model(x)})}", lambda x: cell(x, cell(x)), x=x)


def test_gru_reset_before_linear():
    """ONNX's GRU with linear_before_reset = 0, by the equations of its specification."""
    _, model = create_layer("GRU", 4, 18)

    def oracle(x):
        w, r, wb, rb = (parameter.chunk(3) for parameter in model.parameters())
        outputs = [torch.zeros(x.shape[1], 18)]
        for step in x.flip(0):
            h = outputs[-1]
            reset, update = (torch.sigmoid(step @ w[i].T + h @ r[i].T + wb[i] + rb[i]) for i in (0, 1))
            new = torch.tanh(step @ w[2].T + (reset * h) @ r[2].T + wb[2] + rb[2])
            outputs.append((1 - update) * new + update * h)
        return [torch.stack(outputs[1:]).flip(0), outputs[-1][None]]

    constructor = "GRU(4, 18, {linear_before_reset = false, reverse = true})"
    check_layer(constructor, model, "return {model(x)}", oracle, x=(5, 3, 4))


def test_lstm_keys_with_mask_and_weight_norm():
    constructor, model = create_layer("LSTM", 4, 6)
    prune.l1_unstructured(model, "weight_ih_l0", 0.5)
    with pytest.warns(FutureWarning):
        nn.utils.weight_norm(model, "weight_hh_l0")
    check_layer(
        constructor,
        model,
        f"local y, s = model(x) {RETURN_OUTPUTS}",
        lambda x: flatten_outputs(*model(x)),
        x=(5, 2, 4),
    )


def test_pytorch_loads_shears_weights():
    options = {"num_layers": 2, "bidirectional": True, "proj_size": 3}
    constructor, model = create_layer("LSTM", 4, 25, **options)
    x = torch.randn(5, 2, 4)
    results = run_lua(
        f"""local model = sh.nn.{constructor}
        local results = model:state_dict()
        results.y = model(x):detach()
        results.order = sh.tensor({{table.concat(model:flat_weight_names(), " "):byte(1, -1)}}, "uint8")
        return results""",
        {"x": x},
    )
    y, order = results.pop("y"), bytes(results.pop("order").tolist()).decode()
    model.load_state_dict(results)
    assert_close(y, model(x)[0])
    assert order.split() == [name for name, _ in model.named_parameters()]
    assert 0.19 < max(value.abs().max() for value in results.values()) <= 0.2


def test_packing():
    def oracle(x):
        packed = utils.pack_padded_sequence(x, [2, 4, 1], batch_first=True, enforce_sorted=False)
        return [*packed, *utils.pad_packed_sequence(packed, padding_value=-1)]

    lua = """local R = sh.nn.utils.rnn
        local p = R.pack_padded_sequence(x, {2, 4, 1}, {batch_first = true, enforce_sorted = false})
        return p.data, p.batch_sizes, p.sorted_indices, p.unsorted_indices,
          R.pad_packed_sequence(p, {padding_value = -1})"""
    compare(lua, oracle, x=(3, 5, 2, 2))


@pytest.mark.parametrize(
    ("lua", "python"),
    [
        ("R.pad_sequence{a, b, c}", "R.pad_sequence([a, b, c])"),
        ("R.pad_sequence({b, a}, true, 7, 'left')", "R.pad_sequence([b, a], True, 7, 'left')"),
        ("R.pad_sequence{a:long(), b:long()}", "R.pad_sequence([a.long(), b.long()])"),
        ("R.pack_sequence{a, b, c}.data", "R.pack_sequence([a, b, c]).data"),
        ("R.unpack_sequence(R.pack_sequence({c, a, b}, false))", "[c, a, b]"),
        ("R.unpad_sequence(R.pad_sequence{a, b}, {4, 1})", "[a, b[:1]]"),
    ],
)
def test_lists_of_sequences(lua, python):
    compare(
        f"local R = sh.nn.utils.rnn return {lua}",
        python.replace("R.", "torch.nn.utils.rnn."),
        a=(4, 2),
        b=(2, 2),
        c=(1, 2),
    )
