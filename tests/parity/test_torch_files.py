"""shears reads what `torch.save` and TorchScript write, and PyTorch reads what shears writes."""

import argparse
import collections
import io
import json
import os
import pickle
import subprocess
import types
import zipfile

import numpy as np
import pytest
import torch
from harness import get_real_model_path
from safetensors.torch import load_file
from torch import nn

# PyTorch no longer exports these from torch.jit, but users' TorchScript files remain.
from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._serialization import load as load_torchscript
from torch.jit._trace import trace

pytestmark = pytest.mark.filterwarnings(
    "ignore:`torch.jit:FutureWarning",
    "ignore::torch.jit.TracerWarning",
    "ignore::UserWarning",
    "ignore::DeprecationWarning",
)

NATIVE_DTYPES = ["float32", "float64", "float16", "bfloat16", "int64", "int32", "int8", "uint8", "bool"]
WIDENED_DTYPES = {"int16": "int32", "uint16": "int32", "uint32": "int64", "uint64": "int64"}
both_formats = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


def run_shears(directory, script):
    (directory / "script.lua").write_text('local sh = require "shears"\n' + script)
    command = [os.path.abspath(os.environ["SHEARS"]), "run", "script.lua"]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True)


def run_script(directory, script):
    process = run_shears(directory, script)
    assert process.returncode == 0, process.stderr
    return process


def round_trip(directory, path="in", script=""):
    """Loads and saves the file in shears, and returns the result as PyTorch loads it."""
    run_script(directory, f'local value = sh.load("{path}")\n{script}\nsh.save(value, "out.pt")')
    return torch.load(directory / "out.pt", weights_only=True)


def save_input(value, directory, zipped=True, **options):
    torch.save(value, directory / "in", _use_new_zipfile_serialization=zipped, **options)


def assert_same(actual, expected, key_path="value"):
    """Types, order and values are equal, to any depth."""
    if torch.is_tensor(expected):
        torch.testing.assert_close(actual, expected.detach(), rtol=0, atol=0, equal_nan=True, msg=key_path)
        return
    assert type(actual) is type(expected), key_path
    if isinstance(expected, dict):
        assert list(actual) == list(expected), key_path
        assert getattr(actual, "_metadata", None) == getattr(expected, "_metadata", None), key_path
        for key in expected:
            assert_same(actual[key], expected[key], f"{key_path}.{key}")
    elif isinstance(expected, (list, tuple)):
        assert len(actual) == len(expected), key_path
        for index, item in enumerate(expected):
            assert_same(actual[index], item, f"{key_path}.{index}")
    else:
        assert actual == expected, key_path


def rewrite_zip(path, transform):
    """Rewrites a zip, deflated, with `transform(name, content)` returning each new name and content."""
    with zipfile.ZipFile(path) as old:
        members = [transform(name, old.read(name)) for name in old.namelist()]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name, content in members:
            new.writestr(name, content)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU())
        self.memory = nn.GRU(4, 4)
        self.head = nn.Linear(4, 4, bias=False)
        self.register_buffer("mean", torch.randn(3))
        self.plain = torch.randn(4)

    def forward(self, x):
        return self.head(self.memory(self.body(x - self.mean))[0]) + self.plain


@both_formats
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_training_checkpoint_round_trips(tmp_path, zipped, protocol):
    model = Net()
    optimizer = torch.optim.Adam(model.parameters())
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3, 7])
    model(torch.randn(5, 3)).sum().backward()
    optimizer.step()
    checkpoint = {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "scheduler": scheduler.state_dict(),
        "numbers": [0, -1, 255, 256, 65536, 2**31, -(2**31) - 1, 2**63 - 1, -(2**63), 0.1, 2.0, float("inf")],
        "holes": [None, 1, None, (None,), None],
        "empty": [[], (), {}, ""],
        "keys": {2: "b", 1: "a", (1, 2): False, 0.5: True},
        "größe": "✂" * 300,
        "bytes": b"\xff\x00\x80",
    }
    save_input(checkpoint, tmp_path, zipped, pickle_protocol=protocol)
    loaded = round_trip(tmp_path)
    assert_same(loaded, checkpoint)
    optimizer.load_state_dict(loaded["optimizer"])


@both_formats
def test_values_match_in_lua(tmp_path, zipped):
    save_input(
        {"a": {"w": torch.tensor([[1.5, 2], [3, -4]]).t()}, "list": [7, None, 9], "ids": {0: "zero"}},
        tmp_path,
        zipped,
    )
    script = """
        local v = sh.load("in")
        print(table.unpack(v.a.w:tolist()[1]))
        print(v.list[1], v.list[2], v.list[3], v.ids[0], getmetatable(v.a), v.a.w.requires_grad)"""
    assert run_script(tmp_path, script).stdout.split() == [
        "1.5",
        "3.0",
        "7",
        "nil",
        "9",
        "zero",
        "nil",
        "false",
    ]


