"""Optimizers, learning-rate schedulers and gradient clipping, against PyTorch."""

import math

import pytest
import torch
from harness import assert_close, run_lua
from torch.optim import lr_scheduler


def to_lua(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {to_lua(item)}" for key, item in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        return "{" + ", ".join(map(to_lua, value)) + "}"
    if isinstance(value, bool):
        return str(value).lower()
    return "math.huge" if value == math.inf else repr(value)


def create_random_tensors(**shapes):
    generator = torch.Generator().manual_seed(0)
    return {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}


ADAM_OPTIONS = [
    {},
    {"lr": 0.05, "betas": (0.5, 0.8), "eps": 1e-2},
    {"lr": 0.05, "betas": (0.0, 0.5), "amsgrad": True},
    {"lr": 0.05, "weight_decay": 0.3, "maximize": True},
]
OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"lr": 0.1, "momentum": 0.9}),
    ("SGD", {"lr": 0.1, "momentum": 0.8, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "weight_decay": 0.1, "maximize": True}),
    *((name, options) for name in ("Adam", "AdamW") for options in ADAM_OPTIONS),
]


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS, ids=str)
def test_optimizer(name, options):
    inputs = create_random_tensors(a=(13, 23), b=(5,), a_grads=(12, 13, 23), b_grads=(12, 5))
    actual = run_lua(
        f"""
        local p, q = sh.nn.Parameter(a), sh.nn.Parameter(b)
        local optimizer = sh.optim.{name}({{{{params = {{p}}}}, {{params = {{q}}, lr = 0.02}}}},
                                          {to_lua(options)})
        for step = 1, 12 do
          p.grad, q.grad = a_grads[step], step % 3 ~= 1 and b_grads[step] or nil
          optimizer:step()
        end
        local result = {{p = p:detach(), q = q:detach()}}
        for key, value in pairs(optimizer.state[p] or {{}}) do
          result[key] = key == "step" and sh.tensor(value + 0.0) or value
        end
        return result
        """,
        inputs,
    )
    p, q = torch.nn.Parameter(inputs["a"]), torch.nn.Parameter(inputs["b"])
    optimizer = getattr(torch.optim, name)([{"params": [p]}, {"params": [q], "lr": 0.02}], **options)
    for step in range(12):
        p.grad, q.grad = inputs["a_grads"][step], inputs["b_grads"][step] if step % 3 else None
        optimizer.step()
    expected = {"p": p.detach(), "q": q.detach(), **optimizer.state[p]}
    assert actual.keys() == expected.keys()
    for key, value in expected.items():
        assert_close(actual[key], value, rtol=1e-5, atol=2e-6)


def check_schedule(source, create_scheduler, optimizer_name="SGD", steps=20, arguments=None):
    """`source` is Lua that creates a scheduler for `optimizer`; `create_scheduler` does so in Python."""
    actual = run_lua(
        f"""
        local S, arguments = sh.optim.lr_scheduler, {to_lua(arguments or [])}
        local optimizer = sh.optim.{optimizer_name} {{
          {{params = {{sh.zeros(1)}}, lr = 1}}, {{params = {{sh.zeros(1)}}, lr = 0.3}},
        }}
        local scheduler, rows = {source}, {{}}
        for step = 1, {steps} do
          local first, second = table.unpack(optimizer.param_groups)
          rows[step] = {{first.lr, second.lr, scheduler:get_last_lr()[2], first.momentum or first.betas[1]}}
          scheduler:step(arguments[step])
        end
        return {{rows = sh.tensor(rows, {{dtype = "float64"}})}}
        """,
        {},
    )
    groups = [{"params": [torch.zeros(1)], "lr": rate} for rate in (1, 0.3)]
    optimizer = getattr(torch.optim, optimizer_name)(groups)
    scheduler, rows = create_scheduler(optimizer), []
    for step in range(steps):
        first, second = optimizer.param_groups
        momentum = first["momentum"] if "momentum" in first else first["betas"][0]
        rows.append([first["lr"], second["lr"], scheduler.get_last_lr()[1], momentum])
        optimizer.step()
        scheduler.step(*(arguments or [])[step : step + 1])
    assert_close(actual["rows"], torch.tensor(rows, dtype=torch.float64), rtol=1e-9, atol=1e-12)


def check_scheduler_class(name, options, **settings):
    source = f"S.{name}(optimizer, {to_lua(options)})"
    check_schedule(source, lambda optimizer: getattr(lr_scheduler, name)(optimizer, **options), **settings)


