"""Each difference that docs/pytorch.md claims, run on both sides."""

import copy
import io
import math
import operator

import pytest
import torch
import torch.nn.functional as F
from harness import run_lua
from torch import nn
from torch.ao import pruning, quantization
from torch.nn.utils import parametrizations, parametrize, prune

pytestmark = pytest.mark.filterwarnings("ignore")

PRELUDE = """
local nn, prune = sh.nn, sh.prune
local function create_linear(...)
  local layer = nn.Linear(select("#", ...), 1, { bias = false })
  layer.weight = sh.tensor { { ... } }
  return layer
end
local function train_step(optimizer, layer)
  optimizer:zero_grad()
  layer(sh.ones(layer.weight.shape[2])):sum():backward()
  optimizer:step()
end
"""


def evaluate_lua(code):
    """Returns the elements of the tensor, number or boolean that `code` returns."""
    script = f"""{PRELUDE}
    local result = (function() {code} end)()
    if type(result) == "boolean" then result = result and 1 or 0 end
    return {{ result = sh.tensor(result):detach():float() }}"""
    return run_lua(script)["result"].flatten().tolist()


def assert_lua_error(code, pattern):
    with pytest.raises(AssertionError, match=pattern):
        run_lua(PRELUDE + code)


def create_linear(*values):
    layer = nn.Linear(len(values), 1, bias=False)
    layer.weight.data = torch.tensor([values], dtype=torch.float32)
    return layer


def train_step(optimizer, layer):
    optimizer.zero_grad()
    layer(torch.ones(layer.in_features)).sum().backward()
    optimizer.step()


def get_weights(layer):
    return layer.weight.flatten().tolist()


def test_prune_integer_amount_raises():
    assert get_weights(prune.l1_unstructured(create_linear(1, 2), "weight", 1)) == [0, 2]
    assert_lua_error("prune.l1_unstructured(create_linear(1, 2), 'weight', 1)", "count")


def test_pruned_weight_after_step_is_current():
    layer = prune.l1_unstructured(create_linear(1, 2), "weight", 0.5)
    train_step(torch.optim.SGD(layer.parameters(), lr=1), layer)
    assert get_weights(layer) == [0, 2]
    assert evaluate_lua("""local layer = create_linear(1, 2); prune.l1_unstructured(layer, "weight", 0.5)
        train_step(sh.optim.SGD(layer:parameters(), 1), layer); return layer.weight""") == [0, 1]


def test_prune_after_assignment_uses_new_weight():
    layer = prune.l1_unstructured(create_linear(1, 2, 3, 4), "weight", 1)
    layer.weight_orig.data = torch.tensor([[4.0, 3, 2, 1]])
    assert get_weights(prune.l1_unstructured(layer, "weight", 1)) == [0, 0, 2, 1]
    assert evaluate_lua("""local layer = create_linear(1, 2, 3, 4)
        prune.l1_unstructured(layer, "weight", { count = 1 })
        layer.weight = sh.tensor { { 4, 3, 2, 1 } }
        prune.l1_unstructured(layer, "weight", { count = 1 }); return layer.weight""") == [0, 3, 2, 0]


def test_prune_ties_select_lowest_index():
    first = [0] * 3 + [1] * 7
    assert get_weights(prune.l1_unstructured(create_linear(*[1] * 10), "weight", 0.3)) != first
    code = """local layer = create_linear(1, 1, 1, 1, 1, 1, 1, 1, 1, 1)
        prune.l1_unstructured(layer, "weight", 0.3); return layer.weight"""
    assert evaluate_lua(code) == first


def test_prune_nan_scores_raises():
    assert prune.is_pruned(prune.l1_unstructured(create_linear(math.nan, 2), "weight", 0.5))
    assert_lua_error("prune.l1_unstructured(create_linear(0 / 0, 2), 'weight', 0.5)", "NaN")


def test_masked_nan_reads_zero():
    layer = prune.custom_from_mask(create_linear(math.nan, math.inf), "weight", torch.zeros(1, 2))
    assert layer.weight.isnan().all()
    code = """local layer = create_linear(0 / 0, 1 / 0)
        prune.custom_from_mask(layer, "weight", sh.zeros(1, 2)); return layer.weight"""
    assert evaluate_lua(code) == [0, 0]


