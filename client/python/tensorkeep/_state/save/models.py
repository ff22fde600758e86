"""Describes the transformers and PEFT models within a state, so that a checkpoint can be read as
the folder that `from_pretrained` loads. docs/stored-format.md has the form of the description."""

import functools
import json
import sys
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from tensorkeep._state.nodes import join
from tensorkeep._state.stateful import plain_name
from tensorkeep._state.tensors import is_instance


def describe_models(modules: Iterable[tuple[str, Any]], names: Collection[str]) -> bytes | None:
    """Takes modules with their paths in the state, and the names of all its tensors. Returns JSON,
    or None if the modules hold no model."""
    if "transformers" not in sys.modules:
        return None
    models = [
        description
        for path, module in modules
        for inner_path, model in _outermost_models(path, module)
        for description in _describe(inner_path, model, names)
    ]
    return json.dumps(models).encode() if models else None


def _outermost_models(path: str, module: Any) -> Iterator[tuple[str, Any]]:
    if is_instance(module, "peft.peft_model", "PeftModel") or is_instance(
        module, "transformers.modeling_utils", "PreTrainedModel"
    ):
        yield path, module
        return
    for name, child in module.named_children():
        yield from _outermost_models(plain_name(join(path, name)), child)


def _describe(path: str, model: Any, names: Collection[str]) -> Iterator[dict[str, Any]]:
    """Each adapter is a model of its own."""
    adapters = list(getattr(model, "peft_config", None) or [None])
    name = ".".join(step for step in path.split(".") if step != "_orig_mod")
    prefix = f"{path}." if path else ""
    for adapter in adapters:
        try:
            if adapter is None:
                details = _of_whole_model(model)
            else:
                own = [
                    each.removeprefix(prefix) for each in sorted(names) if each.startswith(prefix)
                ]
                details = _of_adapter(model, adapter, own)
        except Exception as error:
            # The checkpoint is worth more than its description, so only the export fails.
            details = {"files": {}, "obstacle": f"the job could not describe its model: {error}"}
        own_name = join(name, adapter) if len(adapters) > 1 else name
        yield {"name": own_name, "prefix": prefix, **details}


def _class_name(model: Any) -> str:
    # FSDP2 swaps a module's class for a subclass with this prefix.
    return type(model).__name__.removeprefix("FSDP")


def _as_text(config: dict[str, Any]) -> str:
    return json.dumps(config, indent=2, sort_keys=True, default=sorted) + "\n"


def _of_whole_model(model: Any) -> dict[str, Any]:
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
        raise ValueError("PEFT computes a prompt's embeddings as it saves; use `save_pretrained`")
    is_wrapped = isinstance(model, peft.PeftModel)
    base = model.get_base_model() if is_wrapped else model
    # With names in place of tensors, PEFT picks and renames them without gathering any.
    names = {name: name for name in state_names}
    weights = peft.get_peft_model_state_dict(
        model, names, adapter, save_embedding_layers=_has_resized_embeddings(base)
    )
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


def _has_resized_embeddings(base: Any) -> bool:
    """PEFT's own check of this would ask the Hub at every save."""
    size = getattr(getattr(base, "config", None), "vocab_size", None)
    name = getattr(base, "name_or_path", "")
    return bool(size and name) and _published_vocabulary_size(name) not in (None, size)


@functools.cache
def _published_vocabulary_size(name: str) -> object:
    configs = sys.modules["transformers"].PretrainedConfig
    try:
        return configs.get_config_dict(name, local_files_only=True)[0].get("vocab_size")
    except OSError:
        return None
