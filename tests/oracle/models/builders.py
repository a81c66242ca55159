"""Builds each architecture of the catalog, with its inputs. Nothing here captures or exports."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.export import Dim

from oracle.models.catalog import SPECS, Spec

Inputs = tuple[torch.Tensor, ...]

# Batch, length and a second length: the example, another size, and batch 1.
_SIZES = ((2, 9, 5), (3, 14, 8), (1, 6, 3))
_BATCH = {0: Dim.DYNAMIC}
_BATCH_AND_LENGTH = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}


class Model(NamedTuple):
    """What `torch.export.export(module, inputs, dynamic_shapes=dynamic_shapes)` takes, and inputs of other sizes."""

    module: torch.nn.Module
    inputs: Inputs
    dynamic_shapes: Any
    other_inputs: Sequence[Inputs]


def build(name: str) -> Model:
    """Builds the architecture that the catalog calls `name`, the same on every call."""
    spec = SPECS[name]
    return build_seeded(globals()[spec.builder], spec)


def build_seeded(builder: Callable[..., Model], spec: Spec) -> Model:
    """Calls the builder of `spec` from a fixed seed, and puts its module in eval mode."""
    torch.manual_seed(0)
    model = builder(spec.model, **spec.options)
    model.module.eval()
    return model


def torchvision_model(name: str, side: int = 64, dynamic_sides: bool = False, **options: Any) -> Model:
    """An image model of torchvision."""
    import torchvision

    return image_model(torchvision.models.get_model(name, num_classes=10, **options), side, dynamic_sides)


def timm_model(name: str, side: int = 64, **options: Any) -> Model:
    """An image model of timm."""
    import timm

    return image_model(timm.create_model(name, num_classes=10, **options), side)


def image_transformer(name: str, side: int = 32, **config: Any) -> Model:
    """An image model of transformers."""
    return image_model(_Pixels(_from_config(name, config)), side)


def text_model(name: str, **config: Any) -> Model:
    """An encoder or a decoder over padded token sequences."""
    return _disturbed(_text_model(_from_config(name, config)))


def token_model(name: str, dynamic_length: bool = True, **config: Any) -> Model:
    """A model over token sequences that takes no mask. One that loops over them in Python has a fixed length."""
    inputs = [(_tokens(b, n if dynamic_length else _SIZES[0][1]),) for b, n, _ in _SIZES]
    dynamic = _BATCH_AND_LENGTH if dynamic_length else _BATCH
    model = _disturbed(_model(_Tokens(_from_config(name, config)), inputs, (dynamic,)))
    model.module(*model.inputs)  # RWKV rescales its weights in its first call, which would need --state reset.
    return model


def signal_model(name: str, **options: Any) -> Model:
    """A model of `oracle.models.signals`."""
    from oracle.models import signals

    model: Model = getattr(signals, name)(**options)
    return model


def text_to_text(name: str, **config: Any) -> Model:
    """An encoder and a decoder, whose sequences differ in length."""
    return _disturbed(_text_to_text(_from_config(name, config)))


def speech_to_text(name: str, **config: Any) -> Model:
    """Whisper, whose spectrogram has a fixed length."""
    return _disturbed(_speech_to_text(_from_config(name, config)))


def waveform_model(name: str, **config: Any) -> Model:
    """A speech model over padded waveforms."""
    return _disturbed(_waveform_model(_from_config(name, config), 50))


def pretrained_timm(name: str) -> Model:
    """A trained image classifier."""
    import timm

    return _trained_image_model(timm.create_model(name, pretrained=True))


def pretrained_image_model(name: str) -> Model:
    """A trained image model of transformers."""
    return _trained_image_model(_Pixels(_trained(name)))


def pretrained_encoder(name: str) -> Model:
    """A trained text encoder, or a decoder without its cache."""
    return _text_model(_trained(name))


def pretrained_text_to_text(name: str, **options: Any) -> Model:
    """A trained encoder and decoder."""
    return _text_to_text(_trained(name, **options))


def pretrained_waveform_model(name: str) -> Model:
    """A trained speech model over padded waveforms."""
    return _waveform_model(_trained(name), 900)


def pretrained_whisper(name: str) -> Model:
    """A trained Whisper."""
    import transformers

    return _speech_to_text(transformers.WhisperForConditionalGeneration.from_pretrained(name))


def pretrained_cached_decoder(name: str) -> Model:
    """A trained GPT-2 with its key/value cache as inputs and outputs, filled and empty."""
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    heads, tensors = model.config.n_head, 2 * model.config.n_layer

    def inputs(batch: int, length: int, past: int) -> Any:
        cache = [torch.randn(batch, heads, past, model.config.n_embd // heads) for _ in range(tensors)]
        return _tokens(batch, length), _mask(batch, past + length), cache

    sizes = ((2, 3, 5), (3, 4, 7), (2, 6, 0), (1, 4, 0), (1, 1, 4))
    dynamic = (_BATCH_AND_LENGTH, _BATCH_AND_LENGTH, [{0: Dim.DYNAMIC, 2: Dim.DYNAMIC}] * tensors)
    return _model(_CachedDecoder(model), [inputs(*size) for size in sizes], dynamic)


class _Adapter(torch.nn.Module):
    """Gives a transformers model positional tensor inputs and a tuple of tensor outputs."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def call(self, **inputs: Any) -> Inputs:
        return tuple(value for value in self.model(**inputs).values() if torch.is_tensor(value))


