"""Observers, FakeQuantize and quantization-aware training against PyTorch's unfused modules."""

from typing import Any

import pytest
import torch
from harness import assert_close, compare, run_lua
from torch import nn
from torch.ao import quantization
from torch.ao.nn import qat
from torch.ao.nn.intrinsic import qat as fused

pytestmark = pytest.mark.filterwarnings("ignore:Please use quant_min", "ignore::DeprecationWarning")

SYMMETRIC = {"dtype": torch.qint8, "qscheme": torch.per_tensor_symmetric}
OBSERVERS = [
    ("MinMaxObserver", {}),
    ("MinMaxObserver", SYMMETRIC),
    ("MinMaxObserver", {"qscheme": torch.per_tensor_symmetric}),
    ("MinMaxObserver", {"qscheme": torch.per_tensor_symmetric, "quant_min": 0, "quant_max": 15}),
    ("MinMaxObserver", {"dtype": torch.qint8, "reduce_range": True}),
    ("MovingAverageMinMaxObserver", {"reduce_range": True}),
    ("MovingAverageMinMaxObserver", {"averaging_constant": 0.3, **SYMMETRIC}),
    ("PerChannelMinMaxObserver", {"ch_axis": 1}),
    ("MovingAveragePerChannelMinMaxObserver", {"dtype": torch.qint8, "qscheme": torch.per_channel_symmetric}),
    ("HistogramObserver", {}),
    ("HistogramObserver", {"reduce_range": True, "bins": 512}),
    ("HistogramObserver", SYMMETRIC),
]


def format_lua_option(name: str, value: Any) -> str:
    if isinstance(value, (torch.dtype, torch.qscheme)):
        return f'{name} = "{str(value).removeprefix("torch.")}"'
    return f"{name} = {value + 1 if name == 'ch_axis' else str(value).lower()}"


@pytest.mark.parametrize(("name", "settings"), OBSERVERS)
def test_fake_quantize(name, settings):
    torch.manual_seed(0)
    batches = {f"x{i}": (torch.randn(6, 5, 400) ** 3 + 1) * size for i, size in enumerate([1, 0.5, 1.7, 1])}
    options = ", ".join(format_lua_option(*item) for item in settings.items())
    results = run_lua(
        f"""
        local quantizer = sh.quant.FakeQuantize(sh.quant.{name}, {{ {options} }})
        x3.requires_grad = true
        quantizer(x0); quantizer(x1); quantizer(x2)
        local y = quantizer(x3)
        y:sum():backward()
        local results = quantizer:state_dict()
        results.y, results.gradient = y:detach(), x3.grad
        return results""",
        batches,
    )
    quantizer = quantization.FakeQuantize(getattr(quantization, name).with_args(**settings))
    last = batches["x3"].requires_grad_()
    y = [quantizer(x) for x in batches.values()][-1]
    y.sum().backward()
    expected = {**quantizer.state_dict(), "y": y, "gradient": last.grad}
    assert results.keys() == expected.keys()
    for key, value in expected.items():
        if key.endswith("histogram"):  # a value on the edge between two bins may fall in either
            assert_close(results[key].cumsum(0), value.cumsum(0), key, atol=1)
        else:
            assert_close(results[key], value, key, rtol=0, atol=0)


def test_operators():
    compare(
        "sh.fake_quantize_per_tensor_affine(x, 0.013, 70, 0, 255)",
        "torch.fake_quantize_per_tensor_affine(x, 0.013, 70, 0, 255)",
        x=torch.arange(-200, 500) * 0.0065,
        rtol=0,
        atol=0,
    )
    compare("x:histc(7), x:histc(4, -1, 0.5)", "x.histc(7), x.histc(4, -1, 0.5)", x=(50, 3), grad=False)


@pytest.mark.parametrize("backend", ["qnnpack", "x86"])
def test_fused_network_training(backend):
    """Four steps, the last with frozen statistics; then every tensor of the state, and the int8 weights."""
    torch.manual_seed(0)
    qconfig = quantization.get_default_qat_qconfig(backend, version=0)
    conv = fused.ConvBnReLU2d(2, 4, 3, bias=True, qconfig=qconfig)
    linear = qat.Linear(64, 3, qconfig=qconfig)
    quantizers = {name: qconfig.activation() for name in ("0_input", "0_output", "4_output")}
    model = nn.Sequential(
        quantizers["0_input"], conv, quantizers["0_output"], nn.Flatten(), linear, quantizers["4_output"]
    )
    with torch.no_grad():
        conv.bn.weight.copy_(torch.tensor([0.5, -1.2, 0.9, 2.0]))

    def collect_state() -> dict[str, torch.Tensor]:
        tensors = {f"4.{key}": value for key, value in linear.state_dict().items()}
        for key, value in conv.state_dict().items():
            tensors[key.replace("bn.", "1.") if key.startswith("bn.") else f"0.{key}"] = value
        for name, quantizer in quantizers.items():
            tensors.update(quantizer.state_dict(prefix=f"activation_quantizers.{name}."))
        return tensors

    x = torch.randn(4, 8, 2, 6, 6)
    results = run_lua(
        f"""
        local nn = sh.nn
        local model = nn.Sequential {{ nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten() }}
        model:append(nn.Linear(64, 3))
        model:load_state_dict(inputs, false)
        sh.quant.prepare_qat(model, sh.quant.qconfig "{backend}", {{ example = x[1] }})
        local optimizer = sh.optim.SGD(model:parameters(), {{ lr = 0.01 }})
        for step = 1, 4 do
          if step == 4 then sh.quant.freeze_bn_stats(model) end
          optimizer:zero_grad()
          model(x[step]):square():mean():backward()
          optimizer:step()
        end
        local results = model:state_dict()
        results.y = sh.quant.convert(model:eval())(x[1]):detach()
        results.levels, results.bias = model[1].parametrizations.weight.original, model[1].bias:detach()
        return results""",
        {"x": x, **collect_state()},
    )

    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step, batch in enumerate(x):
        if step == 3:
            conv.freeze_bn_stats()
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    expected = {key: value.clone() for key, value in collect_state().items()}
    model.eval().apply(quantization.disable_observer)
    norm = conv.bn
    weight, expected["bias"] = nn.utils.fuse_conv_bn_weights(
        conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    )
    levels = conv.weight_fake_quant(weight) / conv.weight_fake_quant.scale.reshape(-1, 1, 1, 1)
    expected.update(y=model(x[0]), levels=levels.round().to(torch.int8))
    assert results.keys() == expected.keys()
    for key, value in expected.items():
        assert_close(results[key], value, key)
