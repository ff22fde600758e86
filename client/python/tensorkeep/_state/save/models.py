"""Describes the transformers and PEFT models within a state, so that a checkpoint can be read as
the folder that `from_pretrained` loads. docs/stored-format.md has the form of the description."""

import bisect
import functools
import itertools
import json
import sys
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from tensorkeep._imported import is_instance
from tensorkeep._state.nodes import join
from tensorkeep._state.stateful import plain_name


def describe_models(modules: Iterable[tuple[str, Any]], names: Collection[str]) -> bytes | None:
    """Takes modules with their paths in the state, and the names of all its tensors. Returns JSON,
    or None if the modules hold no model of those libraries."""
    if "transformers" not in sys.modules:
        return None
    parts = [part for path, module in modules for part in _parts_of(path, module)]
    if not any(_is_model(module) for _, module in parts):
        return None
    ordered = sorted(names)
    descriptions = [text for path, module in parts for text in _describe(path, module, ordered)]
    return f"[{', '.join(descriptions)}]".encode()


def _is_model(module: Any) -> bool:
    return is_instance(module, "peft.peft_model", "PeftModel") or is_instance(
        module, "transformers.modeling_utils", "PreTrainedModel"
    )


def _parts_of(path: str, module: Any) -> Iterator[tuple[str, Any]]:
    """Yields the outermost models, and the other modules with parameters that lie beside them
    or around them."""
    if _is_model(module):
        yield path, module
    elif any(map(_is_model, module.modules())):
        if next(module.parameters(recurse=False), None) is not None:
            yield path, module
        for name, child in module.named_children():
            yield from _parts_of(plain_name(join(path, name)), child)
    elif next(module.parameters(), None) is not None:
        yield path, module


def _describe(path: str, module: Any, sorted_names: list[str]) -> Iterator[str]:
    """Each adapter is a model of its own. A module whose tensors were not saved is none."""
    prefix = f"{path}." if path else ""
    later = itertools.islice(sorted_names, bisect.bisect_left(sorted_names, prefix), None)
    own = [
        n.removeprefix(prefix) for n in itertools.takewhile(lambda n: n.startswith(prefix), later)
    ]
    if not own:
        return
    adapters = list((_is_model(module) and getattr(module, "peft_config", None)) or [None])
    name = ".".join(step for step in path.split(".") if step != "_orig_mod")
    if not name and not _is_model(module):
        name = "whole"
    for adapter in adapters:
        place = {"name": join(name, adapter) if len(adapters) > 1 else name, "prefix": prefix}
        try:
            if adapter is not None:
                details = _of_adapter(module, adapter, own)
            else:
                details = _of_whole_model(module) if _is_model(module) else {"files": {}}
            yield json.dumps(place | details)
        except Exception as error:
            # The checkpoint is worth more than its description, so only the export fails.
            obstacle = f"the job could not describe its model ({error}); use `save_pretrained`"
            yield json.dumps(place | {"files": {}, "obstacle": obstacle})


def _class_name(model: Any) -> str:
    # FSDP2 swaps a module's class for a subclass with this prefix.
    return type(model).__name__.removeprefix("FSDP")


def _as_text(config: dict[str, Any]) -> str:
    return json.dumps(config, indent=2, sort_keys=True, default=sorted) + "\n"


def _of_whole_model(model: Any) -> dict[str, Any]:
    if quantizer := getattr(model, "hf_quantizer", None):
        default = sys.modules["transformers.quantizers.base"].HfQuantizer
        if type(quantizer).get_state_dict_and_metadata is not default.get_state_dict_and_metadata:
            raise ValueError("its quantizer has a layout of its own for the weights")
    config = json.loads(model.config.to_json_string())
    config.pop("transformers_weights", None)
    config["architectures"] = [_class_name(model)]
    config["dtype"] = str(model.dtype).removeprefix("torch.")
    files = {"config.json": _as_text(config)}
    if generation := getattr(model, "generation_config", None):
        files["generation_config.json"] = generation.to_json_string()
    tied = getattr(model, "all_tied_weights_keys", None) or model._tied_weights_keys
    return {"files": files, "tied": list(tied or ())}


def _of_adapter(model: Any, adapter: str, state_names: list[str]) -> dict[str, Any]:
    peft, config = sys.modules["peft"], model.peft_config[adapter]
    if config.is_prompt_learning:
        raise ValueError("PEFT computes a prompt's embeddings as it saves")
    is_wrapped = isinstance(model, peft.PeftModel)
    base = model.get_base_model() if is_wrapped else model
    # With names in place of tensors, PEFT picks and renames them without gathering any.
    names = {name: name for name in state_names}
    embeddings = _may_have_own_embeddings(base, config)
    try:
        weights = peft.get_peft_model_state_dict(
            model, names, adapter, save_embedding_layers=embeddings
        )
    except (AttributeError, TypeError):
        weights = None
    if weights is None or not all(isinstance(each, str) for each in weights.values()):
        raise ValueError("PEFT computes this kind of adapter's weights as it saves")
    settings = config.to_dict() | {"inference_mode": True}
    settings["base_model_name_or_path"] = (
        config.base_model_name_or_path or getattr(base, "name_or_path", None) or None
    )
    if config.task_type is None:
        library = next(k for k in type(base).__mro__ if k.__name__ == _class_name(base)).__module__
        settings["auto_mapping"] = {
            "base_model_class": _class_name(base),
            "parent_library": library,
        }
    return {
        "files": {"adapter_config.json": _as_text(settings)},
        "weights": {("" if is_wrapped else "base_model.model.") + k: v for k, v in weights.items()},
    }


def _may_have_own_embeddings(base: Any, config: Any) -> bool:
    """Whether the adapter needs the base's embeddings as they are in the job: it adapts them, or
    they may have been resized. PEFT's own check would ask the Hub at every save."""
    if not hasattr(base, "get_input_embeddings"):
        return False
    layers = base.get_input_embeddings(), base.get_output_embeddings()
    if any(hasattr(layer, "base_layer") for layer in layers) and not getattr(
        config, "trainable_token_indices", None
    ):
        return True
    size = getattr(getattr(base, "config", None), "vocab_size", None)
    name = getattr(base, "name_or_path", "")
    return bool(size and name) and _published_vocabulary_size(name) != size


@functools.cache
def _published_vocabulary_size(name: str) -> object:
    """Returns None unless the configuration is in a folder, or is `main` in the default cache."""
    configs = sys.modules["transformers"].PretrainedConfig
    try:
        return configs.get_config_dict(name, local_files_only=True)[0].get("vocab_size")
    except OSError:
        return None
