"""Both libraries in processes of their own: on two ranks, and killed and resumed in a new folder.

test_huggingface.py and test_lightning.py go through their options.
"""

import signal

import pytest

import tensorkeep as tk
from tests.e2e.tensors import assert_same_values
from tests.python import scripts
from tests.python.trainers.trainer_ranks import run_on_two_ranks

HUGGING_FACE = """
import os, signal, sys, torch, transformers, tensorkeep as tk
name, folder, dies_at = sys.argv[1], sys.argv[2], int(sys.argv[3])

class Dying(transformers.TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        print("step", state.global_step, flush=True)
        if state.global_step == dies_at:
            os.kill(os.getpid(), signal.SIGKILL)

torch.manual_seed(0)
config = transformers.GPT2Config(vocab_size=50, n_positions=16, n_embd=32, n_layer=1, n_head=2)
model = transformers.GPT2LMHeadModel(config)
data = [{"input_ids": row, "labels": row} for row in torch.randint(50, (80, 16))]
args = transformers.TrainingArguments(folder, max_steps=9, save_steps=3, logging_steps=3)
callback = tk.huggingface.Callback(name, keep_last=2)
trainer = transformers.Trainer(model, args, train_dataset=data, callbacks=[callback, Dying()])
trainer.train(resume_from_checkpoint=callback.resume(folder))
tk.save(model, name + "-final")
"""

LIGHTNING = """
import os, signal, sys, torch, lightning, tensorkeep as tk
name, folder, dies_at = sys.argv[1], sys.argv[2], int(sys.argv[3])

class Model(lightning.LightningModule):
    def __init__(self, width=8):
        super().__init__()
        self.save_hyperparameters()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, width), torch.nn.BatchNorm1d(width))

    def training_step(self, batch):
        print("step", self.global_step, flush=True)
        if self.global_step == dies_at:
            os.kill(os.getpid(), signal.SIGKILL)
        return self.layers(batch).sin().sum()

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters())
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1)]

torch.manual_seed(0)
model, data = Model(), torch.utils.data.DataLoader(torch.randn(12, 4), batch_size=4)
checkpoints = tk.lightning.CheckpointIO(name)
keep = lightning.pytorch.callbacks.ModelCheckpoint(
    folder, monitor="step", mode="max", save_top_k=2, save_last=True
)
trainer = lightning.Trainer(
    max_epochs=3, plugins=[checkpoints], callbacks=[keep], logger=False, enable_progress_bar=False
)
trainer.fit(model, data, ckpt_path=checkpoints.latest())
tk.save(model, name + "-final")
"""


def train_kill_and_resume(script, tmp_path):
    scripts.run(script, "steady", tmp_path / "steady", -1)
    scripts.run(script, "broken", tmp_path / "work", 7, status=-signal.SIGKILL)
    if (tmp_path / "work").exists():
        (tmp_path / "work").rename(tmp_path / "lost")
    output = scripts.run(script, "broken", tmp_path / "work", -1)
    assert [line for line in output.splitlines() if line.startswith("step ")] == [
        "step 6",
        "step 7",
        "step 8",
    ]
    assert_same_values(tk.load("broken-final"), tk.load("steady-final"))
    return tk.Run("broken").checkpoints()


@pytest.mark.slow
def test_the_hugging_face_trainer(tmp_path):
    kept = train_kill_and_resume(HUGGING_FACE, tmp_path)
    assert [each.step for each in kept] == [6, 9]
    assert "loss" in kept[0].metrics


@pytest.mark.slow
def test_lightning(tmp_path):
    kept = train_kill_and_resume(LIGHTNING, tmp_path)
    tags = [tag for each in kept for tag in each.tags]
    assert (len(kept), tags) == (3, ["epoch-1-step-6.ckpt", "epoch-2-step-9.ckpt", "last.ckpt"])


def test_both_behave_as_with_files_on_two_ranks(tmp_path):
    """Slow tests run all the cases in this way."""
    run_on_two_ranks(
        tmp_path,
        huggingface_cases=["best", "sigterm_before_a_step_ends", "separate_disks"],
        lightning_cases=["link", "one_name_for_the_best_three", "model_parallel"],
    )
