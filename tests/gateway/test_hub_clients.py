"""Programs that know only the Hugging Face Hub, pointed at the gateway."""

import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub
import peft
import pytest
import torch
import transformers
from huggingface_hub import errors

import tensorkeep as tk
from tests.e2e.tensors import assert_same_values
from tests.gateway.networks import assert_close, assert_same_logits, llama, load, logits_of
from tests.python.jobs import torchrun
from tests.support.forwarder import Forwarder
from tests.support.gateway import contents_of
from tests.support.models import gpt2_folder
from tests.support.programs import wait_until


@pytest.fixture
def steps():
    models, run = {step: llama(step) for step in (1000, 2000, 3000)}, tk.Run("team/llama")
    for step, model in models.items():
        run.save({"model": model, "optim": torch.optim.AdamW(model.parameters())}, step)
    return models


@pytest.fixture
def pushed(cli, tmp_path):
    folder = tmp_path / "pushed"
    llama().save_pretrained(folder, max_shard_size="8KB")
    (folder / "docs/deep").mkdir(parents=True)
    (folder / "docs/deep/50% é #1?.txt").write_text("<script>")
    (folder / "docs/empty").touch()
    cli("push", folder, "team/pushed")
    return folder


def test_each_kind_of_revision(hub, steps):
    tk.tag("team/llama@1000", "best")
    tk.mark("team/llama@3000", "bad")
    commit = huggingface_hub.model_info("team/llama", revision="2000").sha
    latest = tk.ls("team/llama@latest")[0].step
    for revision, step in {
        "2000": 2000,
        "best": 1000,
        "healthy": 2000,
        "main": latest,
        commit: 2000,
    }.items():
        assert_same_logits(load("team/llama", revision=revision), steps[step])


def test_a_tag_that_has_moved_and_a_step_that_was_replaced_are_fetched_again(hub, steps):
    for step in (1000, 2000):
        tk.tag(f"team/llama@{step}", "best")
        assert_same_logits(load("team/llama", revision="best"), steps[step])
    assert_same_logits(load("team/llama", revision="3000"), steps[3000])
    tk.save({"model": llama(7)}, "team/llama@3000", overwrite=True)
    assert_same_logits(load("team/llama", revision="3000"), llama(7))


@pytest.fixture(scope="session")
def gpt2():
    """Of the session's scope, so that it is fetched before `hub` takes effect."""
    return gpt2_folder()


def test_a_real_model_with_its_tokenizer_writes_the_same_text(gpt2, hub, tmp_path):
    original = transformers.pipeline("text-generation", str(gpt2))
    original.tokenizer.save_pretrained(tmp_path / "tokenizer")
    tk.Run("team/gpt2").save({"model": original.model}, 1, files=[tmp_path / "tokenizer"])
    served = transformers.pipeline("text-generation", "team/gpt2", revision="1")
    settings = {"do_sample": False, "max_new_tokens": 6}
    assert served("The store keeps", **settings) == original("The store keeps", **settings)


def test_peft_finds_the_adapter_and_its_base(hub, steps):
    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)
    model = peft.get_peft_model(load("team/llama", revision="2000"), config, revision="2000")
    tk.Run("team/lora").save({"model": model}, 10)
    assert not torch.equal(logits_of(model), logits_of(steps[2000]))
    assert_same_logits(peft.AutoPeftModelForCausalLM.from_pretrained("team/lora"), model)
    base = load("team/llama", revision="2000")
    assert_same_logits(peft.PeftModel.from_pretrained(base, "team/lora", revision="10"), model)


def test_several_models_are_subfolders(hub):
    models = {"policy": llama(1), "reference": llama(2)}
    tk.save(models, "team/rl")
    for name, model in models.items():
        assert_same_logits(load("team/rl", subfolder=name), model)
    assert "each is in the subfolder of its name" in hub.log()


def test_a_model_from_an_fsdp2_job_gives_the_jobs_logits(hub):
    torchrun("model_job", 2, "train_and_save")
    model, job = load("team/sharded", revision="2"), tk.load("team/expected")
    assert_close(logits_of(model), job["logits"])
    assert_same_values(dict(model.state_dict()), job["weights"])


def test_a_snapshot_is_the_pushed_folder(hub, pushed):
    assert contents_of(Path(huggingface_hub.snapshot_download("team/pushed"))) == contents_of(
        pushed
    )
    assert_same_logits(load("team/pushed"), llama())


def test_hf_download(hub, pushed, tmp_path):
    hf = [Path(sys.executable).with_name("hf"), "download", "team/pushed"]
    subprocess.run([*hf, "--local-dir", tmp_path / "out"], check=True, timeout=120)
    got = contents_of(tmp_path / "out").items()
    assert {name: data for name, data in got if not name.startswith(".cache")} == contents_of(
        pushed
    )


def test_listings(hub, pushed):
    tk.tag("team/pushed", "v1")
    api = huggingface_hub.HfApi()
    api.auth_check("team/pushed")
    assert set(api.list_repo_files("team/pushed")) == set(contents_of(pushed))
    assert [each.path for each in api.list_repo_tree("team/pushed", "docs")] == [
        "docs/deep",
        "docs/empty",
    ]
    refs, commit = api.list_repo_refs("team/pushed"), api.model_info("team/pushed").sha
    named = [(ref.name, ref.target_commit) for ref in refs.branches + refs.tags]
    assert named == [("main", commit), ("v1", commit)]


def test_each_missing_thing_raises_its_own_error(hub, pushed):
    download = huggingface_hub.hf_hub_download
    with pytest.raises(errors.RepositoryNotFoundError):
        download("team/nothing", "config.json")
    for revision in ("77", "no-such-tag", "refs/pr/1", "0" * 40):
        with pytest.raises(errors.RevisionNotFoundError):
            download("team/pushed", "config.json", revision=revision)
    with pytest.raises(errors.EntryNotFoundError):
        download("team/pushed", "nothing.json")


def test_a_cut_download_resumes_in_the_checkpoint_that_it_began(hub, cli, tmp_path):
    first, second = (random.Random(seed).randbytes(40_000_000) for seed in (1, 2))
    (tmp_path / "in").mkdir()

    def push(data):
        (tmp_path / "in/data").write_bytes(data)
        cli("push", tmp_path / "in", "team/data")

    push(first)
    with (
        Forwarder(hub.url.removeprefix("http://"), most_bytes=25_000_000) as link,
        ThreadPoolExecutor() as threads,
    ):
        endpoint = f"http://{link.address}"
        download = threads.submit(
            huggingface_hub.hf_hub_download, "team/data", "data", endpoint=endpoint
        )
        wait_until(lambda: link.is_holding_back or download.done(), "the link to stall")
        push(second)
        link.reset()
        assert Path(download.result()).read_bytes() == first
        assert len(first) < link.take_counts()[0] < len(first) + 20_000_000
