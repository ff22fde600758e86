"""`pull --as-model`, checked against what the libraries themselves save and load."""

import json

import lightning
import peft
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
import transformers
from safetensors.torch import load_file

import tensorkeep as tk
from tests.e2e.tensors import assert_same_values
from tests.gateway.networks import PROMPT, assert_same_logits, llama, load
from tests.python.jobs import torchrun
from tests.support.gateway import Gateway, contents_of


def trained_state(model):
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad])
    model(PROMPT, labels=PROMPT).loss.backward()
    optimizer.step()
    return {"model": model, "optim": optimizer, "rng": tk.RNG()}


def assert_same_folder(pulled, saved):
    assert set(contents_of(pulled)) == set(contents_of(saved)) - {"README.md"}
    for path in pulled.iterdir():
        if path.suffix == ".json":
            assert json.loads(path.read_text()) == json.loads((saved / path.name).read_text())
        else:
            assert_same_values(
                *(dict(sorted(load_file(f / path.name).items())) for f in (pulled, saved))
            )


@pytest.mark.parametrize("is_tied", [False, True])
def test_the_folder_is_the_one_that_save_pretrained_writes(cli, tmp_path, is_tied):
    model = llama(tie_word_embeddings=is_tied)
    tk.Run("team/llama").save(trained_state(model), step=5)
    cli("pull", "team/llama@5", tmp_path / "pulled", "--as-model")
    model.save_pretrained(tmp_path / "saved")
    assert_same_folder(tmp_path / "pulled", tmp_path / "saved")
    assert_same_logits(load(tmp_path / "pulled"), model)


def test_large_models_get_shards_and_an_index(cli, tmp_path):
    model = llama()
    tk.save(model, "team/llama")
    cli("pull", "team/llama", tmp_path / "out", "--as-model", "--max-shard-size", "8KB")
    index = json.loads((tmp_path / "out/model.safetensors.index.json").read_text())
    assert set(index["weight_map"]) == set(model.state_dict())
    assert len(set(index["weight_map"].values())) > 2
    assert_same_logits(load(tmp_path / "out"), model)


def test_a_cast_changes_the_configuration_too(tmp_path):
    model = llama()
    tk.save({"model": model}, "team/llama")
    tk.pull("team/llama", tmp_path / "out", as_model=True, cast=torch.bfloat16)
    loaded = load(tmp_path / "out")
    assert loaded.dtype == torch.bfloat16
    assert_same_values(loaded.state_dict(), model.bfloat16().state_dict())


def test_wrappers_leave_no_trace_in_the_names(tmp_path):
    model = llama()
    tk.save({"model": torch.compile(torch.nn.DataParallel(model))}, "team/llama")
    tk.pull("team/llama", tmp_path / "out", as_model=True)
    assert_same_logits(load(tmp_path / "out"), model)


def test_one_of_several_models_must_be_named(cli, tmp_path):
    models = {"policy": llama(1), "reference": llama(2, num_hidden_layers=1)}
    tk.save(models, "team/rl")
    refusal = cli.fails(1, "pull", "team/rl", tmp_path / "out", "--as-model")
    assert all(words in refusal for words in ("policy", "reference", "--model"))
    assert "no tensors" in cli.fails(3, "pull", "team/rl", tmp_path / "out", "--model", "critic")
    assert not (tmp_path / "out").exists()
    for name, model in models.items():
        cli("pull", "team/rl", tmp_path / name, "--as-model", "--model", name)
        assert_same_logits(load(tmp_path / name), model)


def test_a_module_beside_a_model_of_transformers_is_a_model_too(cli, tmp_path):
    own = torch.nn.Linear(2, 2)
    tk.save({"unet": own, "teacher": llama(), "loss": torch.nn.MSELoss()}, "team/m")
    assert '"unet", "teacher";' in cli.fails(1, "pull", "team/m", tmp_path / "out", "--as-model")
    with Gateway(cli, "--model", "unet") as gateway:
        assert safetensors.torch.load(gateway.folder("team/m")["model.safetensors"]).keys() == {
            "weight",
            "bias",
        }
    with Gateway(cli, "--model", "mistyped") as gateway:
        assert gateway.status("/api/models/team/m") == 422


def test_a_wrappers_own_parameter_is_not_dropped_in_silence(cli, tmp_path):
    wrapper = torch.nn.Module()
    wrapper.backbone, wrapper.scale = llama(), torch.nn.Parameter(torch.ones(1))
    tk.save(wrapper, "team/m")
    assert '"whole", "backbone";' in cli.fails(1, "pull", "team/m", tmp_path / "out", "--as-model")
    cli("pull", "team/m", tmp_path / "out", "--model", "whole")
    assert set(load_file(tmp_path / "out/model.safetensors")) == set(wrapper.state_dict())


def test_parameters_that_differ_between_ranks_are_refused(tmp_path):
    torchrun("model_job", 2, "save_differing_values")
    with pytest.raises(tk.InputError, match='different values for "weight"'):
        tk.pull("team/differing@1", tmp_path / "out", as_model=True)
    tk.pull("team/differing@2", tmp_path / "out", as_model=True)
    assert load_file(tmp_path / "out/model.safetensors")["running_mean"].item() == 10