def test_tied_weights_share_mask():
    one, other = create_linear(1, 2), create_linear(0, 0)
    other.weight = one.weight
    prune.l1_unstructured(one, "weight", 0.5)
    assert get_weights(other) == [1, 2]
    assert evaluate_lua("""local one, other = create_linear(1, 2), create_linear(0, 0)
        other.weight = one.weight
        prune.l1_unstructured(one, "weight", 0.5); return other.weight""") == [0, 2]


def test_masked_weight_ignores_momentum():
    layer = create_linear(1, 2)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1, momentum=0.9)
    train_step(optimizer, layer)
    train_step(optimizer, prune.l1_unstructured(layer, "weight", 0.5))
    assert layer.weight_orig[0, 0].item() == pytest.approx(0.81)
    assert evaluate_lua("""local layer = create_linear(1, 2)
        local optimizer = sh.optim.SGD(layer:parameters(), 0.1, 0.9)
        train_step(optimizer, layer)
        prune.l1_unstructured(layer, "weight", 0.5); train_step(optimizer, layer)
        return layer.weight_orig[1][1]""") == pytest.approx([0.9])


def test_prune_preserves_parameter_order():
    assert next(prune.identity(nn.Linear(2, 2), "weight").named_parameters())[0] == "bias"
    assert evaluate_lua("""local layer = nn.Linear(2, 2); prune.identity(layer, "weight")
        for name in layer:named_parameters() do return name == "weight_orig" end""") == [1]


def test_deepcopy_pruned_layer_succeeds():
    with pytest.raises(RuntimeError, match="deepcopy"):
        copy.deepcopy(prune.l1_unstructured(create_linear(1, 2), "weight", 0.5))
    code = (
        "local l = create_linear(1, 2); prune.l1_unstructured(l, 'weight', 0.5); return sh.deepcopy(l).weight"
    )
    assert evaluate_lua(code) == [0, 2]


def test_load_state_dict_creates_mask():
    with pytest.raises(RuntimeError, match="Unexpected key"):
        create_linear(0, 0).load_state_dict(
            prune.l1_unstructured(create_linear(1, 2), "weight", 0.5).state_dict()
        )
    assert evaluate_lua("""local pruned, fresh = create_linear(1, 2), create_linear(0, 0)
        prune.l1_unstructured(pruned, "weight", 0.5)
        fresh:load_state_dict(pruned:state_dict()); return fresh.weight""") == [0, 2]


def test_save_parametrized_model_succeeds(tmp_path):
    with pytest.raises(RuntimeError, match="Serialization of parametrized"):
        torch.save(parametrize.register_parametrization(create_linear(1), "weight", nn.Tanh()), io.BytesIO())
    layer = create_linear(1)
    layer.helper = lambda x: x
    with pytest.raises(Exception, match="local object"):
        torch.save(layer, io.BytesIO())
    assert evaluate_lua(f"""local layer, path = create_linear(1, 2), "{tmp_path}/m.shears"
        sh.parametrize.register_parametrization(layer, "weight", function(w) return -w end)
        sh.save(layer, path); return sh.load(path).weight""") == [-1, -2]


def test_mask_and_parametrization_compose():
    with pytest.raises(ValueError, match="does not have a parameter"):
        parametrize.register_parametrization(prune.identity(create_linear(1), "weight"), "weight", nn.Tanh())
    with pytest.raises(TypeError):
        prune.identity(parametrize.register_parametrization(create_linear(1), "weight", nn.Tanh()), "weight")
    assert evaluate_lua("""local layer = create_linear(1, 2); prune.l1_unstructured(layer, "weight", 0.5)
        sh.parametrize.register_parametrization(layer, "weight", function(w) return w + 1 end)
        return layer.weight""") == [0, 3]


