"""Fifty public architectures, cut to a stage or two and small inputs, with seeded random weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from corpus import without_zero_layers
from torch import nn

Model = tuple[nn.Module, tuple[torch.Tensor, ...]]


class _First(nn.Module):
    def __init__(self, model: nn.Module, *names: str) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> Any:
        named = dict(zip(self.names, inputs))
        return (self.model(**named) if named else self.model(*inputs))[0]


def _without_repeats(model: nn.Module, image: torch.Tensor) -> nn.Module:
    """Drop each block that keeps its input's shape and follows one of its own class."""
    keeps_shape = set()

    def note(block: nn.Module, inputs: Any, output: Any) -> None:
        if len(inputs) == 1 and getattr(output, "shape", 0) == getattr(inputs[0], "shape", 1):
            keeps_shape.add(block)

    hooks = [block.register_forward_hook(note) for block in model.modules()]
    model.eval()(image)
    for hook in hooks:
        hook.remove()
    for stage in [m for m in model.modules() if isinstance(m, nn.Sequential)]:
        alike = [
            b for a, b in zip(stage, list(stage)[1:]) if type(a) is type(b) and b in keeps_shape
        ]
        for name in [name for name, block in stage.named_children() if block in alike]:
            delattr(stage, name)
    return model


def _timm(name: str, stage: int = 1, pixels: int = 32, **options: Any) -> Callable[[], Model]:
    def build() -> Model:
        import timm

        model = timm.create_model(name, features_only=True, out_indices=(stage,), **options)
        image = torch.randn(1, 3, pixels, pixels)
        return _without_repeats(_First(model), image), (image,)

    return build


def _torchvision(name: str, layers: int, pixels: int = 32) -> Callable[[], Model]:
    def build() -> Model:
        import torchvision

        model, image = torchvision.models.get_model(name), torch.randn(1, 3, pixels, pixels)
        body = getattr(model, "features", getattr(model, "layers", model))
        return _without_repeats(nn.Sequential(*list(body.children())[:layers]), image), (image,)

    return build


_SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def _transformers(kind: str, inputs: Callable[[], dict[str, Any]], **options: Any) -> Any:
    def build() -> Model:
        import transformers

        config = transformers.AutoConfig.for_model(kind, **_SMALL | options)
        model, given = transformers.AutoModel.from_config(config), inputs()
        encoder = model.get_encoder() if config.is_encoder_decoder else model
        return _First(encoder, *given), tuple(given.values())

    return build


def _text(kind: str, **options: Any) -> Any:
    def tokens() -> dict[str, Any]:
        mask = (torch.arange(8) < 6).int()[None]
        return {"input_ids": torch.randint(3, 99, (1, 8)).int(), "attention_mask": mask}

    return _transformers(kind, tokens, vocab_size=100, use_cache=False, **options)


def _signal(kind: str, name: str, shape: tuple[int, ...], **options: Any) -> Any:
    return _transformers(kind, lambda: {name: torch.randn(shape)}, **options)


_MLP = {"intermediate_size": 64}
_IMAGE = "pixel_values", (1, 3, 32, 32)
_WAVE = {"conv_dim": (16, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
ZOO: dict[str, Callable[[], Model]] = {
    **{name: _timm(name) for name in (
        "resnet18", "resnext26ts", "seresnet18", "res2net50_14w_8s", "resnest14d", "regnety_002",
        "efficientnet_b0", "tf_efficientnetv2_b0", "mobilenetv4_conv_small", "ghostnet_050",
        "mixnet_s", "rexnet_100", "repvgg_a0", "dla34", "convnextv2_atto", "poolformer_s12",
        "edgenext_xx_small", "efficientvit_b0", "repvit_m0_9", "lcnet_035",
    )},
    "mobilevit_xxs": _timm("mobilevit_xxs", 2),
    "pvt_v2_b0": _timm("pvt_v2_b0", 0, 64),
    "focalnet_tiny_srf": _timm("focalnet_tiny_srf", 0),
    "inception_next_atto": _timm("inception_next_atto", 0),
    "fastvit_t8": _timm("fastvit_t8", 0),
    "vit_tiny": _timm("vit_tiny_patch16_224", 0, img_size=32, depth=1),
    "gmlp_ti16": _timm("gmlp_ti16_224", 0, img_size=32),
    "levit_128s": _timm("levit_conv_128s", 0, 64, img_size=64),
    "alexnet": _torchvision("alexnet", 6, 64),
    "vgg11_bn": _torchvision("vgg11_bn", 8),
    "squeezenet1_1": _torchvision("squeezenet1_1", 6),
    "densenet121": _torchvision("densenet121", 6),
    "shufflenet_v2": _torchvision("shufflenet_v2_x0_5", 3),
    "mobilenet_v2": _torchvision("mobilenet_v2", 4),
    "mobilenet_v3_small": _torchvision("mobilenet_v3_small", 3),
    "mnasnet0_5": _torchvision("mnasnet0_5", 9),
    "convnext_tiny": _torchvision("convnext_tiny", 3),
    "swin_t": _torchvision("swin_t", 3, 28),
    "bert": _text("bert", **_MLP),
    "roberta": _text("roberta", **_MLP),
    "distilbert": _text("distilbert", hidden_dim=64),
    "albert": _text("albert", embedding_size=16, **_MLP),
    "electra": _text("electra", embedding_size=16, **_MLP),
    "gpt2": _text("gpt2"),
    "llama": _text("llama", **_MLP),
    "t5": _text("t5", d_ff=64, d_kv=16),
    "whisper": _signal(
        "whisper", "input_features", (1, 80, 32), encoder_ffn_dim=64, max_source_positions=16,
        decoder_layers=0,
    ),
    "wav2vec2": _signal("wav2vec2", "input_values", (1, 200), num_conv_pos_embeddings=8, **_MLP, **_WAVE),
    "dinov2": _signal("dinov2", *_IMAGE, image_size=32, patch_size=8),
    "clip_vision": _signal("clip_vision_model", *_IMAGE, image_size=32, patch_size=8, **_MLP),
}  # fmt: skip


def exported(name: str) -> torch.export.ExportedProgram:
    torch.manual_seed(0)
    model, inputs = ZOO[name]()
    program = torch.export.export(without_zero_layers(model), inputs)
    # Some feature extractors run the stages that they do not return.
    program.graph.eliminate_dead_code()
    program.graph_module.recompile()
    return program
