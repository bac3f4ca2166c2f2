"""shears reads the files that NumPy and safetensors write, and they read those that it writes."""

import ast
import gzip
import json
import os
import subprocess

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch

# NumPy's type, and the dtype that shears loads it as.
DTYPES = {
    **{name: name for name in ["float32", "float64", "float16", "int64", "int32", "int8", "uint8", "bool"]},
    **{"int16": "int32", "uint16": "int32", "uint32": "int64", "uint64": "int64"},
}
SHAPES = [(), (0,), (5,), (2, 0, 3), (3, 4), (2, 3, 4, 5), (130, 131)]


def run_script(directory, script):
    (directory / "script.lua").write_text('local sh = require "shears"\n' + script)
    command = [os.path.abspath(os.environ["SHEARS"]), "run", "script.lua"]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def create_sample(dtype, shape):
    random = np.random.default_rng(0)
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        return np.asarray(
            random.integers(limits.min, min(limits.max, 2**63 - 1), shape, dtype, endpoint=True)
        )
    values = np.asarray(random.standard_normal(shape))
    return np.asarray(values > 0) if dtype == "bool" else values.astype(dtype)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_npy_all_layouts_round_trip(tmp_path, dtype):
    layouts = [(order, byte_order, version) for order in "CF" for byte_order in "<>" for version in (1, 2, 3)]
    cases = [(create_sample(dtype, shape), *layout) for shape in SHAPES for layout in layouts]
    for index, (array, order, byte_order, version) in enumerate(cases):
        stored = array.astype(array.dtype.newbyteorder(byte_order), order=order)
        with open(tmp_path / f"in{index}", "wb") as file:
            np.lib.format.write_array(file, stored, (version, 0))
    run_script(tmp_path, f'for i = 0, {len(cases) - 1} do sh.save(sh.load("in" .. i), i .. ".npy") end')
    for index, (array, *_) in enumerate(cases):
        assert_same(np.load(tmp_path / f"{index}.npy"), array.astype(DTYPES[dtype]))


def test_npy_dtype_aliases_load(tmp_path):
    descriptors = [
        *(repr(order + letter) for letter in "fdeqihbQIHB?" for order in ["", ">"]),
        *map(repr, DTYPES),
        "u'<f4'",
    ]
    for index, descriptor in enumerate(descriptors):
        dtype = np.dtype(ast.literal_eval(descriptor))
        header = f"{{'descr': {descriptor}, 'fortran_order': False, 'shape': (5,)}}\n".encode()
        values = create_sample(dtype.name, (5,)).astype(dtype).tobytes()
        (tmp_path / f"in{index}").write_bytes(b"\x93NUMPY\1\0" + bytes([len(header), 0]) + header + values)
    run_script(tmp_path, f'for i = 0, {len(descriptors) - 1} do sh.save(sh.load("in" .. i), i .. ".npy") end')
    for index in range(len(descriptors)):
        expected = np.load(tmp_path / f"in{index}")
        assert_same(np.load(tmp_path / f"{index}.npy"), expected.astype(DTYPES[expected.dtype.name]))


def test_npy_values_match_in_lua(tmp_path):
    np.save(tmp_path / "in.npy", np.asfortranarray([[1.5, 2, 3], [4, 5, -6]], dtype=">f2"))
    script = """
        for _, row in ipairs(sh.load("in.npy"):tolist()) do print(table.unpack(row)) end
        sh.save(sh.tensor({{1, 2}, {3, -4}}, {dtype = "int8"}):t(), "out.npy")"""
    assert [float(word) for word in run_script(tmp_path, script).split()] == [1.5, 2, 3, 4, 5, -6]
    assert_same(np.load(tmp_path / "out.npy"), np.array([[1, 3], [2, -4]], dtype="int8"))


@pytest.mark.parametrize(
    "code, dtype", [(8, "uint8"), (9, "int8"), (11, "int16"), (12, "int32"), (13, "float32"), (14, "float64")]
)
def test_gzipped_idx(tmp_path, code, dtype):
    array = create_sample(dtype, (70, 28, 29))
    header = bytes([0, 0, code, 3]) + np.array(array.shape, ">u4").tobytes()
    (tmp_path / "in").write_bytes(
        gzip.compress(header + array.astype(array.dtype.newbyteorder(">")).tobytes())
    )
    run_script(tmp_path, 'sh.save(sh.load("in"), "out.npy")')
    assert_same(np.load(tmp_path / "out.npy"), array.astype(DTYPES[dtype]))


