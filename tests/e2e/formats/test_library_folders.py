"""Folders that Hugging Face's libraries write are pushed, and still load once converted."""

import argparse
import json
import random

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.e2e.tensors import assert_same_tree, assert_same_values


def small_model():
    config = transformers.GPT2Config(
        n_layer=1, n_head=2, n_embd=8, vocab_size=50, n_positions=8, tie_word_embeddings=False
    )
    return transformers.GPT2LMHeadModel(config)


def assert_loads_as(folder, model, **options):
    loaded = transformers.GPT2LMHeadModel.from_pretrained(folder, **options)
    assert_same_values(loaded.state_dict(), model.state_dict())


def names_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(("safe", "target"), [(False, "safetensors"), (True, "torch")])
def test_peft_finds_its_converted_adapter(tk, tmp_path, safe, target):
    config = peft.LoraConfig(target_modules=["lm_head"], init_lora_weights=False)
    model = peft.get_peft_model(small_model(), config)
    model.save_pretrained(tmp_path / "in", safe_serialization=safe, save_embedding_layers=False)
    tk("push", tmp_path / "in", "m")
    tk("pull", "m", tmp_path / "out", "--format", target)
    loaded = peft.PeftModel.from_pretrained(small_model(), tmp_path / "out")
    adapters = [
        peft.get_peft_model_state_dict(each, save_embedding_layers=False)
        for each in (loaded, model)
    ]
    assert_same_values(*adapters)


@pytest.mark.parametrize("variant", [None, "fp32"])
def test_transformers_finds_its_model_in_each_form(tk, tmp_path, variant):
    model = small_model()
    model.save_pretrained(tmp_path / "0", max_shard_size="2KB", variant=variant)
    steps = [["--format", "torch"], ["--format", "safetensors"], ["--max-shard-size", "3KB"]]
    for number, flags in enumerate(steps):
        tk("push", tmp_path / str(number), "m")
        tk("pull", "m", tmp_path / str(number + 1), *flags)
        assert_loads_as(tmp_path / str(number + 1), model, variant=variant)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("unet/diffusion_pytorch_model.fp16.bin", "unet/diffusion_pytorch_model.fp16.safetensors"),
        ("open_clip_pytorch_model.bin", "open_clip_model.safetensors"),
        ("pytorch_lora_weights.bin", "pytorch_lora_weights.safetensors"),
        ("pytorch_model_1.bin", "model_1.safetensors"),
        ("epoch3.pth", "model.safetensors"),
        ("best_model.pt", "model.safetensors"),
    ],
)
def test_the_new_file_has_the_name_that_its_library_looks_for(tk, tmp_path, old, new):
    (tmp_path / "in" / old).parent.mkdir(parents=True)
    torch.save({"w": torch.randn(3)}, tmp_path / "in" / old)
    (tmp_path / "in/config.json").write_text("{}")
    tk("push", tmp_path / "in", "m")
    tk("pull", "m", tmp_path / "out", "--format", "safetensors")
    assert names_in(tmp_path / "out") == ["config.json", new]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("files", "same_names"),
    [
        (["pytorch_model.bin", "pytorch_model.fp16.bin"], True),
        (["consolidated.00.pth", "consolidated.01.pth"], True),
        (["pytorch_model.bin", "adapter_model.bin"], False),
    ],
)
def test_two_models_side_by_side_are_not_merged(tk, tmp_path, files, same_names):
    (tmp_path / "in").mkdir()
    for name in files:
        torch.save({"w" if same_names else name: torch.randn(3)}, tmp_path / "in" / name)
    tk("push", tmp_path / "in", "m")
    message = tk.fails(1, "pull", "m", tmp_path / "out", "--format", "safetensors")
    assert "not parts of one model" in message


@pytest.mark.parametrize("sizes", [("2KB", "1GB"), ("1GB", "2KB")])
def test_a_folder_that_was_saved_twice_is_pushed_as_transformers_loads_it(tk, tmp_path, sizes):
    folder = tmp_path / "in"
    for size in sizes:
        small_model().save_pretrained(folder, max_shard_size=size)
    assert {"model.safetensors", "model.safetensors.index.json"} <= set(names_in(folder))
    tk("push", folder, "m")
    tk("pull", "m", tmp_path / "copy")
    assert_same_tree(folder, tmp_path / "copy")
    tk("pull", "m", tmp_path / "w.pt", "--only", "transformer.*", "--only", "lm_head.*")
    expected = transformers.GPT2LMHeadModel.from_pretrained(folder).state_dict()
    assert_same_values(torch.load(tmp_path / "w.pt"), dict(expected))