def test_parametrization_runs_once_per_forward():
    layer, parametrization, runs = create_linear(1), nn.Tanh(), []
    parametrize.register_parametrization(layer, "weight", parametrization)
    parametrization.register_forward_hook(lambda *_: runs.append(1))
    nn.Sequential(layer, layer, layer)(torch.ones(1))
    assert len(runs) == 3
    assert evaluate_lua("""local layer, runs = create_linear(1), 0
        sh.parametrize.register_parametrization(layer, "weight", function(w) runs = runs + 1; return -w end)
        runs = 0; nn.Sequential { layer, layer, layer }(sh.ones(1)); return runs""") == [1]


def test_optimizer_created_before_weight_norm_raises():
    layer = create_linear(3, 4)
    optimizer = torch.optim.SGD(layer.parameters(), lr=1)
    train_step(optimizer, parametrizations.weight_norm(layer))
    assert layer.parametrizations.weight.original0.item() == 5
    assert_lua_error(
        """local layer = create_linear(3, 4); local optimizer = sh.optim.SGD(layer:parameters(), 1)
        train_step(optimizer, sh.parametrizations.weight_norm(layer))""",
        "refresh",
    )


@pytest.mark.parametrize("norm", ["weight_norm", "spectral_norm"])
def test_norm_of_zero_weight_returns_zeros(norm):
    assert getattr(parametrizations, norm)(create_linear(0, 0)).weight.isnan().all()
    assert evaluate_lua(f"return sh.parametrizations.{norm}(create_linear(0, 0)).weight") == [0, 0]


def test_orthogonal_with_weight_decay_stays_orthogonal():
    layer = parametrizations.orthogonal(nn.Linear(2, 4, bias=False))
    train_step(torch.optim.AdamW(layer.parameters()), layer)
    assert not layer.weight.any()
    assert evaluate_lua("""local layer = sh.parametrizations.orthogonal(nn.Linear(2, 4, false))
        train_step(sh.optim.AdamW(layer:parameters()), layer)
        return layer.weight:t():matmul(layer.weight)""") == pytest.approx([1, 0, 0, 1], abs=1e-5)


def test_arithmetic_uses_float32():
    assert (torch.ones(1, dtype=torch.float16) * 2).dtype == torch.float16
    assert evaluate_lua("return (sh.ones(1):to 'float16' * 2).dtype == 'float32'") == [1]
    assert torch.eye(2).long().matmul(torch.eye(2).long()).sum() == 2
    assert_lua_error("sh.eye(2):long():matmul(sh.eye(2):long())", "int64")


def test_nine_dimensions_raises():
    assert torch.zeros([1] * 9).dim() == 9
    assert_lua_error("sh.zeros(1, 1, 1, 1, 1, 1, 1, 1, 1)", "8")


def test_create_graph_raises():
    x = torch.ones(1, requires_grad=True)
    assert torch.autograd.grad(x * x, x, create_graph=True)[0].requires_grad
    assert_lua_error(
        "local x = sh.ones(1, { requires_grad = true }); (x * x):backward { create_graph = true }",
        "create_graph",
    )


def test_take_negative_index_raises():
    assert torch.tensor([1, 2]).take(torch.tensor([-1])) == 2
    assert_lua_error("sh.tensor { 1, 2 }:take(sh.tensor { -1 }:long())", "-1")


def test_same_seed_yields_different_values():
    torch.manual_seed(1)
    assert evaluate_lua("sh.manual_seed(1); return sh.rand(3)") != pytest.approx(torch.rand(3).tolist())


def test_median_gradient_selects_one_element():
    x = torch.ones(4, requires_grad=True)
    x.median().backward()
    assert x.grad.tolist() == [0.25] * 4
    gradient = evaluate_lua(
        "local x = sh.ones(4, { requires_grad = true }); x:median():backward(); return x.grad"
    )
    assert sorted(gradient) == [0, 0, 0, 1]


def test_eigh_equal_eigenvalues_gradient_is_zero():
    x = torch.eye(2, requires_grad=True)
    torch.linalg.eigh(x)[1].sum().backward()
    assert x.grad.isnan().any()
    assert (
        evaluate_lua("""local x = sh.eye(2); x.requires_grad = true
        select(2, sh.linalg.eigh(x)):sum():backward(); return x.grad""")
        == [0] * 4
    )


