"""Values, types, shapes and gradients of the tensor operators, against PyTorch's."""

import math

import pytest
import torch
from harness import compare, run_lua

generator = torch.Generator().manual_seed(1)


def create_normal(*size):
    return torch.randn(size, generator=generator)


def create_integers(low, high, *size):
    return torch.randint(low, high, size, generator=generator)


INPUTS = {
    "x": create_normal(3, 4, 5),
    "y": create_normal(3, 4, 5),
    "column": create_normal(4, 1),
    "positive": create_normal(3, 4, 5).abs() + 0.5,
    "unit": torch.rand(3, 4, 5, generator=generator) * 1.8 - 0.9,
    "m": create_normal(4, 5),
    "n": create_normal(5, 3),
    "square": create_normal(4, 4),
    "batch": create_normal(2, 1, 5, 3),
    "v": create_normal(5),
    "u": create_normal(4),
    "s": create_normal(),
    "empty": create_normal(0, 3),
    "long": create_normal(3, 5000),
    "ties": create_integers(-2, 3, 4, 300).float(),
    "with_zeros": torch.tensor([[0.0, 2, 3], [0, 0, 4], [1, 2, 3], [0, 0, 0]]),
    "nonfinite": torch.tensor(
        [[1, math.nan, -math.inf, 0], [-0.0, 0, math.inf, -2], [math.nan, 3, math.nan, 1]]
    ),
    "i": create_integers(-9, 10, 3, 4, 5),
    "j": create_integers(1, 5, 4, 5),
    "wide": create_integers(-(2**62), 2**62, 500),
    "small": create_integers(-100, 100, 4, 5).to(torch.int8),
    "mask": create_normal(4, 5) > 0,
    "other_mask": create_normal(5) > 0,
    "index": torch.tensor([2, 0, 2, 1]),
    "distinct": torch.tensor([3, 0]),
    "indices": create_integers(0, 4, 2, 6, 5),
    "order": create_normal(3, 4, 5).argsort(1)[:, :3],
}

UNARY = [
    "neg",
    "abs",
    "sign",
    "square",
    "reciprocal",
    "exp",
    "expm1",
    "sin",
    "cos",
    "tan",
    "atan",
    "erf",
    "floor",
    "ceil",
    "round",
    "trunc",
    "tanh",
    "sigmoid",
    "relu",
    "sinh",
    "cosh",
    "clone",
    "contiguous",
    "detach",
    "isnan",
    "isinf",
    "isfinite",
    "logical_not",
]
BINARY = ["add", "sub", "mul", "div", "maximum", "minimum", "remainder", "fmod", "atan2"]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or", "logical_xor"]

ELEMENTWISE = [
    *(f"x:{name}()" for name in UNARY),
    *(f"positive:{name}()" for name in ["sqrt", "rsqrt", "log", "log1p", "log2", "log10"]),
    *(f"unit:{name}()" for name in ("asin", "acos")),
    *(f"i:{name}()" for name in ["neg", "abs", "sign", "square", "floor", "exp", "sinh", "logical_not"]),
    *(f"nonfinite:{name}()" for name in ["isnan", "isinf", "isfinite", "nan_to_num"]),
    *(f"x:{name}(column)" for name in BINARY),
    *(f"i:{name}(j)" for name in [*BINARY, *COMPARISONS, "floor_divide", "pow"]),
    *(f"nonfinite:{name}(nonfinite:roll(1))" for name in COMPARISONS),
    "x + 2",
    "2 - x",
    "x * column",
    "3 / positive",
    "-x",
    "i + 0.5",
    "i * 2",
    "i / 2",
    "i % 3",
    "i // 2",
    "small + 1",
    "small * j",
    "x + i",
    "x * mask",
    "mask + mask",
    "positive:pow(y)",
    "x:pow(3)",
    "x:clamp(-0.5, 1)",
    "i:clamp(-2, 3)",
    "nonfinite:nan_to_num(1, 2, 3)",
    "nonfinite:detach():half():nan_to_num()",
    "nonfinite:detach():bfloat16():nan_to_num()",
    "i:double():int():byte():char()",
    "x:masked_fill(mask, 2)",
    "sh.where(mask, x, column)",
    "sh.where(mask, x, 0)",
    "x:lerp(y, 0.3)",
    "x:lerp(y, 0.8)",
    "x:lerp(y, column)",
    "x:addcmul(y, column)",
    "x:isclose(y, 0.5, 0.1)",
    "nonfinite:isclose(nonfinite)",
    "x:allclose(y)",
    "x:allclose(x + 1e-9)",
    "x:equal(x)",
    "x:equal(y)",
    "x:equal(m)",
    "nonfinite:equal(nonfinite)",
    "x:long()",
    "x:bool()",
    "i:float()",
    ("x:detach():floor_divide(0.3)", "x.detach().floor_divide(0.3)"),
    ("x:add(y, {alpha = 2})", "x.add(y, alpha=2)"),
    ("x:clamp {min = 0}", "x.clamp(min=0)"),
    ("x:addcdiv(y, positive, {value = 2})", "x.addcdiv(y, positive, value=2)"),
    ("nonfinite:isclose(nonfinite, {equal_nan = true})", "nonfinite.isclose(nonfinite, equal_nan=True)"),
    *(
        (f"x:detach():to('{name}')", f"x.detach().to(torch.{name})")
        for name in ("float16", "bfloat16", "float64")
    ),
]

