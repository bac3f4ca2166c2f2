"""Operators on float64 tensors keep the type and its digits."""

import re

import pytest
import torch
from harness import assert_close, run_lua

UNARY = """neg abs square sqrt rsqrt reciprocal exp expm1 log log1p log2 log10 sin cos tan asin acos atan erf
sign floor ceil round trunc tanh sigmoid relu sinh cosh nan_to_num isinf isfinite sum mean prod amax amin
norm var std median trace unique matrix_exp"""
ACTIVATIONS = "selu silu mish hardsigmoid hardswish logsigmoid leaky_relu elu gelu softplus hardtanh"
BINARY = """add sub mul div pow maximum minimum floor_divide remainder fmod atan2 eq ne lt le gt ge
logical_and logical_or logical_xor matmul mm isclose"""
LINALG = "inv cholesky eigvalsh svdvals"

# Expressions that are valid in both languages, apart from the method syntax.
SHARED = [
    *(f"x:{name}()" for name in UNARY.split()),
    *(f"x:{name}(y)" for name in BINARY.split()),
    *(f"F.{name}(x * 3)" for name in ACTIVATIONS.split()),
    *(f"sh.linalg.{name}(x:matmul(x.mT))" for name in LINALG.split()),
    "sh.linalg.solve(x, y)",
    "t:eq(t:flip(-1))",
    "t:clone():add_(1)",
    "t:clone():mul_(t):sub_(x:float()):clamp_(0.1, 2.8e18)",
    "t + x:float()",
    "x:float() + t:sum()",
    "x:long() + t:sum()",
    "t:floor()",
    "t:remainder(0.7)",
    "t:clamp(1700000000.3, 1700000000.6)",
    "t:cumsum(-1)",
    "t:cumprod(-1)",
    "t:logsumexp(-1)",
    "t:softmax(-1)",
    "t:log_softmax(-1)",
    "t:quantile(0.3)",
    "t:lerp(y, 0.1)",
    "t:addcmul(x, y)",
    "t:addmm(x, y)",
    "t:masked_fill(x:gt(0), 0.1)",
    "sh.where(x:gt(0), t, 0.1)",
    "(t * 1e100):isfinite()",
    "(t / 0):nan_to_num()",
    "t:flatten():dot(x:flatten())",
    "t:flatten():outer(x:flatten()):tile(10, 1):matmul(y:flatten())",
    "t:expand(2, 1, 3, 3):matmul(y:expand(4, 3, 3))",
    "t:scatter_add(-1, x:gt(0):long(), y)",
    "t:index_add(-1, x:gt(0):long():amax(-1), y)",
    "x:gt(0):long():flatten():bincount(t:flatten())",
    "t:to_sparse():to_dense()",
    "t:to_sparse():matmul(y)",
    'sh.einsum("ij,jk->ki", t, y)',
]
CASES = {
    **{lua: re.sub(r"\bsh\.", "torch.", lua.replace(":", ".")) for lua in SHARED},
    "t:add(y, {alpha = 0.1})": "t.add(y, alpha=0.1)",
    "sh.cat { t, x:float() }": "torch.cat([t, x.float()])",
}


@pytest.mark.parametrize("seed", [0, 1])
def test_results_match_pytorch(seed):
    generator = torch.Generator().manual_seed(seed)
    x, y, fractions = torch.randn(3, 3, 3, generator=generator, dtype=torch.float64)
    tensors = {"x": x, "y": y, "t": 1700000000 + fractions.sigmoid()}
    fields = ", ".join(f'["{index}"] = {lua}' for index, lua in enumerate(CASES))
    results = run_lua(f"local F = sh.nn.functional; return {{ {fields} }}", tensors)
    for index, python in enumerate(CASES.values()):
        expected = eval(python, {"torch": torch, "F": torch.nn.functional, **tensors})
        assert_close(results[str(index)], expected, python, rtol=1e-12, atol=1e-13)


def test_gradient_flows_through_arithmetic_with_float64():
    results = run_lua("""
        local w = sh.full({ 2 }, 2 ^ 30, { requires_grad = true })
        local t = sh.tensor({ 0.25, 0.5 }, "float64") + 2 ^ 30
        local y = t - w
        y:square():sum():backward()
        return { y = y, grad = w.grad, written = t:clone():add_(w) }""")
    assert_close(results["y"], torch.tensor([0.25, 0.5], dtype=torch.float64))
    assert_close(results["grad"], torch.tensor([-0.5, -1.0]))
    assert results["written"].tolist() == [2**31 + 0.25, 2**31 + 0.5]