def test_loss_shape_mismatch_raises():
    assert F.mse_loss(torch.eye(2)[:, :1], torch.eye(2)[0]) == 0.5
    assert_lua_error("F.mse_loss(sh.zeros(2, 1), sh.zeros(2))", r"\[2, 1\]")


def test_softmax_without_dim_raises():
    assert nn.Softmax()(torch.zeros(2)).tolist() == [0.5, 0.5]
    assert_lua_error("nn.Softmax()(sh.zeros(2))", "dim")


def test_attention_masks_and_hooks_differ():
    x, layer, calls = torch.ones(2, 4), nn.MultiheadAttention(4, 1), []
    layer.out_proj.register_forward_hook(lambda *_: calls.append(1))
    assert layer(x, x, x, attn_mask=torch.ones(2, 2).bool())[1].isnan().all()
    assert not calls
    with pytest.raises(RuntimeError, match="Need attn_mask"):
        layer(x, x, x, is_causal=True)
    setup = "local x, layer = sh.ones(2, 4), nn.MultiheadAttention(4, 1) "
    assert (
        evaluate_lua(setup + "return select(2, layer(x, x, x, { attn_mask = sh.ones(2, 2):bool() }))")
        == [0] * 4
    )
    assert evaluate_lua(setup + "return select(2, layer(x, x, x, { is_causal = true }))") == [1, 0, 0.5, 0.5]
    hook = "local calls = 0; layer.out_proj:register_forward_hook(function() calls = calls + 1 end) "
    assert evaluate_lua(setup + hook + "layer(x, x, x); return calls") == [1]


def test_sparse_embedding_gradient_is_dense():
    layer = nn.Embedding(2, 1, sparse=True)
    layer(torch.tensor([1])).sum().backward()
    assert layer.weight.grad.is_sparse
    assert evaluate_lua("""local layer = nn.Embedding(2, 1, { sparse = true })
        layer(sh.tensor { 1 }:long()):sum():backward(); return layer.weight.grad""") == [0, 1]


def test_observer_in_eval_mode_keeps_range():
    quantizer = quantization.FakeQuantize(quantization.MinMaxObserver, 0, 255)
    quantizer(torch.tensor([0.0, 1]))
    quantizer.eval()(torch.tensor([0.0, 2]))
    assert quantizer.scale.item() == pytest.approx(2 / 255)
    assert evaluate_lua("""local quantizer = sh.quant.FakeQuantize("min_max", 0, 255)
        quantizer(sh.tensor { 0, 1 }); quantizer:eval()(sh.tensor { 0, 2 })
        return quantizer.scale""") == pytest.approx([1 / 255])


def test_observer_ignores_infinity():
    observer = quantization.MinMaxObserver()
    observer(torch.tensor([0, 1, math.inf]))
    assert observer.max_val == math.inf
    assert evaluate_lua("""local observer = sh.quant.MinMaxObserver()
        observer(sh.tensor { 0, 1, 1 / 0 }); return observer.max_val""") == [1]


def test_norm_sparsifier_accepts_convolution():
    sparsifier = pruning.WeightNormSparsifier()
    sparsifier.prepare(nn.Sequential(nn.Conv2d(2, 2, 2)), [{"tensor_fqn": "0.weight"}])
    with pytest.raises((ValueError, RuntimeError)):
        sparsifier.step()
    assert evaluate_lua("""local model = nn.Sequential { nn.Conv2d(2, 2, 2) }
        local sparsifier = sh.sparsifier.WeightNormSparsifier()
        sparsifier:prepare(model, { { tensor_fqn = "0.weight" } }); sparsifier:step()
        return (sh.sparsity(model))""") == [0.5]


def test_sparsifier_unknown_option_raises():
    sparsifier = pruning.WeightNormSparsifier()
    sparsifier.prepare(nn.Sequential(nn.Linear(4, 4)), [{"tensor_fqn": "0.weight", "sparsity_levle": 1}])
    sparsifier.step()
    assert_lua_error(
        """sh.sparsifier.WeightNormSparsifier()
        :prepare(nn.Sequential { nn.Linear(4, 4) }, { { tensor_fqn = "0.weight", sparsity_levle = 1 } })""",
        "sparsity_levle",
    )