def test_a_trainers_folder_with_sharded_weights(cli, tmp_path):
    """As Accelerate writes it for FSDP."""
    model = llama()
    model.config.save_pretrained(tmp_path / "in")
    (tmp_path / "in/trainer_state.json").write_text("{}")
    dcp.save({"model": model.state_dict()}, checkpoint_id=tmp_path / "in/pytorch_model_fsdp_0")
    cli("push", tmp_path / "in", "team/m")
    cli("pull", "team/m", tmp_path / "out", "--as-model")
    assert_same_logits(load(tmp_path / "out"), model)


def test_a_plain_state_dict_is_a_model_once_its_configuration_is_attached(tmp_path):
    model = llama()
    state = {"weights": model.state_dict(), "optim": trained_state(model)["optim"].state_dict()}
    tk.save(state, "team/llama", files={"config.json": model.config.to_json_string().encode()})
    tk.pull("team/llama", tmp_path / "out", as_model=True)
    assert_same_logits(load(tmp_path / "out"), model)


@pytest.mark.parametrize("task", [None, "CAUSAL_LM"])
def test_an_adapter_is_the_one_that_peft_saves(tmp_path, task):
    config = peft.LoraConfig(
        task_type=task, target_modules=["q_proj"], modules_to_save=["norm"], init_lora_weights=False
    )
    llama().save_pretrained(tmp_path / "base")
    model = peft.get_peft_model(load(tmp_path / "base"), config)
    tk.Run("team/lora").save(trained_state(model), step=1)
    tk.pull("team/lora", tmp_path / "pulled", as_model=True)
    model.save_pretrained(tmp_path / "saved")
    assert_same_folder(tmp_path / "pulled", tmp_path / "saved")
    assert_same_logits(peft.PeftModel.from_pretrained(llama(), tmp_path / "pulled"), model)


def test_an_adapter_keeps_embeddings_that_were_resized(tmp_path):
    base = llama(name_or_path="nobody/knows")
    base.resize_token_embeddings(70)
    model = peft.get_peft_model(base, peft.LoraConfig(init_lora_weights=False))
    tk.save(model, "team/lora")
    tk.pull("team/lora", tmp_path / "out", as_model=True)
    fresh = llama()
    fresh.resize_token_embeddings(70, mean_resizing=False)
    assert_same_logits(peft.PeftModel.from_pretrained(fresh, tmp_path / "out"), model)


def test_a_base_models_folder_can_be_attached_to_an_adapter(tmp_path):
    llama().save_pretrained(tmp_path / "base")
    model = peft.get_peft_model(load(tmp_path / "base"), peft.LoraConfig(init_lora_weights=False))
    tk.save(model, "team/lora", files=[tmp_path / "base"])
    tk.pull("team/lora", tmp_path / "out", as_model=True)
    assert_same_logits(load(tmp_path / "out"), model)


@pytest.mark.parametrize(
    "config",
    [peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2), peft.ShiraConfig(r=2)],
    ids=["prompt", "shira"],
)
def test_a_model_that_cannot_be_described_is_still_saved(tmp_path, config):
    model = peft.get_peft_model(llama(), config)
    tk.save({"model": model}, "team/prompt")
    assert_same_values(dict(tk.load("team/prompt")["model"]), dict(model.state_dict()))
    with pytest.raises(tk.InputError, match="save_pretrained"):
        tk.pull("team/prompt", tmp_path / "out", as_model=True)


def test_a_trainers_checkpoint_loses_what_only_training_needs(cli, gateway, tmp_path):
    model = llama()
    arguments = transformers.TrainingArguments(
        tmp_path / "job", max_steps=2, save_steps=2, use_cpu=True
    )
    data = [{"input_ids": PROMPT[0], "labels": PROMPT[0]}] * 4
    callbacks = [tk.huggingface.Callback("team/llama")]
    transformers.Trainer(model, arguments, train_dataset=data, callbacks=callbacks).train()
    cli("pull", "team/llama@2", tmp_path / "pulled", "--as-model")
    model.save_pretrained(tmp_path / "saved")
    assert_same_folder(tmp_path / "pulled", tmp_path / "saved")
    assert gateway.folder("team/llama", "2") == contents_of(tmp_path / "pulled")


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = llama().train()

    def training_step(self, batch):
        return self.network(batch, labels=batch).loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


def test_a_lightning_checkpoint_gives_the_model_inside_its_module(tmp_path):
    module = Module()
    (tmp_path / "notes.txt").write_text("hello")
    plugin = tk.lightning.CheckpointIO("team/llama", files=tmp_path.glob("*.txt"))
    trainer = lightning.Trainer(
        max_steps=2, plugins=[plugin], logger=False, default_root_dir=tmp_path
    )
    trainer.fit(module, torch.utils.data.DataLoader(PROMPT))
    tk.pull("team/llama", tmp_path / "out", as_model=True)
    assert_same_logits(load(tmp_path / "out"), module.network)
    assert (tmp_path / "out/notes.txt").read_text() == "hello"


def test_lightnings_own_file_gives_the_weights_under_the_models_names(cli, tmp_path):
    module = Module()
    trainer = lightning.Trainer(max_steps=1, logger=False, default_root_dir=tmp_path)
    trainer.fit(module, torch.utils.data.DataLoader(PROMPT))
    cli("push", trainer.checkpoint_callback.best_model_path, "team/llama")
    assert "no config.json" in cli.output("pull", "team/llama", tmp_path / "out", "--as-model")
    module.network.config.save_pretrained(tmp_path / "out")
    assert_same_logits(load(tmp_path / "out"), module.network)
