"""Runs one family with eager attention and with samebits, on the same weights and inputs."""

import contextlib
import copy
import inspect
from dataclasses import dataclass, field
from unittest import mock

import torch
import transformers

import samebits.transformers  # noqa: F401
from tests.python.families import tiny

LENGTH = 13
TOLERANCE = 1e-3
PADDED_ON_THE_LEFT = "left padding", "decoding", "static cache"


@dataclass
class Verdict:
    """The outcome is "equal", "own attention", "refused", "WRONG" or "not built"."""

    outcome: str
    cause: str = ""
    trials: list = field(default_factory=list)


def inputs_of(model, device):
    """Whatever the model takes of text, images and sound."""
    takes, config = inspect.signature(model.forward).parameters, model.config
    generator = torch.Generator().manual_seed(1)

    def noise(*shape):
        return torch.randn(shape, generator=generator).to(device)

    def setting(*names, default=None):
        parts = [config, *(getattr(config, name, None) for name in config.sub_configs)]
        return next((x for part in parts for name in names if (x := getattr(part, name, None))), default)

    def square(size):
        return list(size[:2]) if isinstance(size, list | tuple) else [size, size]

    tokens = torch.randint(3, 60, (3, LENGTH), generator=generator).to(device)
    if type(end := setting("eos_token_id")) is int and not model.can_generate():
        # Some encoders pool there.
        tokens[:, -1] = end if end > 2 else 60
    common = {"decoder_input_ids": tokens[:, :9].flip(1)} if "decoder_input_ids" in takes else {}
    text = {"input_ids": tokens} if "input_ids" in takes else {}
    channels = setting("num_channels", "in_channels", default=3)
    media = []
    for name in {"grid_thw", "image_grid_thw"} & set(takes) if not text else ():
        patch = channels * setting("temporal_patch_size", default=1) * square(setting("patch_size"))[0] ** 2
        grid = torch.tensor([[1, 4, 4], [1, 2, 4]], device=device)
        side = square(setting("patch_size"))
        media += [
            {next(iter(takes)): noise(24, *shape), name: grid} for shape in ([patch], [channels, *side])
        ]
    if "pixel_position_ids" in takes:
        cells = torch.cartesian_prod(*[torch.arange(6, device=device)] * 2)[None]
        media.append(
            {"pixel_values": noise(1, 36, 3 * setting("patch_size") ** 2), "pixel_position_ids": cells}
        )
    if "past_values" in takes:
        length = setting("context_length", default=64)
        media += [{"past_values": noise(2, length, *more)} for more in ((), (1,))]
    for name in sorted({"pixel_values", "pixel_values_videos"} & set(takes)):
        size = square(setting("image_size", "crop_size", default=64))
        frames = setting("num_frames", "frames_per_clip", default=2)
        if isinstance(size[0], int) and size[0] * size[1] <= 448**2:
            media += [{name: noise(3, channels, *size)}, {name: noise(1, frames, channels, *size)}]
    if "input_features" in takes:
        bins = setting("num_mel_bins", "input_feat_per_channel", "feature_projection_input_dim", default=80)
        frames = 2 * setting("max_source_positions", default=32)
        media += [{"input_features": noise(3, *shape)} for shape in ((bins, frames), (64, bins))]
        if "input_features_mask" in takes and not text:
            media += [
                each | {"input_features_mask": torch.ones_like(each["input_features"][:, 0]).long()}
                for each in media[-2:]
            ]
    if "input_values" in takes:
        media += [
            {"input_values": noise(3, *shape)}
            for shape in ([3840], [1, 3840], [setting("max_length", default=9), 128])
        ]
    if "inputs_embeds" in takes and not text:
        media.append({"inputs_embeds": noise(3, LENGTH, setting("hidden_size", default=64))})
    return [common | each for each in [*(text | each for each in media), text] if each]


def results(output, real=None):
    """The float tensors, without the padded positions, whose results mean nothing."""
    values = (
        output.values() if isinstance(output, dict) else output if isinstance(output, tuple) else [output]
    )
    tensors = [each for each in values if torch.is_tensor(each) and each.is_floating_point()]
    return [each[real] if real is not None and each.shape[:2] == real.shape else each for each in tensors]