IN_PLACE = [
    "x:clone():add_(y)",
    "x:clone():mul_(y)",
    "x:clone():exp_()",
    "x:clone():fill_(2)",
    "x:clone():zero_()",
    "x:clone():copy_(column)",
    "x:clone():lerp_(y, 0.3)",
    "x:clone():addcmul_(y, y)",
    "m:clone():triu_()",
    "x:clone():sinh_()",
    "x:clone():masked_scatter_(mask, y)",
    "x:clone():clamp_(0, 1)",
    ("m:clone():index_add_(1, index, m)", "m.clone().index_add_(0, index, m)"),
    ("m:clone():index_fill_(2, distinct, 7)", "m.clone().index_fill_(1, distinct, 7)"),
    ("x:clone():scatter_(2, order, 1)", "x.clone().scatter_(1, order, 1)"),
]

CREATION = [
    "sh.zeros(2, 3)",
    "sh.ones(2)",
    "sh.eye(3)",
    "sh.eye(2, 3)",
    "sh.arange(5)",
    "sh.arange(7, 1, -2)",
    "sh.arange(0, 1, 0.3)",
    "sh.linspace(-1, 2, 7)",
    "sh.zeros_like(i)",
    "sh.ones_like(x)",
    "sh.full_like(x, 3)",
    ("sh.full({2, 3}, 1.5)", "torch.full((2, 3), 1.5)"),
]

VIEWS = [
    "x:reshape(6, -1)",
    "x:view(-1)",
    "x:view_as(y:transpose(-1, -2))",
    "column:expand_as(x)",
    "x.mT",
    "m.T",
    ("x:slice(3, 2, -1, 2)", "x[:, :, 1::2]"),
    "x:flatten()",
    "column:squeeze()",
    "m:t()",
    "column:expand(2, 4, 3)",
    "m:diagonal(1)",
    "x:tile(2)",
    "m:tile(2, 1, 3)",
    "v:repeat_interleave(2)",
    "u:repeat_interleave(index)",
    "x:roll(7)",
    "x:triu()",
    "x:tril()",
    "m:triu(2)",
    "m:tril(-1)",
    "m:triu(-9)",
    "mask:tril(9)",
    "v:diag()",
    "v:diag(-2)",
    "m:diag(1)",
    "m:diag_embed()",
    "m:trace()",
    "x:split(2)",
    "x:chunk(2)",
    "x:unbind()",
    "empty:split(2)",
    "empty:chunk(2)",
    ("x:flatten(2, 3)", "x.flatten(1, 2)"),
    ("x:unflatten(2, {2, -1})", "x.unflatten(1, (2, -1))"),
    ("m:unsqueeze(2)", "m.unsqueeze(1)"),
    ("x:transpose(1, 3)", "x.transpose(0, 2)"),
    ("x:permute(3, 1, 2):reshape(-1)", "x.permute(2, 0, 1).reshape(-1)"),
    ("x:movedim(1, -1)", "x.movedim(0, -1)"),
    ("x:narrow(2, 2, 2)", "x.narrow(1, 1, 2)"),
    ("x:select(3, -2)", "x.select(2, -2)"),
    ("x:unfold(3, 3, 1)", "x.unfold(2, 3, 1)"),
    ("x[2][-1]", "x[1][-1]"),
    ("x:diagonal(-1, 3, 1)", "x.diagonal(-1, 2, 0)"),
    ("m:diag_embed(1, 3, 1)", "m.diag_embed(1, 2, 0)"),
    ("sh.cat({x, y, x}, 2)", "torch.cat([x, y, x], 1)"),
    ("sh.cat {n, empty, m:t():narrow(2, 1, 3)}", "torch.cat([n, empty, m.t()[:, :3]])"),
    ("sh.cat {m, j}", "torch.cat([m, j])"),
    ("sh.stack({x, y}, -1)", "torch.stack([x, y], -1)"),
    ("sh.stack {s, s}", "torch.stack([s, s])"),
    ("x:split({1, 0, 4}, 3)", "x.split([1, 0, 4], 2)"),
    ("x:chunk(4, -1)", "x.chunk(4, -1)"),
    ("x:unbind(2)", "x.unbind(1)"),
    ("sh['repeat'](m, 2, 1, 2)", "m.repeat(2, 1, 2)"),
    ("x:repeat_interleave(index, 2)", "x.repeat_interleave(index, 1)"),
    ("x:repeat_interleave(3, 1)", "x.repeat_interleave(3, 0)"),
    ("x:flip(1, 3)", "x.flip(0, 2)"),
    ("x:roll({1, -2}, {2, 3})", "x.roll((1, -2), (1, 2))"),
]