@both_formats
def test_every_dtype_and_layout(tmp_path, zipped):
    base = torch.arange(24).reshape(2, 3, 4) % 7 * 18
    tensors, expected = {}, {}
    for name in NATIVE_DTYPES + list(WIDENED_DTYPES):
        t = base.to(getattr(torch, name))
        views = [t, t.permute(2, 0, 1), t[1, 1:, ::2], t[1, 2, 3], t[:, :0], t[0, :, :1].expand(5, 3, 2)]
        tensors[name] = views
        expected[name] = [view.to(getattr(torch, WIDENED_DTYPES.get(name, name))) for view in views]
    tensors["parameter"] = expected["parameter"] = nn.Parameter(torch.randn(3))
    tensors["negated"], expected["negated"] = torch.arange(3.0)._neg_view(), -torch.arange(3.0)
    tensors["with attribute"] = expected["with attribute"] = torch.ones(2)
    tensors["with attribute"].note = "x"
    save_input(tensors, tmp_path, zipped)
    assert_same(round_trip(tmp_path), expected)


@both_formats
def test_storages_stay_shared(tmp_path, zipped):
    flat = torch.arange(6.0)
    save_input({"all": flat, "tied": flat.detach(), "part": flat[2:].view(2, 2).t()}, tmp_path, zipped)
    loaded = round_trip(tmp_path, script="assert(rawequal(value.all, value.tied)); value.part[1]:zero_()")
    assert loaded["all"].tolist() == [0, 1, 0, 3, 0, 5]
    assert loaded["all"].data_ptr() == loaded["tied"].data_ptr()