def test_cubic_scheduler_allows_decreasing_level():
    sparsifier = pruning.WeightNormSparsifier(sparsity_level=0.5)
    sparsifier.prepare(nn.Sequential(nn.Linear(4, 4)), None)
    scheduler = pruning.CubicSL(sparsifier, init_sl=0.75, delta_t=1, total_t=1)
    scheduler.step()
    assert scheduler.get_last_sl() == [0.75]
    assert evaluate_lua("""local sparsifier = sh.sparsifier.WeightNormSparsifier { sparsity_level = 0.5 }
        sparsifier:prepare(nn.Linear(4, 4))
        local scheduler = sh.sparsifier.CubicSL(sparsifier, { init_sl = 0.75, delta_t = 1, total_t = 1 })
        scheduler:step(); return scheduler:get_last_sl()""") == [0.5]


def test_weight_norm_dim_minus_one_is_whole_tensor_on_both_sides():
    expected = nn.utils.weight_norm(create_linear(3, 4), dim=-1).weight_g.flatten().tolist()
    code = "return sh.weight_norm(create_linear(3, 4), 'weight', { dim = -1 }).weight_g"
    assert evaluate_lua(code) == expected


def test_remove_parametrizations_uses_eval_mode():
    layer = create_linear(3, 4)
    parametrize.register_parametrization(layer, "weight", nn.Dropout(1.0))
    assert parametrize.remove_parametrizations(layer, "weight").weight.tolist() == [[0, 0]]
    assert evaluate_lua("""local layer = create_linear(3, 4)
        sh.parametrize.register_parametrization(layer, "weight", nn.Dropout(1.0))
        return sh.parametrize.remove_parametrizations(layer, "weight").weight""") == [3, 4]


def test_spectral_norm_assignment_estimates_vectors_again():
    layer = parametrizations.spectral_norm(create_linear(1, 0)).eval()
    layer.weight = torch.tensor([[3.0, 4.0]])
    assert layer.weight.norm().item() == pytest.approx(5 / 3)
    assert evaluate_lua("""local layer = sh.parametrizations.spectral_norm(create_linear(1, 0)):eval()
        layer.weight = sh.tensor { { 3, 4 } }; return layer.weight""") == pytest.approx([0.6, 0.8])


def test_embedding_from_pretrained_copies():
    table = torch.zeros(1, 1)
    layer = nn.Embedding.from_pretrained(table)
    table.fill_(1)
    assert get_weights(layer) == [1]
    assert evaluate_lua("""local values = sh.zeros(1, 1); local layer = nn.Embedding.from_pretrained(values)
        values:fill_(1); return layer.weight""") == [0]


def test_encoder_computes_padded_positions():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1).eval()
    with torch.no_grad():
        assert not encoder(torch.randn(1, 2, 4), src_key_padding_mask=torch.tensor([[False, True]]))[
            0, 1
        ].any()
    assert all(
        evaluate_lua("""local layer = nn.TransformerEncoderLayer(4, 2, 8, { batch_first = true })
        local encoder, mask = nn.TransformerEncoder(layer, 1):eval(), sh.tensor { { 0, 1 } }:bool()
        local _ <close> = sh.no_grad()
        return encoder(sh.randn(1, 2, 4), { src_key_padding_mask = mask })[1][2]""")
    )


@pytest.mark.parametrize(
    "name",
    [
        *(
            f"nn.{name}"
            for name in ("TransformerDecoder", "Bilinear", "PixelShuffle", "LazyLinear", "CTCLoss")
        ),
        *(f"optim.lr_scheduler.{name}LR" for name in ("Cyclic", "Polynomial", "Multiplicative")),
        "optim.lr_scheduler.ChainedScheduler",
        "optim.RMSprop",
        "nn.functional.grid_sample",
    ],
)
def test_unsupported_api_raises(name):
    assert callable(operator.attrgetter(name)(torch))
    assert_lua_error(f"sh.{name}()", name.split(".")[-1])
