import io
import zipfile

import numpy as np
import pytest
import torch

pytestmark = pytest.mark.quick

CODES = ["b1", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]


def arrays(mark):
    random = np.random.default_rng(0)
    made = {
        code: (random.normal(size=(3, 5)) * 50).astype("i8").astype(mark + code) for code in CODES
    }
    return made | {
        "dir/fortran": np.asfortranarray(random.normal(size=(2, 3, 4)).astype(mark + "f4")),
        "scalar": np.array(1.5, mark + "f8"),
        "empty": np.zeros((2, 0), mark + "i2"),
    }


def assert_same_arrays(got, expected):
    assert got.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(got[name], array, strict=True)


def saved(save, *arguments, **named):
    file = io.BytesIO()
    save(file, *arguments, **named)
    return file.getvalue()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("mark", ["<", ">"])
def test_an_archive_comes_out_in_either_order(tk, save, mark):
    others = {"record": np.ones(2, [("a", ">i4"), ("b", "<f8", (2,))]), "text": np.array(["é"])}
    file = saved(save, **arrays(mark), **others)
    tk("push", "-", "m", stdin=file)
    assert len(tk.json("show", "m")["uninterpreted"]) == 2
    assert (tk("pull", "m", "-", "--byte-order", "source") == file) == (save is np.savez)
    for order, wanted in [("little", "<"), ("big", ">")]:
        pulled = np.load(io.BytesIO(tk("pull", "m", "-", "--byte-order", order)))
        assert_same_arrays(dict(pulled), arrays(wanted) | others)
        anew = np.load(
            io.BytesIO(
                tk("pull", "m", "-", "--byte-order", order, "--strip-prefix", "dir/", "--lossy")
            )
        )
        assert_same_arrays(
            dict(anew), {k.removeprefix("dir/"): v for k, v in arrays(wanted).items()}
        )


def test_one_array_is_turned_as_numpy_would_write_it(tk):
    for name, array in arrays("<").items():
        tk("push", "-", "m", stdin=saved(np.save, array))
        assert tk("cat", "m", "array") == array.tobytes()
        assert tk("pull", "m", "-", "--byte-order", "big") == saved(np.save, arrays(">")[name])


def test_a_large_deflated_array_is_read_from_many_points(tk):
    array = np.random.default_rng(0).integers(4, size=150_000_000, dtype="u1")
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("a.npy", saved(np.save, array))
    for _ in range(2):
        tk("push", "-", "m", stdin=file.getvalue())
    assert tk.json("show", "m")["identical_to"]
    assert np.array_equal(np.load(io.BytesIO(tk("pull", "m", "-")))["a"], array)


def test_what_numpy_lacks_is_refused_or_cast(tk, write, tmp_path):
    weight = torch.randn(3, 4).bfloat16()
    tk("push", write({"w": weight, "n": torch.arange(3)}), "m")
    assert "has no bfloat16" in tk.fails(1, "pull", "m", tmp_path / "out.npz")
    assert "holds one array" in tk.fails(1, "pull", "m", tmp_path / "out.npy", "--cast", "f32")
    tk("pull", "m", tmp_path / "out.npy", "--cast", "f32", "--only", "w")
    assert np.array_equal(np.load(tmp_path / "out.npy"), weight.float().numpy())
