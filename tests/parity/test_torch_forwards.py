"""The forwards of TorchScript, .pt2 and Stable-Baselines3 files, eager and compiled, against PyTorch."""

import copy
import io
import json
import os
import subprocess
import zipfile
from pathlib import Path
from typing import Any

import onnxruntime
import pytest
import torch
from harness import assert_close, get_real_model_path, run_lua
from torch import nn
from torch.ao.pruning import WeightNormSparsifier
from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._serialization import load as load_torchscript
from torch.jit._trace import trace
from torch.nn.utils import prune
from torch.utils._pytree import tree_leaves
from torch_models import MODELS, STATEFUL, Cnn, LstmPolicy, NormalizedPolicy

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore::torch.jit.TracerWarning", "ignore::UserWarning"
)

STEP_COUNT = 5

RUN_STEPS = """
local model = sh.load("{path}", {{ module = true }})
local plan = sh.compile(model, {{ example = steps[1] }})
local results = {{}}
for step = 1, #steps do
  for kind, run in pairs {{ eager = model, plan = plan }} do
    local outputs = {{ run(steps[step]) }}
    outputs = sh.is_tensor(outputs[1]) and outputs or {{ outputs[1].a, outputs[1].b }}
    for index, output in ipairs(outputs) do
      results[("%s %d %d"):format(kind, step, index)] = output:detach():clone()
    end
  end
end
for name, parameter in model:named_parameters() do results["parameter " .. name] = parameter:detach() end
return results
"""


def check_steps(path: Path, oracle: Any, steps: torch.Tensor) -> dict[str, torch.Tensor]:
    """Checks the module and the plan on consecutive inputs, and returns the module's parameters."""
    results = run_lua(RUN_STEPS.format(path=path), {"steps": steps})
    with torch.no_grad():
        for step, row in enumerate(steps, 1):
            for index, expected in enumerate(tree_leaves(oracle(row.clone())), 1):
                for kind in ("eager", "plan"):
                    label = f"{kind} {step} {index}"
                    assert_close(results[label], expected, label, atol=1e-4)
    return {key.split()[1]: value for key, value in results.items() if key.startswith("parameter")}


def save_model(model: nn.Module, example: torch.Tensor, kind: str, directory: Path) -> Path:
    path, model = directory / "model.pt", copy.deepcopy(model)
    if kind == "scripted":
        script(model).save(str(path))
    elif kind in ("traced", "frozen"):
        with torch.set_grad_enabled(kind == "traced"):  # without gradients, attention is one fused operator
            traced = trace(model, example, check_trace=False, strict=False)
        (freeze(traced) if kind == "frozen" else traced).save(str(path))
    else:
        path = directory / "model.pt2"
        dynamic_shapes = ({0: torch.export.Dim.AUTO},) if len(example) > 1 and kind == "exported" else None
        program = torch.export.export(model, (example,), dynamic_shapes=dynamic_shapes)
        torch.export.save(program.run_decompositions() if kind == "decomposed" else program, path)
    return path


def run_shears(*arguments: Any) -> str:
    process = subprocess.run(
        [os.environ["SHEARS"], *map(str, arguments)], capture_output=True, text=True, check=False
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


CASES = [(name, "scripted") for name in MODELS]
CASES += [(name, "traced") for name in MODELS if name not in STATEFUL]
CASES += [(name, "exported") for name in MODELS if name != "sequence"]
CASES += [("cnn", "frozen"), ("encoder", "frozen"), ("history", "decomposed"), ("cnn", "decomposed")]


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_forward_matches(name: str, kind: str, tmp_path: Path) -> None:
    torch.manual_seed(0)
    create_model, row_shape = MODELS[name]
    model, shape = create_model().eval(), (STEP_COUNT, 1 if name in STATEFUL else 2, *row_shape)
    steps = torch.randint(11, shape) if name == "gpt" else torch.randn(shape)
    parameters = check_steps(save_model(model, steps[0], kind, tmp_path), model, steps)
    if kind != "frozen" and name != "gpt":
        assert parameters.keys() == dict(model.named_parameters()).keys()


@pytest.mark.parametrize(
    ("name", "width"),
    [
        ("booster_t1", 47),
        ("rl_sar_go2", 45),
        ("rl_sar_l4w4", 570),
        ("rl_sar_g1_traced", 376),
        ("unitree_g1_lstm", 47),
    ],
)
def test_real_policy_matches(name: str, width: int, tmp_path: Path) -> None:
    path = get_real_model_path(f"{name}.pt")
    check_steps(path, load_torchscript(path, map_location="cpu"), torch.randn(STEP_COUNT, 1, width))
    report = json.loads(run_shears("compile", path, "-o", tmp_path / "model.plan", "--json"))
    assert report["inputs"][0]["shape"][-1] == width


@pytest.mark.parametrize("kind", ["scripted", "traced", "exported"])
def test_layers_are_built_in_and_shrink(kind: str, tmp_path: Path) -> None:
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(32, 2)
    ).eval()
    x = torch.randn(2, 3, 4, 4)
    results = run_lua(
        f"""
        local model = sh.load("{save_model(model, x, kind, tmp_path)}", {{ module = true }})
        assert(model["0"].class == sh.nn.Conv2d and model["1"].class == sh.nn.BatchNorm2d)
        sh.Pruner(model, {{ pattern = "channel", sparsity = 0.5, example = x }}):step()
        local masked = model(x):detach()
        sh.shrink(model, {{ example = x }})
        local shrunk = sh.deepcopy(model)(x):detach()
        return {{ masked = masked, shrunk = shrunk, weight = model["0"].weight:detach() }}
        """,
        {"x": x},
    )
    assert len(results["weight"]) == 4
    assert_close(results["shrunk"], results["masked"])


