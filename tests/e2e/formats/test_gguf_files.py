import gguf
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type

from tests.e2e.tensors import assert_same_tree

pytestmark = pytest.mark.quick

# The fields that a change of order reverses, as (offset, width), from ggml's block definitions.
HALF, TWO_HALVES = [(0, 2)], [(0, 2), (2, 2)]
FIELDS = {
    **dict.fromkeys(["F16", "BF16", "I16", "Q4_0", "Q8_0", "IQ4_NL"], HALF),
    **dict.fromkeys(["Q4_1", "Q4_K", "Q5_K", "IQ4_XS"], TWO_HALVES),
    **{"F32": [(0, 4)], "I32": [(0, 4)], "F64": [(0, 8)], "I64": [(0, 8)], "I8": [], "MXFP4": []},
    **{"Q5_0": [(0, 2), (2, 4)], "Q5_1": [*TWO_HALVES, (4, 4)], "Q2_K": [(80, 2), (82, 2)]},
    **{"Q3_K": [(108, 2)], "Q6_K": [(208, 2)], "TQ1_0": [(52, 2)], "TQ2_0": [(64, 2)]},
    "Q8_K": [(0, 4), *((260 + 2 * i, 2) for i in range(16))],
}


def write_gguf(path, types, order="little", **options):
    """The same values in either order."""
    writer = gguf.GGUFWriter(path, "llama", endianess=gguf.GGUFEndian[order.upper()], **options)
    writer.add_block_count(258)
    writer.add_float64("a.double", 1.25)
    writer.add_array("a.words", ["one", "twö"])
    writer.add_array("a.scores", [0.5, -3.0])
    random = np.random.default_rng(0)
    for name in types:
        elements, size = gguf.GGML_QUANT_SIZES[Type[name]]
        blocks = random.integers(256, size=(3, 512 // elements, size), dtype=np.uint8)
        for offset, width in FIELDS[name] if order == "big" else []:
            blocks[..., offset : offset + width] = blocks[..., offset : offset + width][..., ::-1]
        writer.add_tensor(name, blocks.reshape(3, -1), raw_dtype=Type[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def metadata_of(path):
    fields = gguf.GGUFReader(path).fields
    return {
        name: field.contents() for name, field in fields.items() if not name.startswith("GGUF.")
    }


def test_every_known_type_and_the_metadata_change_order(tk, tmp_path):
    files = {
        order: write_gguf(tmp_path / f"{order}.gguf", FIELDS, order) for order in ("little", "big")
    }
    digests = set()
    for source in files.values():
        digests.add(tk.json("push", source, "m")["digest"])
        for order, twin in files.items():
            assert tk("pull", "m", "-", "--byte-order", order) == twin.read_bytes()
            assert tk("pull", "m", "-", "--byte-order", order, "--only", "*") == twin.read_bytes()
    assert len(digests) == 1
    blobs = tk.json("show", "m")["blobs"]
    assert {(blob["name"], *blob["shape"]) for blob in blobs} == {(name, 3, 512) for name in FIELDS}


@pytest.mark.parametrize(
    "name", ["IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "IQ3_S", "IQ2_S", "IQ1_M"]
)
def test_a_type_without_a_big_endian_form_is_stored_but_not_converted(tk, tmp_path, name):
    path = write_gguf(tmp_path / "in.gguf", [name, "F32"])
    tk("push", path, "m")
    assert tk("cat", "m", name) == gguf.GGUFReader(path).tensors[0].data.tobytes()
    assert tk("pull", "m", "-") == path.read_bytes()
    for command in (["pull", "m", "-"], ["pull", "m", "-", "--only", "*"], ["cat", "m", name]):
        assert "no known big-endian form" in tk.fails(1, *command, "--byte-order", "big")


def test_a_split_set_is_one_checkpoint_and_can_be_joined(tk, tmp_path):
    types = ["F32", "Q4_K", "Q8_0", "F16", "Q6_K"]
    whole = write_gguf(tmp_path / "whole.gguf", types)
    for order in ("little", "big"):
        (tmp_path / order).mkdir()
        write_gguf(tmp_path / order / "m.gguf", types, order, split_max_tensors=2)
    tk("push", tmp_path / "little/m-00002-of-00003.gguf", "m")
    tk("pull", "m", tmp_path / "turned", "--byte-order", "big")
    assert_same_tree(tmp_path / "turned", tmp_path / "big")
    tk("pull", "m", tmp_path / "joined.gguf")
    assert metadata_of(tmp_path / "joined.gguf") == metadata_of(whole)
    assert (
        tk.json("push", tmp_path / "joined.gguf", "a")["digest"]
        == tk.json("push", whole, "b")["digest"]
    )

    (tmp_path / "little/m-00003-of-00003.gguf").unlink()
    for path in (tmp_path / "little", tmp_path / "little/m-00001-of-00003.gguf"):
        assert '"m-00003-of-00003.gguf", which is missing' in tk.fails(1, "push", path, "m")


def test_other_formats_convert_to_it_and_from_it(tk, write, tmp_path):
    weight = torch.randn(3, 5)
    tk("push", write({"w": weight, "n" * 64: weight + 1}), "m")
    out = tmp_path / "out.gguf"
    assert "63 bytes" in tk.fails(1, "pull", "m", out)
    assert not out.exists()
    tk("pull", "m", out, "--lossy")
    [tensor] = gguf.GGUFReader(out).tensors
    assert np.array_equal(tensor.data, weight.numpy())

    tk("push", write_gguf(tmp_path / "in.gguf", ["F16", "Q4_K"]), "m")
    left_out = tk.json("pull", "m", tmp_path / "out.npz", "--lossy")["left_out"]
    assert left_out == ['"Q4_K" (the format has no q4_k)', 'the gguf metadata of "in.gguf"']
