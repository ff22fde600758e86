"""The objects, files and checkpoints that the reference pages speak of."""

from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp

import tensorkeep as tk


class Loader:
    def state_dict(self):
        return {"batch": 7}

    def load_state_dict(self, state):
        assert state == {"batch": 7}


def trainers():
    import lightning
    import transformers

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch):
            self.trainer.should_stop = True
            return self.layer(batch).sum()

        def train_dataloader(self):
            return torch.utils.data.DataLoader(torch.randn(2, 4))

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 9}
    return {
        "lightning": lightning,
        "transformers": transformers,
        "module": Module(),
        "bert": transformers.BertForMaskedLM(transformers.BertConfig(**sizes)),
        "args": transformers.TrainingArguments("output", max_steps=2, save_steps=1),
        "data": [{"input_ids": row, "labels": row} for row in torch.randint(9, (16, 4))],
    }


def language_model():
    import tokenizers
    import transformers

    from tests.gateway.networks import llama

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
    return {"tk": tk, "llama": llama(), "tokenizer": tokenizer}


def prepare(page, names):
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.AdamW(model.parameters())
    names |= {"torch": torch, "dcp": dcp, "model": model, "optimizer": optimizer, "loss": 1.5}
    names |= {"scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 1), "loader": Loader()}
    names |= {"tensors": model.state_dict()}
    if page == "trainers":
        names |= trainers()
    elif page == "models":
        names |= language_model()
    elif page not in ("README", "python"):
        Path("bin-model").mkdir()
        for path in ("resnet.pt", "bin-model/pytorch_model.bin"):
            torch.save(model.state_dict(), path)
        tk.push("bin-model", "team/bin-model")
        for name in ("team/run", "team/llama@2000"):
            tk.save({"model": model}, name, metrics={"val_loss": 1.5})