REDUCERS = ["sum", "mean", "prod", "amax", "amin", "var", "std", "any", "all", "count_nonzero"]
REDUCTIONS = [
    *(f"{t}:{name}()" for name in REDUCERS for t in ("x", "with_zeros")),
    *((f"{t}:{name}(2)", f"{t}.{name}(1)") for name in [*REDUCERS, "logsumexp"] for t in ("x", "with_zeros")),
    *(
        (f"x:{name}({{1, 3}}, {{keepdim = true}})", f"x.{name}((0, 2), keepdim=True)")
        for name in ["sum", "mean", "amax", "amin", "var", "std", "any", "all", "logsumexp"]
    ),
    *(
        f"{t}:{name}()"
        for name in ["sum", "prod", "amax", "amin", "any", "max", "min"]
        for t in ("j", "small", "mask", "s")
    ),
    *(f"empty:{name}()" for name in ["sum", "mean", "prod", "norm", "any", "all"]),
    "long:sum()",
    "long:mean(-1)",
    "long:t():sum(-1)",
    "(long + 1000):var()",
    "nonfinite:detach():amax(-1)",
    "ties:max()",
    *(f"{t}:norm({p}, -1)" for p in (0, 1, 2, 3, 0.5) for t in ("x", "with_zeros")),
    "x:norm()",
    "x:norm(-1.5)",
    "nonfinite:detach():logsumexp(-1)",
    "(x * 500):logsumexp(-1)",
    ("ties:norm(math.huge, 2)", "ties.norm(torch.inf, 1)"),
    ("x:norm(-math.huge, {1, 2}, true)", "x.norm(-torch.inf, (0, 1), True)"),
    ("x:var(1, {correction = 0})", "x.var(0, correction=0)"),
    ("x:std(1, false)", "x.std(0, False)"),
    *(
        (f"{t}:{name}(2)", f"{t}.{name}(1)")
        for name in ("cumsum", "cumprod")
        for t in ("x", "with_zeros", "small")
    ),
]

ORDER = [
    *(f"{t}:{name}()" for name in ("argmax", "argmin") for t in ("x", "ties", "nonfinite", "wide", "s")),
    *(
        (f"{t}:{name}(1)", f"{t}.{name}(0)")
        for name in ("max", "min", "argmax")
        for t in ("x", "ties", "nonfinite", "i")
    ),
    *(
        (f"{t}:sort()", f"{t}.sort(stable=True)")
        for t in ("x", "long", "ties", "nonfinite", "wide", "mask", "empty", "s")
    ),
    *(
        (f"{t}:sort(1, true)", f"{t}.sort(dim=0, descending=True, stable=True)")
        for t in ("x", "nonfinite", "wide")
    ),
    "x:max(y)",
    "x:min(column)",
    "x:topk(2)",
    "long:topk(700)",
    "long:topk(3)",
    "wide:topk(99)",
    "x:topk(0)",
    "x:kthvalue(2)",
    "long:kthvalue(900)",
    "x:median()",
    "x:median(-1)",
    "long:median(-1)",
    "nonfinite:detach():median()",
    "i:unique()",
    "x:quantile(0.3)",
    "x:quantile(1)",
    "x:quantile(0.6, -2)",
    "(nonfinite:detach():clamp(-5, 5)):quantile(0.5, -1)",
    ("x:max(2, true)", "x.max(1, True)"),
    ("x:argmin {keepdim = true}", "x.argmin(keepdim=True)"),
    ("x:argsort(2)", "x.argsort(1)"),
    ("long:t():topk(70, 1, false)", "long.t().topk(70, 0, False)"),
    ("select(2, ties:topk(100))", "ties.argsort(descending=True, stable=True)[:, :100]"),
    ("select(2, ties:topk(9, 2, false))", "ties.argsort(stable=True)[:, :9]"),
    ("x:quantile(sh.tensor {0.1, 0.9}, 1, true)", "x.quantile(torch.tensor([0.1, 0.9]), 0, True)"),
    *(
        (f"x:quantile(0.4, {{interpolation = '{name}'}})", f"x.quantile(0.4, interpolation='{name}')")
        for name in ("lower", "higher", "nearest", "midpoint")
    ),
    ("i:unique(true, true, true)", "i.unique(True, True, True)"),
]

