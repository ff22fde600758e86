import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper

from tests.e2e.tensors import assert_same_tree

TYPES = "FLOAT DOUBLE FLOAT16 BFLOAT16 INT8 UINT8 INT16 UINT16 INT32 UINT32 INT64 UINT64 BOOL"
MORE_TYPES = "COMPLEX64 COMPLEX128 FLOAT8E4M3FN FLOAT8E5M2 INT4 UINT4"


def weights():
    numbers = np.random.default_rng(0).normal(size=(5, 5)) * 3
    dtypes = {
        n: helper.tensor_dtype_to_np_dtype(getattr(TensorProto, n))
        for n in f"{TYPES} {MORE_TYPES}".split()
    }
    return {
        n: (abs(numbers) if n.startswith("U") else numbers).astype(d) for n, d in dtypes.items()
    }


def model_of(initializers, nodes=()):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2, 5]) for name in "xy")
    nodes = [*nodes, helper.make_node("MatMul", ["x", "FLOAT"], ["y"])]
    graph = helper.make_graph(nodes, "g", [x], [y], initializers)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def save_external(arrays, path):
    path.parent.mkdir(exist_ok=True)
    model = model_of([numpy_helper.from_array(array, name) for name, array in arrays.items()])
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def test_raw_typed_and_external_weights_are_the_same_blobs(tk, tmp_path):
    raw = [numpy_helper.from_array(array, name) for name, array in weights().items()]
    typed = [
        helper.make_tensor(n, getattr(TensorProto, n), a.shape, a.flatten())
        for n, a in weights().items()
    ]
    assert not any(tensor.raw_data for tensor in typed)
    onnx.save(model_of(raw), tmp_path / "raw.onnx")
    onnx.save(model_of(typed), tmp_path / "typed.onnx")
    digests = set()
    for path in (
        tmp_path / "raw.onnx",
        tmp_path / "typed.onnx",
        save_external(weights(), tmp_path / "in/m.onnx"),
    ):
        digests.add(tk.json("push", path, "m")["digest"])
        tk("pull", "m", tmp_path / "out" / path.name)
        assert (tmp_path / "out" / path.name).read_bytes() == path.read_bytes()
    assert len(digests) == 1
    for tensor in raw:
        assert tk("cat", "m", tensor.name) == tensor.raw_data


def test_varints_are_not_stored_twice(tk, tmp_path):
    values = np.random.default_rng(0).integers(-128, 128, 3_000_000, dtype="i1")
    tensor = TensorProto(
        name="w", data_type=TensorProto.INT8, dims=values.shape, int32_data=values.tolist()
    )
    onnx.save(model_of([tensor]), tmp_path / "m.onnx")
    assert tk.json("push", tmp_path / "m.onnx", "m")["stored_bytes"] < 1.01 * values.size
    assert tk("cat", "m", "w") == values.tobytes()
    assert tk("pull", "m", "-") == (tmp_path / "m.onnx").read_bytes()


def test_constants_subgraphs_strings_and_odd_encodings_come_back(tk, tmp_path):
    inner = helper.make_graph([], "inner", [], [], [numpy_helper.from_array(np.arange(3), "deep")])
    nodes = [
        helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(np.float32(2.5))),
        helper.make_node("If", ["c"], [], then_branch=inner, else_branch=inner),
    ]
    words = helper.make_tensor("words", TensorProto.STRING, [2], [b"a", b"bc"])
    unsigned = TensorProto(name="unsigned", data_type=TensorProto.INT8, dims=[1], int32_data=[255])
    onnx.save(model_of([words, unsigned], nodes), tmp_path / "m.onnx")
    tk("push", tmp_path / "m.onnx", "m")
    assert tk("cat", "m", "c") == np.float32(2.5).tobytes()
    assert tk("cat", "m", "deep") == tk("cat", "m", "deep~2") == np.arange(3).tobytes()
    assert tk("cat", "m", "words") == b"\1\0\0\0\0\0\0\0a\2\0\0\0\0\0\0\0bc"
    assert tk("cat", "m", "unsigned") == b"\xff"
    assert tk("pull", "m", "-") == (tmp_path / "m.onnx").read_bytes()