@both_formats
def test_cuda_tags(tmp_path, zipped, monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:1")
    value = {"w": torch.randn(2, 3).half()}
    save_input(value | {"device": torch.device("cuda", 1), "size": torch.Size([2, 3])}, tmp_path, zipped)
    assert b"cuda:1" in (tmp_path / "in").read_bytes()
    assert_same(round_trip(tmp_path), value | {"device": "cuda:1", "size": (2, 3)})


def test_repacked_big_endian_archive_loads(tmp_path):
    value = {"w": torch.randn(40, 50)}
    save_input(value, tmp_path)

    def swap(name, content):
        if "/data/" in name:
            content = np.frombuffer(content, "<f4").astype(">f4").tobytes()
        return name.replace("in/", "other name/"), b"big" if name.endswith("byteorder") else content

    rewrite_zip(tmp_path / "in", swap)
    assert_same(torch.load(tmp_path / "in"), value)
    assert_same(round_trip(tmp_path), value)


def test_archive_without_checksums_loads(tmp_path):
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        save_input(torch.arange(5.0), tmp_path)
    assert_same(round_trip(tmp_path), torch.arange(5.0))


@pytest.mark.parametrize("protocol", [2, 5])
def test_numpy_values_and_python_collections(tmp_path, protocol):
    array = np.arange(6).reshape(2, 3) * 100
    value = {
        "arrays": [array.astype("f4"), np.asfortranarray(array), array.astype(">i2"), array[:0], array > 0],
        "scalars": [np.float64(0.25), np.float32(1.5), np.int64(-3), np.bool_(False)],
        "set": {5},
        "deque": collections.deque([1, 2], 5),
        "default": collections.defaultdict(list, a=[1]),
        "big": 2**70,
    }
    value["again"] = value["arrays"][0]
    save_input(value, tmp_path, pickle_protocol=protocol)
    t = torch.from_numpy(array)
    expected = {
        "arrays": [t.float(), t, t.int(), t[:0], t > 0],
        "scalars": [0.25, 1.5, -3, False],
        "set": [5],
        "deque": [1, 2],
        "default": {"a": [1]},
        "big": {"__class__": "builtins.int", "hex": f"{2**70:x}"},
        "again": t.float(),
    }
    assert_same(round_trip(tmp_path), expected)


@both_formats
def test_sparse_and_quantized_tensors_load_as_dense(tmp_path, zipped):
    torch.manual_seed(0)
    w = torch.randn(4, 5) * (torch.rand(4, 5) < 0.4)
    w[2] = 0
    repeated = torch.sparse_coo_tensor([[1, 1, 0]], [1.0, 2.0, 4.0], (3,))
    sparse = [
        w.to_sparse(),
        w.to_sparse(1),
        w.to_sparse_csr(),
        w.to_sparse_csc(),
        (w * 0).to_sparse(),
        repeated,
    ]
    sparse += [w.half().to_sparse(), (w > 0).to_sparse(), (w * 9).long().to_sparse_csr()]
    scales, zeros = torch.tensor([0.1, 0.02, 0.3, 0.05]), torch.tensor([0, 3, -2, 1])
    quantized = [
        torch.quantize_per_tensor(w, 0.03, 100, torch.quint8),
        torch.quantize_per_channel(w, scales, zeros, 0, torch.qint8),
    ]
    save_input([sparse, quantized], tmp_path, zipped)
    loaded = round_trip(tmp_path)
    assert_same(loaded[0], [t.to_dense() for t in sparse])
    torch.testing.assert_close(loaded[1], [t.dequantize() for t in quantized], rtol=1e-6, atol=0)


class CodeExecutionProbe:
    def __reduce__(self):
        return os.mkdir, ("executed",)


class Slotted:
    __slots__ = ("size",)


@both_formats
def test_unknown_classes_are_inert(tmp_path, zipped):
    slotted = Slotted()
    slotted.size = 3
    settings = argparse.Namespace(lr=0.1, w=torch.ones(1))
    settings.itself = settings
    save_input([CodeExecutionProbe(), slotted, torch.float16, np.array(["text"]), settings], tmp_path, zipped)
    script = "assert(value[5].itself == value[5] and getmetatable(value[5]) == nil); value[5].itself = nil"
    probe, slots, dtype, strings, namespace = round_trip(tmp_path, script=script)
    assert not (tmp_path / "executed").exists()
    assert probe == {"__class__": "posix.mkdir", "__args__": ("executed",)}
    assert slots == {"__class__": f"{__name__}.Slotted", "size": 3}
    assert dtype == {"__name__": "torch.float16"}
    assert strings["__class__"] == "numpy.core.multiarray._reconstruct"
    assert_same(namespace, {"__class__": "argparse.Namespace", "lr": 0.1, "w": torch.ones(1)})


@both_formats
def test_pickled_module_loads_as_state_dict(tmp_path, zipped):
    model = Net()
    model.register_buffer("scratch", torch.ones(1), persistent=False)
    model.alias = model.head
    save_input({"epoch": 1, "model": model}, tmp_path, zipped)
    assert_same(dict(round_trip(tmp_path)["model"]), dict(model.state_dict()))


@pytest.mark.parametrize("dtype", [torch.complex64, torch.float8_e4m3fn])
def test_unsupported_dtype_error_names_dtype(tmp_path, dtype):
    save_input(torch.zeros(2, dtype=dtype), tmp_path)
    errors = run_shears(tmp_path, 'sh.load("in")').stderr
    assert "got the type torch.ComplexFloatStorage" in errors or f"got the type {dtype}" in errors


@pytest.mark.parametrize("method", ["script", "trace"])
def test_torchscript_loads_as_state_dict(tmp_path, method):
    model = Net().eval()
    compiled = script(model) if method == "script" else trace(model, torch.ones(2, 3))
    compiled.save(str(tmp_path / "in"))
    assert_same(dict(round_trip(tmp_path)), dict(load_torchscript(tmp_path / "in").state_dict()))


@pytest.mark.parametrize(
    "wrap", [torch.fx.symbolic_trace, lambda model: torch.compile(model, backend="eager")]
)
def test_wrapped_module_has_pytorch_keys(tmp_path, wrap):
    model = wrap(torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)))
    save_input(model, tmp_path)
    assert_same(dict(round_trip(tmp_path)), dict(model.state_dict()))


def test_dynamically_quantized_module_keeps_its_layers(tmp_path):
    model = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(torch.nn.Linear(3, 2)))
    save_input(model, tmp_path)
    expected = {key: model.state_dict()[key] for key in ("0.scale", "0.zero_point")}
    expected["0._packed_params._packed_params.1"] = model[0].weight().dequantize()
    expected["0._packed_params._packed_params.2"] = model[0].bias()
    assert_same(dict(round_trip(tmp_path)), expected)


def test_frozen_torchscript_loads_constants(tmp_path):
    frozen = freeze(script(nn.Sequential(nn.Linear(3, 2)).eval()))
    frozen.save(str(tmp_path / "in"))
    constants = frozen.code_with_constants[1].const_mapping
    assert len(constants) == 2
    assert_same(dict(round_trip(tmp_path)), {f"CONSTANTS.{name}": t for name, t in constants.items()})