@pytest.mark.parametrize("name", sorted(STATEFUL))
def test_state_is_exported_and_pruned(name: str, tmp_path: Path) -> None:
    model, steps = MODELS[name][0]().eval(), torch.randn(STEP_COUNT, 1, 6)
    path = save_model(model, steps[0], "scripted", tmp_path)
    run_shears("convert", path, tmp_path / "model.onnx", "--shape", "1,6")
    session = onnxruntime.InferenceSession(str(tmp_path / "model.onnx"))
    ports = session.get_inputs()
    state = [torch.zeros(port.shape).numpy() for port in ports[1:]]
    for row in steps:
        action, *state = session.run(
            None, dict(zip([port.name for port in ports], [row.numpy(), *state], strict=True))
        )
        assert_close(torch.from_numpy(action), model(row))

    results = run_lua(
        f"""
        local model = sh.load("{path}", {{ module = true }})
        sh.distill(model, {{ data = log, sparsity = 0.5, steps = 3 }})
        return {{ sparsity = sh.tensor((sh.sparsity(model))) }}
        """,
        {"log": torch.randn(4, 8, 6)},
    )
    assert results["sparsity"] > 0.3


def test_exported_method_resets_state(tmp_path: Path) -> None:
    x = torch.randn(1, 6)
    path = save_model(LstmPolicy().eval(), x, "scripted", tmp_path)
    results = run_lua(
        f"""
        sh.save(sh.load("{path}", {{ module = true }}), "{tmp_path}/model.shears")
        local model = sh.load("{tmp_path}/model.shears", {{ code = false }})
        local first, second = model(x):detach(), model(x):detach()
        model:reset_memory()
        return {{ first = first, second = second, third = model(x):detach() }}
        """,
        {"x": x},
    )
    assert not torch.equal(results["first"], results["second"])
    assert torch.equal(results["first"], results["third"])


def test_constant_batch_size_is_generalized(tmp_path: Path) -> None:
    model, x = Cnn().eval(), torch.randn(3, 3, 8, 8)
    path = save_model(model, x[:1], "exported", tmp_path)
    assert_close(
        run_lua(f'return {{ y = sh.load("{path}", {{ module = true }})(x):detach() }}', {"x": x})["y"],
        model(x),
    )


def test_pt2_loads_as_tensors_by_default(tmp_path: Path) -> None:
    model = NormalizedPolicy().eval()
    tensors = run_lua(f'return sh.load("{save_model(model, torch.ones(1, 6), "exported", tmp_path)}")')
    torch.testing.assert_close(tensors, dict(model.state_dict()))


def save_sb3(
    path: Path, policy: nn.Module, algorithm: str, action_space: dict[str, str], **options: Any
) -> None:
    weights = io.BytesIO()
    torch.save(policy.state_dict(), weights)
    settings = {
        "policy_class": {"__module__": f"{algorithm}.policies"},
        "policy_kwargs": options,
        "observation_space": {
            ":type:": "<class 'gymnasium.spaces.box.Box'>",
            "_shape": [6],
            "dtype": "float32",
        },
        "action_space": action_space,
    }
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data", json.dumps(settings))
        archive.writestr("policy.pth", weights.getvalue())


