"""Pretrained models from Hugging Face, with inputs to calibrate on and others to measure on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

Calls = list[tuple[torch.Tensor, ...]]
TOKENS = 16
SENTENCES = """The kettle is boiling in the kitchen.
Turn the hallway lights off at ten.
A small dog ran across the wet road.
How long does the battery last in winter?
She paid the invoice two days late.
Play something quiet while I read.
The train to the coast leaves every hour.
Nobody expected the bridge to be closed.
Is it going to rain this afternoon, or can I hang the washing out?
He planted beans along the south wall.
The meeting has moved to Thursday morning.
Set a timer for twelve minutes.
My neighbour repairs old bicycles for fun.
Where did I leave the spare keys?
Snow covered the fields overnight.
This soup needs more salt and a little lemon.
The library closes early on Sundays.
Call the dentist and ask for a later appointment.""".splitlines()


class _Hidden(nn.Module):
    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.encoder(*inputs)[0]


def minilm(layers: int = 2) -> tuple[nn.Module, Calls, Calls]:
    """From token ids and the mask."""
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = AutoModel.from_pretrained(name, num_hidden_layers=layers, add_pooling_layer=False)
    tokens = AutoTokenizer.from_pretrained(name)(
        SENTENCES, padding="max_length", truncation=True, max_length=TOKENS, return_tensors="pt"
    )
    calls = list(zip(*(tokens[key].int().split(1) for key in ("input_ids", "attention_mask"))))
    return _Hidden(model), calls[:10], calls[10:]


def whisper(seconds: int = 2) -> tuple[nn.Module, Calls, Calls]:
    """The whole encoder, on gliding tones in noise."""
    from transformers import WhisperFeatureExtractor, WhisperModel

    name, frames = "openai/whisper-tiny", 100 * seconds
    encoder = WhisperModel.from_pretrained(name).encoder
    encoder.embed_positions = nn.Embedding.from_pretrained(
        encoder.embed_positions.weight[: frames // 2]
    )
    encoder.config.max_source_positions = frames // 2
    features, time = (
        WhisperFeatureExtractor.from_pretrained(name),
        torch.arange(frames * 160) / 16000,
    )

    def sound() -> tuple[torch.Tensor]:
        pitch, glide, beat = torch.rand(3) * torch.tensor([150, 60, 4]) + torch.tensor([90, -30, 2])
        phase = 2 * torch.pi * (pitch + glide * time) * time
        voice = sum(torch.rand(()) * (k * phase).sin() / k for k in range(1, 20))
        wave = 0.1 * voice * (beat * torch.pi * time).sin() ** 2 + 0.003 * torch.randn_like(time)
        mel = features(wave.numpy(), sampling_rate=16000, return_tensors="pt").input_features
        return (mel[..., :frames].contiguous(),)

    calls = [sound() for _ in range(12)]
    return _Hidden(encoder), calls[:8], calls[8:]


def _photographs(size: int = 224, seen: int = 10, unseen: int = 6) -> tuple[Calls, Calls]:
    """Crops of scikit-learn's two photographs."""
    from sklearn.datasets import load_sample_images
    from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
    from torchvision import transforms

    steps = transforms.Compose([
        transforms.ToTensor(), transforms.RandomResizedCrop(size, (0.2, 1)),
        transforms.Normalize(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD),
    ])  # fmt: skip
    images = load_sample_images().images
    calls = [(steps(images[at % 2].copy())[None],) for at in range(seen + unseen)]
    return calls[:seen], calls[seen:]


def classifier(name: str, **crops: int) -> tuple[nn.Module, Calls, Calls]:
    import timm

    return timm.create_model(f"hf-hub:timm/{name}", pretrained=True), *_photographs(**crops)


def resnet() -> tuple[nn.Module, Calls, Calls]:
    return classifier("resnet18.a1_in1k")


def dinov2() -> tuple[nn.Module, Calls, Calls]:
    from transformers import AutoModel

    return _Hidden(AutoModel.from_pretrained("facebook/dinov2-small")), *_photographs()


MODELS: dict[str, Callable[[], tuple[nn.Module, Calls, Calls]]] = {
    "minilm": minilm,
    "whisper": whisper,
    "resnet": resnet,
}