def test_external_data_goes_beside_the_model_and_replaces_no_stranger(tk, tmp_path):
    weight = weights()["FLOAT"]
    path = save_external({"FLOAT": weight}, tmp_path / "in/m.onnx")
    for number, source in enumerate((path.parent, path)):
        tk("push", source, "m")
        tk("pull", "m", tmp_path / f"v1.{number}")
        assert_same_tree(path.parent, tmp_path / f"v1.{number}")
    for _ in range(2):
        tk("pull", "m", tmp_path / "out/renamed.onnx")
    x = np.ones((2, 5), "f4")
    [y] = onnxruntime.InferenceSession(tmp_path / "out/renamed.onnx").run(None, {"x": x})
    np.testing.assert_allclose(y, x @ weight, rtol=1e-5)
    (tmp_path / "out/another.onnx").touch()
    assert "would replace" in tk.fails(1, "pull", "m", tmp_path / "out/another.onnx")
    assert "several files" in tk.fails(1, "pull", "m", "-")
    assert "the graph" in tk.fails(1, "pull", "m", tmp_path / "w.npz")


@pytest.mark.parametrize("location", ["../secret", "/etc/hostname", "a/../../secret", "link"])
def test_external_data_cannot_lie_outside_the_folder(tk, tmp_path, location):
    path = save_external({"FLOAT": weights()["FLOAT"]}, tmp_path / "in/m.onnx")
    (tmp_path / "secret").write_bytes(bytes(100))
    (tmp_path / "in/link").symlink_to(tmp_path / "secret")
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    assert "leaves the folder" in tk.fails(1, "push", path, "m")


def test_a_real_model_runs_after_the_round_trip(tk, tmp_path):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    tk("push", path, "m")
    tk("pull", "m", tmp_path / "m.onnx")
    largest = max(onnx.load(path).graph.initializer, key=lambda tensor: len(tensor.raw_data))
    assert tk("cat", "m", largest.name) == largest.raw_data
    sessions = [onnxruntime.InferenceSession(each) for each in (path, tmp_path / "m.onnx")]
    inputs = {each.name: np.array([[1, 0, 1]]) for each in sessions[0].get_inputs()}
    assert np.array_equal(*(session.run(None, inputs)[0] for session in sessions))


@pytest.mark.parametrize("form", ["raw", "typed", "external"])
@pytest.mark.parametrize("shape", [(3, 8), (5,), (2, 3), (7,), (0,), (1_500_001,)])
@pytest.mark.parametrize("name", ["float6_e2m3fn", "float6_e3m2fn"])
def test_six_bit_floats_are_read(tk, tmp_path, name, shape, form):
    array = (
        np.random.default_rng(0).integers(64, size=shape, dtype="u1").view(getattr(ml_dtypes, name))
    )
    tensor = onnx.numpy_helper.from_array(array, "w")
    packed = tensor.raw_data
    if form == "typed":
        tensor = onnx.helper.make_tensor("w", tensor.data_type, shape, array)
    model = onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], [tensor]))
    (tmp_path / "in").mkdir()
    external = {"save_as_external_data": form == "external", "size_threshold": 0}
    onnx.save(model, tmp_path / "in/m.onnx", **external)
    tk("push", tmp_path / "in", "m")
    [blob] = tk.json("show", "m")["blobs"]
    assert (blob["dtype"], tuple(blob["shape"])) == (name, shape)
    assert tk("cat", "m", "w") == packed + bytes(-len(packed) % 3)
    tk("pull", "m", tmp_path / "out")
    assert_same_tree(tmp_path / "in", tmp_path / "out")
