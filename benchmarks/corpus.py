"""The models that the benchmarks run on: public architectures with seeded random weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

Model = tuple[torch.nn.Module, tuple[int, ...]]


class _HiddenState(torch.nn.Module):
    def __init__(self, encoder: torch.nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, x: torch.Tensor) -> Any:
        return self.encoder(x)[0]


def _timm(name: str, pixels: int, **options: Any) -> Callable[[], Model]:
    def build() -> Model:
        import timm

        return timm.create_model(name, **options), (1, 3, pixels, pixels)

    return build


def _torchvision(name: str, pixels: int) -> Callable[[], Model]:
    def build() -> Model:
        import torchvision

        return torchvision.models.get_model(name), (1, 3, pixels, pixels)

    return build


def _encoder() -> Model:
    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    return torch.nn.TransformerEncoder(layer, 2, enable_nested_tensor=False), (1, 49, 64)


def _conformer() -> Model:
    from transformers.models.wav2vec2_conformer import modeling_wav2vec2_conformer as conformer

    config = conformer.Wav2Vec2ConformerConfig(
        hidden_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=256,
        conv_depthwise_kernel_size=15,
        position_embeddings_type=None,
    )
    return _HiddenState(conformer.Wav2Vec2ConformerEncoder(config)), (1, 100, 96)


def _whisper() -> Model:
    from transformers.models.whisper import modeling_whisper as whisper

    config = whisper.WhisperConfig(
        d_model=192,
        encoder_layers=2,
        encoder_attention_heads=3,
        encoder_ffn_dim=768,
        max_source_positions=150,
    )
    return _HiddenState(whisper.WhisperEncoder(config)), (1, 80, 300)


CORPUS: dict[str, Callable[[], Model]] = {
    "mobilenet": _timm("mobilenetv2_050", 96),
    "encoder": _encoder,
    "conformer": _conformer,
    "whisper": _whisper,
    "shufflenet": _torchvision("shufflenet_v2_x0_5", 96),
    "convnext": _timm("convnext_atto", 128),
    "deit": _timm("deit_tiny_patch16_224", 224, depth=3),
    "mobilevit": _timm("mobilevit_xxs", 128),
    "swin": _timm(
        "swin_tiny_patch4_window7_224", 112, img_size=112, depths=(2, 2), num_heads=(3, 6)
    ),
}

OTHERS: dict[str, Callable[[], Model]] = {
    "resnet": _timm("resnet18", 96),
    "squeezenet": _torchvision("squeezenet1_1", 96),
    "mixer": _timm("mixer_s16_224", 112, img_size=112),
    "poolformer": _timm("poolformer_s12", 96),
    "pvt": _timm("pvt_v2_b0", 128),
    "mobilenetv3": _timm("mobilenetv3_small_050", 96),
    "mobilevitv2": _timm("mobilevitv2_050", 128),
    "edgenext": _timm("edgenext_xx_small", 128),
}


def without_zero_layers(model: torch.nn.Module) -> torch.nn.Module:
    """Some libraries start a block's last layer at zero, and Vela compresses that to nothing."""
    for name, weight in model.named_parameters():
        if name.endswith("weight") and not weight.any():
            (torch.nn.init.ones_ if weight.dim() == 1 else torch.nn.init.kaiming_normal_)(weight)
    return model.eval()


def quantized(name: str, target: str) -> torch.export.ExportedProgram:
    """Build a model and quantize it to symmetric int8 for `target`."""
    from executorch.backends.arm.ethosu import EthosUCompileSpec
    from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    torch.manual_seed(0)
    model, shape = (CORPUS | OTHERS)[name]()
    inputs = (torch.randn(shape),)
    quantizer = EthosUQuantizer(EthosUCompileSpec(target, memory_mode="Shared_Sram"))
    quantizer.set_global(get_symmetric_quantization_config())
    module = torch.export.export(without_zero_layers(model), inputs).module(check_guards=False)
    observed = prepare_pt2e(module, quantizer)
    observed(*inputs)
    return torch.export.export(convert_pt2e(observed), inputs)