@both_formats
def test_stable_baselines3(tmp_path, zipped):
    members = {"policy": Net().state_dict(), "policy.optimizer": {"state": {}}, "pytorch_variables": {}}
    blob = {":type:": "<class 'function'>", ":serialized:": pickle.dumps(CodeExecutionProbe()).hex()}
    with zipfile.ZipFile(tmp_path / "in", "w") as archive:
        archive.writestr(
            "data", json.dumps({"gamma": 0.99, "limit": float("inf"), "schedule": blob}, indent=4)
        )
        for name, member in members.items():
            content = io.BytesIO()
            torch.save(member, content, _use_new_zipfile_serialization=zipped)
            archive.writestr(name + ".pth", content.getvalue())
    loaded = round_trip(tmp_path)
    assert loaded.pop("data") == {"gamma": 0.99, "limit": "Infinity", "schedule": blob}
    assert_same(loaded, members)


def test_lua_saved_file_loads_in_pytorch(tmp_path):
    script = """
        local model = sh.nn.Sequential{sh.nn.Linear(3, 4), sh.nn.BatchNorm1d(4), sh.nn.Linear(4, 2)}:eval()
        local x = sh.randn(5, 3)
        local loop = {}
        loop.loop = loop
        local list = {1, "a", {}}
        sh.save({model = model, x = x, y = model(x), shape = x.shape, list = list, loop = loop}, "a.pth")
        sh.save(model, "b.pt")
        sh.save(model, "c.pt")"""
    run_script(tmp_path, script)
    loaded = torch.load(tmp_path / "a.pth", weights_only=True, mmap=True)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 2)).eval()
    model.load_state_dict(loaded["model"])
    torch.testing.assert_close(model(loaded["x"]), loaded["y"])
    assert loaded["x"].data_ptr() % 64 == 0
    assert (loaded["shape"], loaded["list"]) == ((5, 3), [1, "a", {}])
    assert loaded["loop"]["loop"] is loaded["loop"]
    assert list(torch.load(tmp_path / "b.pt", weights_only=True)) == list(model.state_dict())
    assert (tmp_path / "b.pt").read_bytes() == (tmp_path / "c.pt").read_bytes()
    assert zipfile.ZipFile(tmp_path / "b.pt").testzip() is None


def test_pruned_state_dict_round_trips(tmp_path):
    state = Net().state_dict()
    save_input({"model": state, "epoch": 3}, tmp_path)
    loaded = round_trip(tmp_path, script="sh.Pruner(value, {sparsity = 0.5}):step()")
    for name, t in state.items():
        if t.dim() == 2:
            t = t * (t.abs() > t.abs().median())
        assert_same(loaded["model"][name], t, name)


def load_legacy_format(path):
    """torch.load's weights_only mode reads only zip files, so this restricts the pickle's globals itself."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            assert f"{module}.{name}" in (
                "collections.OrderedDict",
                "torch._utils._rebuild_tensor_v2",
                "torch.FloatStorage",
                "torch.LongStorage",
            )
            return super().find_class(module, name)

    restricted = types.SimpleNamespace(
        __name__="pickle", Unpickler=Unpickler, load=lambda file, **options: Unpickler(file, **options).load()
    )
    return torch.load(path, map_location="cpu", weights_only=False, pickle_module=restricted)


@pytest.mark.parametrize("name", ["mnist_cnn.pth", "gtcrn_dns3_checkpoint.tar"])
def test_real_checkpoints(tmp_path, name):
    path = get_real_model_path(name)
    if zipfile.is_zipfile(path):
        expected = torch.load(path, map_location="cpu", weights_only=True)
    else:
        expected = load_legacy_format(path)
    assert_same(round_trip(tmp_path, path), expected)


@pytest.mark.parametrize("name", ["unitree_g1_lstm.pt", "rl_sar_go2.pt"])
def test_real_torchscript(tmp_path, name):
    path = get_real_model_path(name)
    assert_same(dict(round_trip(tmp_path, path)), dict(load_torchscript(path, "cpu").state_dict()))


def test_real_stable_baselines3(tmp_path):
    path = get_real_model_path("sb3_ppo_lunarlander.zip")
    loaded = round_trip(tmp_path, path)
    with zipfile.ZipFile(path) as archive:
        for name in ["policy", "policy.optimizer", "pytorch_variables"]:
            content = io.BytesIO(archive.read(name + ".pth"))
            assert_same(loaded[name], torch.load(content, map_location="cpu", weights_only=True), name)
        settings = json.loads(archive.read("data"))
    assert loaded["data"]["gamma"] == settings["gamma"]
    assert loaded["data"]["policy_class"] == settings["policy_class"]


def test_real_safetensors(tmp_path):
    path = get_real_model_path("silero_vad_16k.safetensors")
    loaded, expected = round_trip(tmp_path, path), load_file(path)
    assert_same(dict(sorted(loaded.items())), dict(sorted(expected.items())))