@pytest.mark.quick
def test_only_an_index_that_loaders_pass_over_may_lack_its_shards(tk, write, tmp_path):
    folder = write({"w": torch.randn(3)}, "in/model.safetensors").parent
    index = '{"weight_map": {"w": "not-downloaded-00001-of-00002"}}'
    (folder / "pytorch_model.bin.index.json").write_text(index)
    tk("push", folder, "m")
    (folder / "adapter_model.safetensors.index.json").write_text(index)
    assert "is missing" in tk.fails(1, "push", folder, "m")


@pytest.mark.parametrize("flags", [["--format", "torch"], ["--max-shard-size", "3KB"]])
def test_files_without_tensors_stay_beside_the_converted_model(tk, tmp_path, flags):
    model, folder = small_model(), tmp_path / "in"
    model.save_pretrained(folder)
    torch.save(argparse.Namespace(seed=1), folder / "training_args.bin")
    torch.save({"last_epoch": 3}, folder / "scheduler.pt")
    tk("push", folder, "m")
    assert tk.json("pull", "m", tmp_path / "out", *flags)["left_out"] == []
    assert_loads_as(tmp_path / "out", model)
    for name in ("training_args.bin", "scheduler.pt"):
        assert (tmp_path / "out" / name).read_bytes() == (folder / name).read_bytes()
    if "torch" in flags:
        assert torch.load(tmp_path / "out/pytorch_model.bin").keys() == model.state_dict().keys()


@pytest.mark.parametrize("sizes", [["2KB"], ["2KB", "1GB"]])
def test_a_trainers_folder_keeps_its_optimizer_beside_the_converted_model(tk, tmp_path, sizes):
    model, folder = small_model(), tmp_path / "0"
    for size in sizes:
        model.save_pretrained(folder, max_shard_size=size)
    others = {
        "optimizer.pt": {"state": {0: {"exp_avg": torch.randn(3)}}, "param_groups": [{"lr": 0.1}]},
        "rng_state.pth": {
            "numpy": np.random.RandomState().get_state(),
            "cpu": torch.ones(3).byte(),
        },
        "training_args.bin": argparse.Namespace(python=random.getstate()),
    }
    for name, value in others.items():
        torch.save(value, folder / name)
    tk("push", folder, "m")
    assert tk.json("pull", "m", tmp_path / "1", "--format", "torch")["left_out"] == []
    assert not list((tmp_path / "1").glob("*safetensors*"))

    tk("push", tmp_path / "1", "m")
    pull = ["pull", "m", tmp_path / "2", "--format", "safetensors"]
    assert '"optimizer.pt"' in tk.fails(1, *pull)
    optimizer, generators = tk.json(*pull, "--lossy")["left_out"]
    assert '"optimizer.pt"' in optimizer
    assert '"rng_state.pth"' in generators
    for out in (tmp_path / "1", tmp_path / "2"):
        assert_loads_as(out, model)
        assert all((out / name).read_bytes() == (folder / name).read_bytes() for name in others)


@pytest.mark.quick
def test_a_file_beside_the_model_is_not_passed_off_as_sharded(tk, write, tmp_path):
    write({"w": torch.randn(3)}, "in/model.safetensors")
    write({"v": torch.randn(3)}, "in/head.safetensors")
    tk("push", tmp_path / "in", "m")
    assert "head.safetensors" in tk.fails(1, "pull", "m", tmp_path / "o", "--max-shard-size", "1KB")


@pytest.mark.quick
@pytest.mark.parametrize(
    "shards",
    [
        ["model.safetensors-00001-of-00002", "model.safetensors-00002-of-00002"],
        ["model-00001-of-00001", "vision_tower"],
    ],
)
def test_an_index_makes_one_model_of_shards_with_any_names(tk, tmp_path, shards):
    (tmp_path / "in").mkdir()
    files = {f"w{i}": f"{shard}.safetensors" for i, shard in enumerate(shards)}
    tensors = {}
    for name, file in files.items():
        save_file({name: torch.randn(3)}, tmp_path / "in" / file)
        tensors |= load_file(tmp_path / "in" / file)
    (tmp_path / "in/model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    (tmp_path / "in/config.json").write_text("{}")
    tk("push", tmp_path / "in", "m")
    tk("pull", "m", tmp_path / "out", "--format", "torch")
    assert names_in(tmp_path / "out") == ["config.json", "pytorch_model.bin"]
    assert_same_values(dict(torch.load(tmp_path / "out/pytorch_model.bin")), tensors)