SCHEDULERS = [
    ("StepLR", {"step_size": 3}),
    ("MultiStepLR", {"milestones": [9, 2, 2, 0], "gamma": 0.5}),
    ("ExponentialLR", {"gamma": 0.9}),
    ("LinearLR", {}),
    ("LinearLR", {"start_factor": 1.0, "end_factor": 0.0, "total_iters": 12}),
    ("ConstantLR", {}),
    ("CosineAnnealingLR", {"T_max": 6, "eta_min": 0.01}),
    ("CosineAnnealingWarmRestarts", {"T_0": 4}),
    ("CosineAnnealingWarmRestarts", {"T_0": 2, "T_mult": 3, "eta_min": 0.1}),
    ("OneCycleLR", {"max_lr": 2.0, "total_steps": 20}),
    ("OneCycleLR", {"max_lr": [2.0, 0.5], "epochs": 4, "steps_per_epoch": 5, "three_phase": True}),
    ("OneCycleLR", {"max_lr": 1.0, "total_steps": 25, "anneal_strategy": "linear", "cycle_momentum": False}),
]


@pytest.mark.parametrize(("name", "options"), SCHEDULERS, ids=str)
def test_scheduler(name, options):
    check_scheduler_class(name, options)


@pytest.mark.parametrize(("name", "options"), SCHEDULERS[:9], ids=str)
def test_scheduler_with_last_epoch(name, options):
    options = {**options, "last_epoch": 0}

    def create_scheduler(optimizer):
        lr_scheduler.ConstantLR(optimizer, 0.5)
        return getattr(lr_scheduler, name)(optimizer, **options)

    check_schedule(
        f"S.ConstantLR(optimizer, 0.5) and S.{name}(optimizer, {to_lua(options)})", create_scheduler
    )


def test_one_cycle_updates_adam_beta1():
    check_scheduler_class(
        "OneCycleLR", {"max_lr": 0.1, "total_steps": 20, "pct_start": 0.45}, optimizer_name="Adam"
    )


@pytest.mark.parametrize("multiplier", [1, 2])
def test_warm_restarts_at_fractional_epochs(multiplier):
    epochs = [step * 0.7 for step in range(20)]
    check_scheduler_class("CosineAnnealingWarmRestarts", {"T_0": 2, "T_mult": multiplier}, arguments=epochs)


def test_lambda():
    check_schedule(
        "S.LambdaLR(optimizer, {function(e) return 0.9 ^ e end, function(e) return e // 3 end})",
        lambda optimizer: lr_scheduler.LambdaLR(optimizer, [lambda e: 0.9**e, lambda e: e // 3]),
    )


def test_sequential():
    def create_scheduler(optimizer):
        parts = [
            lr_scheduler.LinearLR(optimizer, 0.1, 1.0, 4),
            lr_scheduler.ConstantLR(optimizer, 0.5, 2),
            lr_scheduler.CosineAnnealingLR(optimizer, 10),
        ]
        return lr_scheduler.SequentialLR(optimizer, parts, [4, 8])

    parts = """S.LinearLR(optimizer, 0.1, 1, 4), S.ConstantLR(optimizer, 0.5, 2),
               S.CosineAnnealingLR(optimizer, 10)"""
    check_schedule(f"S.SequentialLR(optimizer, {{{parts}}}, {{4, 8}})", create_scheduler)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"patience": 1, "cooldown": 2, "factor": 0.5, "min_lr": [0.05, 0.1]},
        {"patience": 0, "mode": "max", "threshold": 0.2},
        {"patience": 2, "mode": "max", "threshold": 0.3, "threshold_mode": "abs", "eps": 0.01},
        {"patience": 1, "threshold": 0.3, "threshold_mode": "abs"},
    ],
    ids=str,
)
def test_plateau(options):
    metrics = (create_random_tensors(noise=(40,))["noise"] / 3 + 2).tolist()
    check_scheduler_class("ReduceLROnPlateau", options, steps=40, arguments=metrics)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *(("clip_grad_norm_", [1.5, order]) for order in (1, 2, 3.5, math.inf)),
        ("clip_grad_norm_", [1000]),
        ("clip_grad_value_", [0.5]),
    ],
    ids=str,
)
def test_clipping(name, arguments):
    inputs = create_random_tensors(a=(13, 23), b=(5,))
    actual = run_lua(
        f"""
        local p, q = sh.nn.Parameter(a * 0), sh.nn.Parameter(b * 0)
        p.grad, q.grad = a, b
        local norm = sh.nn.utils.{name}({{p, q}}, table.unpack {to_lua(arguments)})
        return {{p = p.grad, q = q.grad, norm = norm}}
        """,
        inputs,
    )
    p, q = torch.nn.Parameter(inputs["a"] * 0), torch.nn.Parameter(inputs["b"] * 0)
    p.grad, q.grad = inputs["a"], inputs["b"]
    norm = getattr(torch.nn.utils, name)([p, q], *arguments)
    assert_close(actual["p"], p.grad)
    assert_close(actual["q"], q.grad)
    if norm is not None:
        assert_close(actual["norm"], norm)
