"""Builds any family of Transformers at a tiny size, from its default configuration."""

import copy

import torch
import transformers
from transformers.models.auto import modeling_auto

from tests.python.families.sizes import DEPTHS, EXTRAS, RECIPES, UNGROUPED

MOST_PARAMETERS = 40e6
VOCABULARY = 128


def shrink(settings, recipe):
    """Works on a configuration's dictionary, and on those inside it."""
    result = dict(settings)
    layers = next((settings[name] for name in DEPTHS if type(settings.get(name)) is int), None)
    kept = None
    if layers and layers > 2 and "depth" in recipe:
        # One layer of each kind.
        lists = [value for value in settings.values() if isinstance(value, list) and len(value) == layers]
        kinds = [str([each[i] for each in lists if isinstance(each[i], str)]) for i in range(layers)]
        kept = sorted({0, 1, *map(kinds.index, kinds)})
    for name, value in settings.items():
        if name == "per_layer_config" and kept and isinstance(value, dict):
            result[name] = {
                kept.index(int(i)): shrink(each, recipe) for i, each in value.items() if int(i) in kept
            }
        elif isinstance(value, dict) and name.endswith(("config", "coder", "configs")):
            result[name] = shrink(value, recipe)
        elif kept and isinstance(value, list) and len(value) == layers:
            result[name] = [recipe.get(name, value[i]) for i in kept]
        elif name in recipe and (type(value) is int or (value is None and name in ("head_dim", *UNGROUPED))):
            result[name] = len(kept) if kept and value == layers and name in DEPTHS else recipe[name]
            if value == 0 or (value == 1 and name in UNGROUPED):
                result[name] = value
        elif recipe and type(value) is int and "vocab_size" in name:
            result[name] = min(value, VOCABULARY)
        elif recipe and type(value) is int and name.endswith(("token_id", "token_index")) and value >= 64:
            result[name] = 64 + value % 64
        elif (
            name == "image_size"
            and type(value) is type(settings.get("patch_size")) is int
            and "dim" in recipe
        ):
            result[name] = 4 * settings["patch_size"]
        elif "dropout" in name and type(value) is float:
            result[name] = 0.0
    return result | EXTRAS.get(settings.get("model_type"), {})


def model_class(family):
    """With the head that generates, if there is one."""
    for kind in "IMAGE_TEXT_TO_TEXT", "SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ", "CAUSAL_LM", None:
        names = getattr(modeling_auto, f"MODEL_FOR_{kind}_MAPPING_NAMES" if kind else "MODEL_MAPPING_NAMES")
        if family in names and not (
            kind == "CAUSAL_LM" and family in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
        ):
            return getattr(
                transformers, names[family] if isinstance(names[family], str) else names[family][0]
            )
    return None


def configurations(family):
    """Candidates, some of which will not build or run."""
    kind = transformers.CONFIG_MAPPING[family]
    defaults = kind().to_dict()
    for recipe in RECIPES:
        settings = shrink(defaults, recipe)
        # What is left out is derived anew.
        yield lambda s=settings: kind(**copy.deepcopy({k: v for k, v in s.items() if v != defaults.get(k)}))


def build(kind, config, implementation):
    """With the same weights each time, under which every score, bias and gate matters."""
    torch.manual_seed(0)
    model = kind._from_config(copy.deepcopy(config), attn_implementation=implementation, dtype=torch.float32)
    for layer in model.modules():
        # The default sections fit the default head size alone.
        if isinstance(getattr(layer, "mrope_section", None), list) and hasattr(layer, "inv_freq"):
            count = layer.inv_freq.shape[-1]
            if sum(layer.mrope_section) != count:
                layer.mrope_section = [count // 3, count // 3, count - count // 3 * 2]
    with torch.no_grad():
        for weight in model.parameters():
            if weight.is_floating_point() and weight.dim() > 1 and weight.numel():
                weight.normal_(std=min(0.2, weight[0].numel() ** -0.5))
            elif weight.is_floating_point():
                size = weight.nan_to_num_().clamp_(-8, 8).abs()
                weight.add_(torch.randn_like(weight) * size.where(size > 1e-3, 1), alpha=0.1)
    return model.eval()


def check_size(kind, config):
    with torch.device("meta"):
        count = kind._from_config(copy.deepcopy(config), attn_implementation="eager").num_parameters()
    if count > MOST_PARAMETERS:
        raise MemoryError(f"{count} parameters")
