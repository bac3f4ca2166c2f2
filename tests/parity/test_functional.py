"""The functions of sh.nn.functional, against PyTorch."""

import math
import random

import pytest
import torch
from harness import compare
from layer_checks import format_lua_arguments

F = torch.nn.functional


def check_function(name, *args, options, **inputs):
    call = ", ".join(filter(None, [*inputs, format_lua_arguments(*args, **options)]))
    compare(
        f"F.{name}({call})",
        lambda **tensors: getattr(F, name)(*tensors.values(), *args, **options),
        atol=1e-4,
        **inputs,
    )


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("seed", range(24))
def test_convolution_of_random_geometry(seed, transposed):
    randint = random.Random(seed).randint
    rank, groups, inputs, outputs = seed % 3 + 1, randint(1, 3), randint(1, 2), randint(1, 3)
    kernel, stride, dilation = ([randint(1, 3) for _ in range(rank)] for _ in range(3))
    padding = [randint(0, 3) for _ in range(rank)]
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    if transposed:
        sizes = [2 * p + randint(1, 4) for p in padding]
        options["output_padding"] = [randint(0, s - 1) for s in stride]
        weight = (groups * inputs, outputs, *kernel)
    else:
        sizes = [
            max(1, d * (k - 1) + 1 - 2 * p) + randint(0, 7)
            for k, d, p in zip(kernel, dilation, padding, strict=True)
        ]
        weight = (groups * outputs, inputs, *kernel)
    name = f"conv_transpose{rank}d" if transposed else f"conv{rank}d"
    check_function(
        name, options=options, x=(randint(1, 3), groups * inputs, *sizes), w=weight, b=(groups * outputs,)
    )


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize("seed", range(24))
def test_pooling_of_random_geometry(seed, kind):
    randint = random.Random(seed).randint
    rank = seed % 3 + 1
    kernel, stride, dilation = ([randint(1, maximum) for _ in range(rank)] for maximum in (4, 4, 2))
    options = {
        "stride": stride,
        "padding": [randint(0, k // 2) for k in kernel],
        "ceil_mode": bool(randint(0, 1)),
    }
    options |= (
        {"dilation": dilation, "return_indices": True}
        if kind == "max"
        else {"count_include_pad": bool(randint(0, 1))}
    )
    check_function(
        f"{kind}_pool{rank}d",
        kernel,
        options=options,
        x=(2, 2, *[k * d + randint(0, 5) for k, d in zip(kernel, dilation, strict=True)]),
    )


def test_max_pooling_keeps_nan_and_infinity():
    x = torch.tensor([[[1, math.nan, 3, -math.inf, -math.inf, -math.inf, 2, math.inf, 0]]])
    check_function("max_pool1d", 3, options={"return_indices": True}, x=x)


def test_uneven_padding():
    compare(
        "F.conv2d(x, w, {padding = {0, 2, 1, 0}})",
        "F.conv2d(F.pad(x, (2, 0, 0, 1)), w)",
        x=(2, 4, 5),
        w=(3, 2, 2, 3),
    )


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
@pytest.mark.parametrize(
    ("shape", "amounts"),
    [
        ((2, 3, 5), (4, 2)),
        ((2, 3, 5), (-1, 2)),
        ((2, 3, 4, 5), (1, -2, 3, 0)),
        ((2, 3, 4, 5), (1, 2, 0, 1, 2, 2)),
    ],
)
def test_pad(shape, amounts, mode):
    check_function("pad", amounts, mode, options={}, x=shape)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.uint8, torch.float16])
def test_pad_constant_value(dtype):
    compare(
        "F.pad(x:t(), {1, 0, 2, 1}, {value = 7})",
        "F.pad(x.t(), (1, 0, 2, 1), value=7)",
        x=torch.arange(6).reshape(2, 3).to(dtype),
    )


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_of_extreme_values(name):
    check_function(name, -1, options={}, x=torch.tensor([[1e4, 1e4 - 1, -1e4], [0, -math.inf, 1]]))


@pytest.mark.parametrize("options", [{}, {"p": 1, "dim": 0}, {"p": 3, "dim": -1}, {"eps": 2.0}])
def test_normalize(options):
    check_function("normalize", options=options, x=(3, 4, 2))


@pytest.mark.parametrize("options", [{}, {"dim": -1}, {"dim": 0}])
def test_cosine_similarity(options):
    check_function("cosine_similarity", options=options, x=(3, 4, 2), y=(4, 1))


@pytest.mark.parametrize("options", [{}, {"num_classes": 6}])
def test_one_hot(options):
    check_function("one_hot", options=options, x=torch.tensor([[0, 3], [1, 1]]))


@pytest.mark.parametrize(
    "target",
    [
        {"size": 7},
        {"size": 1},
        {"size": 5},
        {"scale_factor": 2},
        {"scale_factor": 1.45},
        {"scale_factor": 0.6},
        {"scale_factor": 1.7, "recompute_scale_factor": True},
    ],
)
@pytest.mark.parametrize(
    ("rank", "options"),
    [
        *[
            (rank, {"mode": mode})
            for rank, mode in [(1, "nearest"), (2, "nearest"), (3, "nearest-exact"), (2, "area")]
        ],
        *[
            (rank, {"mode": mode, "align_corners": align})
            for rank, mode in [(1, "linear"), (2, "bilinear"), (2, "bicubic"), (3, "trilinear")]
            for align in (False, True)
        ],
    ],
)
def test_interpolate(rank, options, target):
    check_function("interpolate", options=options | target, x=(2, 2, *(5, 14, 3)[:rank]))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("factor", [1.15, 2.15])
@pytest.mark.parametrize("sizes", [(5,), (5, 6), (5, 130), (5, 2, 3)])
def test_nearest_same_or_doubled_size(mode, factor, sizes):
    """Values only: here PyTorch's backward is inconsistent with its forward."""
    compare(
        f'return F.interpolate(x, {{ scale_factor = {factor}, mode = "{mode}" }})',
        lambda x: F.interpolate(x, scale_factor=factor, mode=mode),
        grad=False,
        x=(1, 1, *sizes),
    )


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("rank", [1, 2])
def test_nearest_boundary_indices_match(mode, rank):
    ones = [1] * (rank - 1)
    compare(
        f"""local all = {{}}
        for n = 1, 30 do for size = 1, 50 do
          local sizes = {{ {"1, " * len(ones)}size }}
          all[#all + 1] = F.interpolate(x:narrow(-1, 1, n), sizes, {{ mode = "{mode}" }})
        end end
        return sh.cat(all, -1)""",
        lambda x: torch.cat(
            [
                F.interpolate(x[..., :n], [*ones, size], mode=mode)
                for n in range(1, 31)
                for size in range(1, 51)
            ],
            -1,
        ),
        grad=False,
        x=torch.arange(30.0).reshape(1, 1, *ones, 30),
    )