INDEXING = [
    "x:take(indices)",
    "x:masked_select(mask)",
    "x:masked_scatter(mask, y)",
    "i:nonzero()",
    "nonfinite:nonzero()",
    "s:nonzero()",
    "index:bincount()",
    "F.one_hot(indices)",
    "F.one_hot(index, 7)",
    *((f"{t}:index_select({d + 1}, index)", f"{t}.index_select({d}, index)") for t in "xi" for d in range(3)),
    ("m:t():index_select(1, index)", "m.t().index_select(0, index)"),
    ("x:gather(2, indices)", "x.gather(1, indices)"),
    ("mask:gather(1, indices[1])", "mask.gather(0, indices[0])"),
    ("x:scatter(2, order, y)", "x.scatter(1, order, y[:, :3])"),
    ("x:scatter(2, indices, 1.5)", "x.scatter(1, indices, 1.5)"),
    ("x:scatter_add(2, indices:narrow(2, 1, 4), y)", "x.scatter_add(1, indices[:, :4], y[:2])"),
    ("small:scatter_add(1, j - 1, small)", "small.scatter_add(0, j - 1, small)"),
    ("x:index_add(2, index, y, {alpha = 2})", "x.index_add(1, index, y, alpha=2)"),
    ("x:index_copy(2, distinct, y:narrow(2, 1, 2))", "x.index_copy(1, distinct, y[:, :2])"),
    ("x:index_fill(3, distinct, -1)", "x.index_fill(2, distinct, -1)"),
    ("index:bincount(u:detach(), 6)", "index.bincount(u.detach(), 6)"),
]

PRODUCTS = [
    *(
        f"{a}:matmul({b})"
        for a in ("v", "m", "x", "n:t()", "v:expand(4, 5)")
        for b in ("v", "n", "batch", "m:t()")
    ),
    "m:mm(n)",
    "m:mv(v)",
    "v:dot(v)",
    "u:outer(v)",
    "x:bmm(y:transpose(-1, -2))",
    "column:addmm(m, n)",
    "empty:t():matmul(empty)",
    "n:matmul(empty:t())",
    "x:diagonal():matmul(n:t())",
    "column:t():matmul(m)",
    "F.linear(x, m, u)",
    "F.linear(v, m, u)",
    "F.linear(m, n:t())",
    "F.linear(empty, n, v)",
    "m:matmul(n):sum()",
    "F.linear(x:transpose(-2, -3), m)",
    "F.linear(empty:t(), empty:t())",
    ("column:addmm(m, n, {beta = 0.5, alpha = 2})", "column.addmm(m, n, beta=0.5, alpha=2)"),
    "sh.einsum('ij,jk->ik', m, n)",
    "sh.einsum('ii', square)",
    "sh.einsum('ii->i', square)",
    "sh.einsum('ji', m)",
    "sh.einsum('bij,bkj->bik', x, y)",
    "sh.einsum('...j,...jk', m, batch)",
    "sh.einsum('i,ij,j->', u, m, v)",
    "sh.einsum('bij,ij->b', x, column)",
    "sh.einsum('i,j->ji', u, v)",
    "sh.einsum('a...->...', x)",
]


def get_expressions(case):
    """A case is a Lua and a Python expression, or one that is converted from Lua to Python."""
    return case if isinstance(case, tuple) else (case, case.replace(":", ".").replace("sh.", "torch."))


CASES = [*ELEMENTWISE, *IN_PLACE, *CREATION, *VIEWS, *REDUCTIONS, *ORDER, *INDEXING, *PRODUCTS]


@pytest.mark.parametrize("case", CASES, ids=lambda case: get_expressions(case)[0])
def test_operator(case):
    lua, python = get_expressions(case)
    names = compile(python, "case", "eval").co_names
    compare(lua, python, **{name: t for name, t in INPUTS.items() if name in names})


@pytest.mark.parametrize(
    "wrong_expression", ["x + 0.01", "x:unsqueeze(1)", "x:double()", "x * 2 - x:detach()", "x, x"]
)
def test_harness_detects_mismatch(wrong_expression):
    with pytest.raises(AssertionError, match="output|gradient|numbers of results"):
        compare(wrong_expression, "x * 1", x=(3,))


def test_long_sum_is_accurate():
    tenths = torch.full((2_000_000, 2), 0.1)
    results = run_lua("return {all = t:sum(), outer = t:sum(1)}", {"t": tenths})
    torch.testing.assert_close(results["all"], tenths.double().sum().float(), rtol=1e-7, atol=0)
    torch.testing.assert_close(results["outer"], tenths.double().sum(0).float(), rtol=1e-7, atol=0)