BOX = {
    ":type:": "<class 'gymnasium.spaces.box.Box'>",
    "_shape": "[2]",
    "low": "[-0.1  0. ]",
    "high": "[0.1 3. ]",
}
LOW, HIGH = torch.tensor([-0.1, 0.0]), torch.tensor([0.1, 3.0])


def test_sb3_ppo_clips_its_action(tmp_path: Path) -> None:
    body, head = nn.Sequential(nn.Linear(6, 8), nn.ELU(), nn.Linear(8, 8), nn.ELU()), nn.Linear(8, 2)
    policy = nn.ModuleDict({"mlp_extractor": nn.ModuleDict({"policy_net": body}), "action_net": head})
    save_sb3(tmp_path / "ppo.zip", policy, "stable_baselines3.common", BOX, activation_fn=str(nn.ELU))
    check_steps(tmp_path / "ppo.zip", lambda x: head(body(x)).clamp(LOW, HIGH), torch.randn(STEP_COUNT, 2, 6))


def test_sb3_sac_scales_its_action(tmp_path: Path) -> None:
    body, head = nn.Sequential(nn.Linear(6, 8), nn.ReLU()), nn.Linear(8, 2)
    policy = nn.ModuleDict({"actor": nn.ModuleDict({"latent_pi": body, "mu": head})})
    save_sb3(tmp_path / "sac.zip", policy, "stable_baselines3.sac", BOX)
    steps = torch.randn(STEP_COUNT, 2, 6)
    check_steps(tmp_path / "sac.zip", lambda x: LOW + (head(body(x)).tanh() + 1) / 2 * (HIGH - LOW), steps)


def test_real_sb3_policy_matches() -> None:
    path = get_real_model_path("sb3_ppo_lunarlander.zip")
    with zipfile.ZipFile(path) as archive:
        weights = torch.load(io.BytesIO(archive.read("policy.pth")), map_location="cpu")

    def predict(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        for layer in ("mlp_extractor.policy_net.0", "mlp_extractor.policy_net.2", "action_net"):
            logits = nn.functional.linear(x, weights[f"{layer}.weight"], weights[f"{layer}.bias"])
            x = logits.tanh()
        return logits.argmax(1), logits

    assert check_steps(path, predict, torch.randn(STEP_COUNT, 4, 8)).keys() == weights.keys()


def test_unfinished_state_dicts_are_rejected(tmp_path: Path) -> None:
    """The three that docs/pytorch.md lists."""
    models = [nn.Sequential(nn.Linear(4, 4)) for _ in range(3)]
    WeightNormSparsifier().prepare(models[0], [{"tensor_fqn": "0.weight"}])
    nn.utils.spectral_norm(models[1][0])
    prune.l1_unstructured(nn.utils.weight_norm(models[2][0]), "weight_v", 0.5)
    for model, key in zip(
        models, ["parametrizations.weight.original", "weight_u", "weight_v_orig"], strict=True
    ):
        torch.save(model.state_dict(), tmp_path / "model.pt")
        with pytest.raises(AssertionError, match=f"unexpected: .*{key}"):
            run_lua(
                f'sh.nn.Sequential {{ sh.nn.Linear(4, 4) }}:load_state_dict(sh.load("{tmp_path}/model.pt"))'
            )


def test_rare_operators(tmp_path: Path) -> None:
    class Model(nn.Module):
        def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
            rows, columns = torch.tensor([[0], [1]]), torch.tensor([3, -1, 0])
            updated = x.clone()
            updated[:, rows, :, columns[:1]] = x[:, :1, :, 0]
            return (
                torch.pixel_unshuffle(x, 2),
                torch.pixel_shuffle(x, 2),
                torch.cross(x[..., :3], x[..., 1:], dim=-1),
                x[:, rows, :, columns] + x[:, rows, columns].sum(),
                updated,
                torch.div(x * 9, 2, rounding_mode="trunc") + (1 - x).var(1, unbiased=False, keepdim=True),
                torch.broadcast_tensors(x[:, :1], x[0, 0, 0], x)[0] + nn.functional.celu(x, 0.5),
                nn.functional.pad(x, (1, 0, 0, 2), value=3.0).topk(2, 2)[0],
            )

    x = torch.randn(1, 4, 4, 4)
    path = save_model(Model(), x, "traced", tmp_path)
    results = run_lua(
        f"""local results = {{}}
        for index, y in ipairs {{ sh.load("{path}", {{ module = true }})(x) }} do
          results["y" .. index] = y
        end
        return results""",
        {"x": x},
    )
    for index, expected in enumerate(Model()(x), 1):
        assert_close(results[f"y{index}"], expected, f"output {index}")