class _Pixels(_Adapter):
    def forward(self, pixel_values: torch.Tensor) -> Inputs:
        return self.call(pixel_values=pixel_values)


class _Text(_Adapter):
    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Inputs:
        return self.call(input_ids=input_ids, attention_mask=attention_mask)


class _Tokens(_Adapter):
    def forward(self, input_ids: torch.Tensor) -> Inputs:
        return self.call(input_ids=input_ids)


class _TextToText(_Adapter):
    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor, decoder_input_ids: torch.Tensor) -> Inputs:
        return self.call(input_ids=input_ids, attention_mask=attention_mask, decoder_input_ids=decoder_input_ids)


class _SpeechToText(_Adapter):
    def forward(self, features: torch.Tensor, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Inputs:
        return self.call(input_features=features, decoder_input_ids=input_ids, decoder_attention_mask=attention_mask)


class _Waveform(_Adapter):
    def forward(self, input_values: torch.Tensor, attention_mask: torch.Tensor) -> Inputs:
        return self.call(input_values=input_values, attention_mask=attention_mask)


class _CachedDecoder(_Adapter):
    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor, past: list[torch.Tensor]) -> Inputs:
        import transformers

        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = self.call(input_ids=input_ids, attention_mask=attention_mask, past_key_values=cache, use_cache=True)
        return *logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def _from_config(name: str, options: dict[str, Any]) -> torch.nn.Module:
    import transformers

    architecture = getattr(transformers, name)
    config = architecture.config_class(**options)
    config.use_cache = False
    return architecture(config)


def _trained(name: str, **options: Any) -> torch.nn.Module:
    import transformers

    model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32, **options)
    model.config.use_cache = False
    return model


def _model(module: torch.nn.Module, inputs: Sequence[Inputs], dynamic_shapes: Any) -> Model:
    return Model(module, inputs[0], dynamic_shapes, inputs[1:])


def image_model(module: torch.nn.Module, side: int, dynamic_sides: bool = False) -> Model:
    growth = (0, 16, 35) if dynamic_sides else (0, 0, 0)
    inputs = [(_images(b, side + more, side + 2 * more),) for (b, _, _), more in zip(_SIZES, growth, strict=True)]
    dims = dict.fromkeys((0, 2, 3), Dim.DYNAMIC) if dynamic_sides else _BATCH
    return _disturbed(_model(module, inputs, (dims,)), calibration=(_images(16, side, side),))


def _trained_image_model(module: torch.nn.Module) -> Model:
    return _model(module, [(_images(b, 224, 224),) for b, _, _ in _SIZES], (_BATCH,))


def _text_model(model: torch.nn.Module) -> Model:
    return _model(_Text(model), [(_tokens(b, n), _mask(b, n)) for b, n, _ in _SIZES], (_BATCH_AND_LENGTH,) * 2)


def _text_to_text(model: torch.nn.Module) -> Model:
    inputs = [(_tokens(b, n), _mask(b, n), _tokens(b, m)) for b, n, m in _SIZES]
    return _model(_TextToText(model), inputs, (_BATCH_AND_LENGTH,) * 3)


def _waveform_model(model: torch.nn.Module, samples: int) -> Model:
    inputs = [(torch.randn(b, samples * n), _mask(b, samples * n)) for b, n, _ in _SIZES]
    return _model(_Waveform(model), inputs, (_BATCH_AND_LENGTH,) * 2)


def _speech_to_text(model: Any) -> Model:
    model.config.use_cache = False
    bins, frames = model.config.num_mel_bins, 2 * model.config.max_source_positions
    inputs = [(torch.randn(b, bins, frames), _tokens(b, n), _mask(b, n)) for b, n, _ in _SIZES]
    return _model(_SpeechToText(model), inputs, (_BATCH, _BATCH_AND_LENGTH, _BATCH_AND_LENGTH))


def _images(batch: int, height: int, width: int) -> torch.Tensor:
    # Plain noise pools to the same features for every image, so each gets a tint of its own.
    return torch.randn(batch, 3, height, width) + 0.5 * torch.randn(batch, 3, 1, 1)


def _tokens(batch: int, length: int) -> torch.Tensor:
    return torch.randint(3, 128, (batch, length))


def _mask(batch: int, length: int) -> torch.Tensor:
    """Pads the last third of the last row."""
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, length - length // 3 :] = 0
    return mask


@torch.no_grad()
def _disturbed(model: Model, calibration: Inputs | None = None) -> Model:
    """Moves biases, norm weights and BatchNorm statistics off the zeros and ones that hide mistakes."""
    model.module.eval()
    for parameter in model.module.parameters():
        if parameter.dim() <= 1 or parameter.min() == parameter.max():
            parameter.add_(0.1 * torch.randn_like(parameter))
    norms = [m for m in model.module.modules() if isinstance(m, torch.nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.momentum = 1.0
        norm.train()
    if norms:
        model.module(*(calibration or model.inputs))
    return model