def test_safetensors_of_every_dtype_with_metadata(tmp_path):
    tensors, expected = {}, {}
    for shape in SHAPES:
        for dtype, shears_dtype in DTYPES.items():
            name = f"größe.{dtype}.{shape}"
            tensors[name] = torch.from_numpy(create_sample(dtype, shape))
            expected[name] = torch.from_numpy(create_sample(dtype, shape).astype(shears_dtype))
        name = f"bfloat16.{shape}"
        tensors[name] = expected[name] = torch.from_numpy(create_sample("float32", shape)).bfloat16()
    metadata = {"format": "pt", "note": 'a "quoted"\nline ✂', "": ""}
    safetensors.torch.save_file(tensors, tmp_path / "in", metadata)

    script = """
        local tensors, metadata = sh.load("in", {metadata = true})
        sh.save(tensors, "out.safetensors", {metadata = metadata})"""
    run_script(tmp_path, script)
    out = tmp_path / "out.safetensors"
    torch.testing.assert_close(safetensors.torch.load_file(out), expected, rtol=0, atol=0)
    with safetensors.safe_open(out, "pt") as file:
        assert file.metadata() == metadata

    content = out.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    for name, tensor in expected.items():
        assert (start + header[name]["data_offsets"][0]) % tensor.element_size() == 0

    run_script(tmp_path, script)
    assert out.read_bytes() == content


def test_safetensors_with_no_tensors(tmp_path):
    safetensors.torch.save_file({}, tmp_path / "in")
    run_script(tmp_path, 'sh.save(sh.load("in"), "out.safetensors")')
    assert safetensors.torch.load_file(tmp_path / "out.safetensors") == {}


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("compress", ["false", "true"])
def test_npz(tmp_path, write, compress):
    arrays, expected = {}, {}
    for dtype, shears_dtype in DTYPES.items():
        for index, shape in enumerate(SHAPES):
            array = create_sample(dtype, shape)
            name = f"größe/{dtype}.{shape}"
            stored_dtype = array.dtype.newbyteorder("<>"[index % 2])
            arrays[name], expected[name] = (
                array.astype(stored_dtype, order="CCF"[index % 3]),
                array.astype(shears_dtype),
            )
    write(tmp_path / "in.npz", **arrays)
    run_script(tmp_path, f'sh.save(sh.load("in.npz"), "out.npz", {{compress = {compress}}})')
    with np.load(tmp_path / "out.npz") as loaded:
        assert loaded.files == list(expected)
        assert {member.compress_type for member in loaded.zip.infolist()} == {8 if compress == "true" else 0}
        for name, array in expected.items():
            assert_same(loaded[name], array)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_npz_zip64_loads(tmp_path, write, monkeypatch):
    monkeypatch.setattr("zipfile.ZIP64_LIMIT", 10)
    write(tmp_path / "in.npz", a=np.arange(50), b=np.arange(3.0))
    assert b"\xff" * 8 in (tmp_path / "in.npz").read_bytes().split(b"PK\1\2")[-1]
    run_script(tmp_path, 'sh.save(sh.load("in.npz").b, "b.npy")')
    assert_same(np.load(tmp_path / "b.npy"), np.arange(3.0))


def test_npz_with_no_arrays(tmp_path):
    np.savez(tmp_path / "in.npz")
    run_script(tmp_path, 'sh.save(sh.load("in.npz"), "out.npz")')
    assert np.load(tmp_path / "out.npz").files == []


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_csv_round_trip_is_exact(tmp_path, dtype):
    size = np.dtype(dtype).itemsize
    random = np.random.default_rng(0)
    random_bit_values = np.frombuffer(random.bytes(6000 * size), dtype).reshape(-1, 6)
    array = np.concatenate([random_bit_values, random.normal(0, 100, (1000, 6)).round(4).astype(dtype)])
    np.savetxt(tmp_path / "long.txt", array, header="a b c d e f")
    lines = [";".join(str(float(value)).replace(".", ",") for value in row) for row in array]
    (tmp_path / "short.txt").write_text("\r\n".join(["a;b;c;d;e;f", *lines]), "utf-16")
    script = f"""
        sh.save(sh.load("long.txt", {{dtype = "{dtype}"}}), "out.csv")
        sh.save(sh.load("short.txt", {{dtype = "{dtype}"}}), "out.tsv")"""
    run_script(tmp_path, script)
    assert_same(np.loadtxt(tmp_path / "out.csv", dtype, delimiter=","), array)
    assert_same(np.loadtxt(tmp_path / "out.tsv", dtype, delimiter="\t"), array)
