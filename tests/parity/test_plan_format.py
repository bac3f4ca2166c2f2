"""A reader written from docs/formats.md alone reproduces the runtime's results on compiled plans."""

import torch
from harness import assert_close, run_lua
from plan_reader import BINARY, OPCODES, UNARY, Plan

SCRIPT = """
local nn = sh.nn
local image, sequence = sh.randn(1, 4, 9, 7), sh.randn(1, 3, 8)
local function prune(model)
  sh.Pruner(model, { sparsity = 0.7 }):step()
  return model:eval()
end

local window = { stride = { 2, 1 }, padding = { 1, 2 }, dilation = { 1, 2 }, groups = 2 }
local conv = prune(nn.Conv2d(4, 6, { 3, 2 }, window))
local same, embedding = nn.Conv2d(4, 4, 1), nn.Embedding(8, 5)
local lstm, gru = prune(nn.LSTM(8, 5, { batch_first = true })), nn.GRU(8, 5, { batch_first = true })
local encoder = nn.TransformerEncoderLayer(8, 2, 16, { batch_first = true }):eval()
local quantized = prune(nn.Sequential { nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4) })
sh.quant.prepare(quantized, "qnnpack", { example = sequence[1] })
sh.quant.convert(sh.quant.calibrate(quantized, sequence[1]))

local integer = nn.Sequential {
  nn.Conv2d(4, 5, 2), nn.ReLU(), nn.MaxPool2d(2, 1), nn.Conv2d(5, 3, 2), nn.Tanh(),
}
sh.quant.prepare(integer, "qnnpack", { example = image })
sh.quant.convert(sh.quant.calibrate(integer, image))

local dynamic = nn.ModuleDict { linear = nn.Linear(8, 5), conv = nn.Conv2d(4, 3, 3) }

local function stack_all(library, names, apply)
  local results = {}
  for name in names:gmatch "%S+" do results[#results + 1] = apply(library[name]):float() end
  return sh.stack(results, 2)
end

local function forward(_, x, s, total)
  local v, w, unit = s:select(2, 1), s:select(2, 2), s:select(2, 3):sigmoid()
  local order = v:argsort(2, true)
  local scale, zero_point = sh.tensor(0.05), sh.tensor(3, "int8")
  local levels = sh.quantize_linear(v, scale, zero_point)
  local values = sh.dequantize_linear(levels, scale, zero_point)
  levels:select(2, 1):fill_(1) -- The write keeps the two from merging into a requantize.
  local function call_on_v(f) return f(v) end
  return conv(x):relu(), (same(x) + x):tanh(), F.max_pool2d(x, 3, 2, 1),
    F.avg_pool2d(x, 3, 2, 1, true), F.avg_pool2d(x, 3, 2, 1, { count_include_pad = false }),
    F.avg_pool2d(x, 2, { divisor_override = 3 }),
    (lstm(s)), (gru(s)), encoder(s), quantized(v), embedding(order),
    v:log_softmax(2), sh.where(v:gt(0), v, w), v:unsqueeze(2):matmul(w:unsqueeze(3)),
    v:cumsum(2), v:cumprod(2), v:argsort(2), v:scatter(2, order, w), v:scatter_add(2, order, w),
    sh.rand_like(v):lt(2), F.gelu(v, "tanh"), F.softplus(v, 2, 1),
    stack_all(sh, "sum prod amax amin argmax argmin", function(f) return f(v, 2) end),
    stack_all(sh, "sqrt rsqrt log log1p asin acos", function(f) return f(unit) end),
    stack_all(sh, "neg abs sign square reciprocal exp expm1 sin cos tan atan erf floor ceil round trunc",
      call_on_v),
    stack_all(F, "leaky_relu elu selu gelu silu mish hardtanh hardsigmoid hardswish logsigmoid", call_on_v),
    stack_all(sh, [[sub div pow maximum minimum floor_divide remainder fmod atan2 eq ne le ge
      logical_and logical_or logical_xor]], function(f) return f(unit, w) end),
    levels, values, dynamic.linear(s), dynamic.conv(x), integer(x),
    encoder(sh.cat({ s, -s, s * 2 }, 2)), total * 2, total + v
end
local root = nn.ModuleDict { dynamic = dynamic }
root.forward = forward
local plan = sh.compile(root, {
  example = { image, sequence, sh.zeros(1, 8) },
  state = { input3 = "output35" },
  precision = { dynamic = "int8" },
})
sh.save(plan, "PATH")

plan(image, sequence)
local results = { image = image, sequence = sequence }
for index, output in ipairs { plan(image, sequence) } do results[tostring(index)] = output:float() end
return results
"""


def test_reference_reader_matches_runtime(tmp_path):
    path = tmp_path / "all.plan"
    results = run_lua(SCRIPT.replace("PATH", str(path)))
    inputs = results.pop("image"), results.pop("sequence")
    plan = Plan(path.read_bytes())
    plan(*inputs)  # The second run exercises the state.
    outputs = plan(*inputs)

    assert len(outputs) == len(results)
    for index, output in enumerate(outputs, 1):
        assert_close(results[str(index)], output.to(torch.float32), f"output {index}")

    assert {instruction.name for instruction in plan.instructions if instruction.quantizations[0]} == {
        "copy",
        "convolution",
        "pool",
    }
    assert {instruction.name for instruction in plan.instructions} == set(OPCODES.values())
    for names, opcodes in ((UNARY, ("unary", "linear", "convolution")), (BINARY, ("binary",))):
        assert {
            instruction.integers[0] for instruction in plan.instructions if instruction.name in opcodes
        } == set(names)
