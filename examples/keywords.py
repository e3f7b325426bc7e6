"""A keyword model from the waveform to a .pte: frames, DFT, mel filters, log and a small CNN.

python examples/keywords.py [FOLDER] [--target ethos-u55-128]

FOLDER has one folder for each word, with WAV files of one second at 16 kHz, as Speech Commands does.
Without it, the model learns eight made-up words from a vowel synthesizer.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import torch
from torch import nn

RATE, FRAME, HOP, BANDS = 16_000, 480, 320, 32
#: The first two formants of five vowels, in Hz.
VOWELS = {"a": (730, 1090), "e": (530, 1840), "i": (270, 2290), "o": (570, 840), "u": (300, 870)}
WORDS = "aia", "aea", "oi", "oe", "ui", "iu", "iou", "eoa"


class LogMel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        hertz = torch.fft.rfftfreq(FRAME, 1 / RATE)[: FRAME // 4]
        angles = 2 * torch.pi * torch.arange(FRAME)[:, None] * hertz / RATE
        window = torch.hann_window(FRAME)[:, None]
        self.register_buffer("cosines", window * angles.cos())
        self.register_buffer("sines", window * angles.sin())
        mels = (1 + hertz / 700).log()
        centres = torch.linspace(mels[2], mels[-1], BANDS)
        distances = (mels[:, None] - centres).abs() / (centres[1] - centres[0])
        self.register_buffer("filters", (1 - distances).clamp(min=0))

    def forward(self, sound: torch.Tensor) -> torch.Tensor:
        frames = sound.unfold(-1, FRAME, HOP)
        real, imaginary = frames @ self.cosines, frames @ self.sines
        power = real * real + imaginary * imaginary
        return (power @ self.filters + 0.01).log()


class Keywords(nn.Module):
    def __init__(self, words: int) -> None:
        super().__init__()

        def block(inputs: int, outputs: int, stride: int) -> nn.Module:
            convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
            return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())

        self.features = LogMel()
        self.cnn = nn.Sequential(
            block(1, 16, 2), block(16, 32, 2), block(32, 32, 1), block(32, 48, 2),
            nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(48, words),
        )  # fmt: skip

    def forward(self, sound: torch.Tensor) -> torch.Tensor:
        return self.cnn(self.features(sound)[:, None])


def spoken(word: str) -> torch.Tensor:
    """By a random voice, at a random time and loudness, in noise."""
    pitch, size, start, length, loudness, noise = torch.rand(6)
    time = (torch.arange(RATE) / RATE - 0.3 * start) / (0.45 + 0.25 * length)
    targets = torch.tensor([VOWELS[vowel] for vowel in word]) * (0.9 + 0.25 * size)
    targets = targets * (1 + 0.06 * torch.randn(targets.shape))
    formants = [np.interp(time, np.linspace(0.15, 0.85, len(word)), own) for own in targets.T]
    harmonics = (90 + 130 * pitch) * torch.arange(1, 30)[:, None]
    gains = sum(1 / (1 + ((harmonics - torch.tensor(f).float()) / 90) ** 2) for f in formants)
    voice = (gains * (2 * torch.pi * harmonics * torch.arange(RATE) / RATE).sin()).sum(0)
    voice *= (torch.pi * time.clamp(0, 1)).sin().abs().sqrt() / voice.abs().max()
    return 0.1 * 8**loudness * voice + 0.002 * 20**noise * torch.randn(RATE)


def recorded(file: Path) -> torch.Tensor:
    with wave.open(str(file)) as sound:
        if sound.getparams()[:3] != (1, 2, RATE):
            sys.exit(f"{file}: it must be mono, of 16 bits, and at {RATE} Hz")
        samples = np.frombuffer(sound.readframes(RATE), "<i2") / 2**15
    return torch.tensor(np.pad(samples, (0, RATE - len(samples)))).float()


def data_set(folder: Path | None) -> tuple[torch.Tensor, torch.Tensor]:
    if folder:
        words = sorted(path for path in folder.iterdir() if any(path.glob("*.wav")))
        sounds = [[recorded(file) for file in sorted(word.glob("*.wav"))] for word in words]
    else:
        sounds = [[spoken(word) for _ in range(300)] for word in WORDS]
    labels = torch.tensor([number for number, own in enumerate(sounds) for _ in own])
    order = torch.randperm(len(labels))
    return torch.stack([sound for own in sounds for sound in own])[order], labels[order]


def trained(sounds: torch.Tensor, labels: torch.Tensor, steps: int = 600) -> Keywords:
    model = Keywords(int(labels.max()) + 1)
    features, optimizer = model.features(sounds)[:, None], torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)
    for batch in torch.randint(len(labels), (steps, 64)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model.cnn(features[batch]), labels[batch]).backward()
        optimizer.step()
        schedule.step()
    return model.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--target", default="ethos-u55-128")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    sounds, labels = data_set(arguments.folder)
    # The search is judged on one part, so the figure that counts comes from another.
    sizes = [len(labels) // 8, len(labels) // 4]
    parts = zip(*(t.split([*sizes, len(labels) - sum(sizes)]) for t in (sounds, labels)))
    for name, part in zip(("validation", "test", "training"), parts):
        np.savez(f"{name}.npz", sound=part[0], labels=part[1])
    model = trained(*part)
    torch.export.save(torch.export.export(model, (sounds[:1].clone(),)), "keywords.pt2")
    np.save("calibration.npy", part[0][:128])
    for command in (
        f"lower keywords.pt2 --target {arguments.target} --calibrate calibration.npy --fix "
        "--inputs validation.npz --labels validation.npz --max-drop 0.5%",
        "accuracy keywords.pt2 keywords.pte --inputs test.npz --labels test.npz",
    ):
        print(f"$ graphlint {command}", flush=True)
        subprocess.run([sys.executable, "-m", "graphlint", *command.split()], check=True)


if __name__ == "__main__":
    main()