def trials(model, inputs):
    """By name, functions of a model that give a list of tensors."""
    yield "plain", lambda m: results(m(**inputs))
    name = next(name for name in inputs if name != "decoder_input_ids")
    first = inputs[name]
    if name not in ("input_ids", "inputs_embeds", "input_features", "input_values"):
        return
    position = torch.arange(first.shape[1], device=first.device)
    left = position >= position.new_tensor([[0], [4], [1]])
    right = position < position.new_tensor([[9], [7], [6]]) * len(position) // 9
    # Sound is cut into frames, so we could not tell which results belong to the padding on its left.
    sides = {"right": right} | ({"left": left} if name in ("input_ids", "inputs_embeds") else {})
    for side, real in sides.items() if len(position) > 1 else ():
        yield f"{side} padding", lambda m, real=real: results(m(**inputs, attention_mask=real.long()), real)
    if list(inputs) == ["input_ids"]:
        positions = torch.cat([position[:5], position[:-5]]).expand(3, -1)
        yield "packing", lambda m: results(m(first, position_ids=positions, use_cache=False))
    if model.can_generate():
        prompt = {key: value for key, value in inputs.items() if key != "decoder_input_ids"}
        prompt |= {"attention_mask": left.long()} if name == "input_ids" else {}
        prompt |= dict(max_new_tokens=3, do_sample=False, num_beams=1, pad_token_id=0, disable_compile=True)
        prompt |= dict(output_logits=True, return_dict_in_generate=True)
        prompt |= {"decoder_start_token_id": 2} if "decoder_input_ids" in inputs else {}
        # Some models write to their prompt.
        yield "decoding", lambda m: list(m.generate(**copy.deepcopy(prompt)).logits)
        yield (
            "static cache",
            lambda m: list(m.generate(**copy.deepcopy(prompt), cache_implementation="static").logits),
        )


def attempt(trial, model):
    torch.manual_seed(2)
    with torch.no_grad():
        return trial(model)


def references(eager, device, causes):
    """The trials that eager attention can run, of the model and of the models inside it, with its results."""
    found, seen = [], set()
    for path, part in eager.named_modules():
        if isinstance(part, transformers.PreTrainedModel) and id(part.config) not in seen:
            before = len(found)
            candidates = []
            with contextlib.suppress(Exception):
                candidates = inputs_of(part, device)
            for inputs in candidates:
                for name, trial in trials(part, inputs):
                    try:
                        wanted = attempt(trial, part)
                        assert wanted and not any(each.isnan().any() for each in wanted)
                    except Exception as error:
                        if name == "plain":
                            causes.append(repr(error))
                            break
                    else:
                        found.append((path, name, trial, wanted))
                if len(found) > before:
                    seen.add(id(part.config))
                    if "input_ids" in inputs and not path:
                        seen.add(id(part.config.get_text_config()))
                    break
    return found


def distance(got, wanted):
    if [each.shape for each in got] != [each.shape for each in wanted]:
        return torch.inf
    errors = [
        torch.where(a == b, 0, a - b).abs().nan_to_num(torch.inf).max()
        / (b[b.abs() < 1e9].abs().sum() / b.numel() + 1e-6)
        for a, b in zip(got, wanted, strict=True)
        if b.numel()
    ]
    return float(max(errors, default=0))


def twin(eager, config, implementation, device):
    model = tiny.build(type(eager), config, implementation).to(device)
    model.load_state_dict(eager.state_dict())
    return model


def judge(eager, config, found, device):
    calls, done, step = [], [], "loading"
    ours = transformers.AttentionInterface._global_mapping["samebits"]

    def counted(*args, **kwargs):
        calls.append(step)
        return ours(*args, **kwargs)

    try:
        model = twin(eager, config, "samebits", device)
        with mock.patch.dict(transformers.AttentionInterface._global_mapping, samebits=counted):
            for path, name, trial, wanted in found:
                step = f"{path} {name}".strip()
                got = attempt(trial, model.get_submodule(path))
                if name in PADDED_ON_THE_LEFT and distance(got, wanted) > TOLERANCE and eager._supports_sdpa:
                    # The model uses the result of a query that kept no key, for which SDPA too has zeros.
                    step += " against SDPA"
                    wanted = attempt(trial, twin(eager, config, "sdpa", device).get_submodule(path))
                if (error := distance(got, wanted)) > TOLERANCE:
                    return Verdict("WRONG", f"{step}: off by {error:.2g} of the mean size", done)
                done.append(step)
    except Exception as error:
        refused = isinstance(error, ValueError | NotImplementedError) and "samebits" in str(error)
        return Verdict("refused" if refused else "WRONG", f"{step}: {error!r}", done)
    return Verdict("equal" if calls else "own attention", "", done)


def compare(family, device="cpu"):
    causes, candidates = [], []
    try:
        kind = tiny.model_class(family)
        for make_config in tiny.configurations(family):
            try:
                config = make_config()
                tiny.check_size(kind, config)
                eager = tiny.build(kind, config, "eager").to(device)
            except Exception as error:
                causes.append(repr(error))
                continue
            found = references(eager, device, causes)
            candidates.append((eager, config, found))
            if any(not path for path, *_ in found) or len(candidates) == 4:
                break
    except Exception as error:
        causes.append(repr(error))
    if not any(found for *_, found in candidates):
        return Verdict(
            "not built",
            "; ".join(dict.fromkeys(each[:120] for each in causes))
            if causes
            else "it takes none of the inputs",
        )
    return judge(*max(candidates, key=lambda each: len(each[2])), device)
