"""Every loss, as a function and as a module, against PyTorch."""

import math

import pytest
import torch
from harness import compare
from layer_checks import check_module, format_lua_arguments

F = torch.nn.functional
MODULES = {
    "cross_entropy": "CrossEntropyLoss",
    "nll_loss": "NLLLoss",
    "mse_loss": "MSELoss",
    "l1_loss": "L1Loss",
    "smooth_l1_loss": "SmoothL1Loss",
    "huber_loss": "HuberLoss",
    "binary_cross_entropy": "BCELoss",
    "binary_cross_entropy_with_logits": "BCEWithLogitsLoss",
    "kl_div": "KLDivLoss",
}
WEIGHT = torch.tensor([0.5, 2.0, 1.0, 3.0])

pytestmark = pytest.mark.filterwarnings("ignore:reduction", "ignore:Using a target size")
every_reduction = pytest.mark.parametrize("reduction", ["none", "mean", "sum"])


def create_probabilities(*shape):
    return 0.05 + 0.9 * torch.rand(shape, generator=torch.Generator().manual_seed(len(shape)))


def create_labels(*shape):
    return torch.randint(4, shape, generator=torch.Generator().manual_seed(1))


def check_loss(name, x, target, **options):
    """Checks the function, including the gradient of `target`, and then the module."""
    constants = "".join(
        f"local {key} = sh.tensor({format_lua_arguments(value.tolist())}) "
        for key, value in options.items()
        if torch.is_tensor(value)
    )
    compare(
        f"{constants} return F.{name}(x, target, {format_lua_arguments(**options)})",
        lambda x, target: getattr(F, name)(x, target, **options),
        x=x,
        target=target,
    )
    check_module(
        MODULES[name],
        (),
        options,
        [x if torch.is_tensor(x) else 4 * create_probabilities(*x).flip(-1) - 2, target],
    )


@every_reduction
@pytest.mark.parametrize("options", [{}, {"weight": WEIGHT}, {"weight": WEIGHT, "ignore_index": 1}])
@pytest.mark.parametrize(
    ("shape", "target"),
    [((4,), torch.tensor(2)), ((9, 4), create_labels(9)), ((2, 4, 3, 2), create_labels(2, 3, 2))],
)
def test_class_indices(shape, target, options, reduction):
    check_loss("nll_loss", shape, target, reduction=reduction, **options)
    check_loss("cross_entropy", shape, target, reduction=reduction, **options)
    check_loss("cross_entropy", shape, target, reduction=reduction, label_smoothing=0.2, **options)


@every_reduction
@pytest.mark.parametrize("options", [{}, {"weight": WEIGHT, "label_smoothing": 0.2}])
@pytest.mark.parametrize("shape", [(4,), (5, 4), (2, 4, 3)])
def test_class_probabilities(shape, options, reduction):
    check_loss("cross_entropy", shape, create_probabilities(*shape), reduction=reduction, **options)


@pytest.mark.parametrize("target", [[0, -100, 2], [-100, -100, -100]])
def test_masked_logits_and_ignored_targets(target):
    x = torch.tensor([[1, -math.inf, 0], [0, 1, 2], [1e4, -1e4, 0]])
    compare("F.cross_entropy(x, target)", "F.cross_entropy(x, target)", x=x, target=torch.tensor(target))


def test_labels_as_bytes():
    compare(
        "F.cross_entropy(x, target)",
        "F.cross_entropy(x, target.long())",
        x=(6, 4),
        target=create_labels(6).byte(),
    )


@every_reduction
@pytest.mark.parametrize("target", [(3, 4), (4,)])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mse_loss", {}),
        ("l1_loss", {}),
        ("smooth_l1_loss", {}),
        ("smooth_l1_loss", {"beta": 0.4}),
        ("smooth_l1_loss", {"beta": 0.0}),
        ("huber_loss", {}),
        ("huber_loss", {"delta": 0.4}),
    ],
)
def test_distances(name, options, target, reduction):
    check_loss(name, (3, 4), create_probabilities(*target), reduction=reduction, **options)


@every_reduction
@pytest.mark.parametrize("options", [{}, {"weight": WEIGHT}])
def test_binary_cross_entropy(options, reduction):
    target = create_probabilities(3, 4).flip(0)
    check_loss("binary_cross_entropy", create_probabilities(3, 4), target, reduction=reduction, **options)
    check_loss("binary_cross_entropy_with_logits", (3, 4), target, reduction=reduction, **options)
    check_loss(
        "binary_cross_entropy_with_logits",
        (3, 4),
        target,
        reduction=reduction,
        pos_weight=WEIGHT.flip(0),
        **options,
    )


@pytest.mark.parametrize(
    ("name", "x"), [("BCELoss", [0.0, 0.0, 1.0, 1.0]), ("BCEWithLogitsLoss", [-200.0, -200.0, 200.0, 200.0])]
)
def test_binary_cross_entropy_saturated_inputs(name, x):
    check_module(name, (), {"reduction": "none"}, [torch.tensor(x), torch.tensor([0.0, 1.0, 0.0, 1.0])])


@pytest.mark.parametrize("reduction", ["none", "mean", "sum", "batchmean"])
def test_kl_div(reduction):
    check_loss("kl_div", (3, 4), create_probabilities(3, 4), reduction=reduction)
    check_loss("kl_div", (3, 4), create_probabilities(3, 4).log(), reduction=reduction, log_target=True)
    check_module("KLDivLoss", (), {"reduction": reduction}, [create_probabilities(2, 2).log(), torch.eye(2)])
