"""Small models of transformers, with random weights."""

import torch
import transformers

PROMPT = torch.tensor([[3, 1, 4, 1, 5]])


def llama(seed=0, **settings):
    torch.manual_seed(seed)
    sizes = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 32}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes | settings)).eval()


def logits_of(model):
    with torch.no_grad():
        return model.eval()(PROMPT).logits


def assert_same_logits(model, expected):
    assert_close(logits_of(model), logits_of(expected))


def assert_close(logits, expected):
    """The rounding of PyTorch's kernels depends on how the weights are aligned in memory."""
    torch.testing.assert_close(logits, expected, rtol=0, atol=1e-6)


def load(place, **options):
    """Fails if transformers had to make up or drop a weight."""
    model, problems = transformers.AutoModelForCausalLM.from_pretrained(
        place, output_loading_info=True, **options
    )
    assert not any(problems.values()), problems
    return model
