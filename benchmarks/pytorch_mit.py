"""MIT-A on ResNet-18 in plain PyTorch: as the paper sets it up, and tuned for speed.

It crops and mirrors whole batches on the device, which is faster than a usual loader.
"""

import time
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

MARGIN = 0.5
PADDING = 4


def conv_norm(inputs: int, width: int, size: int, stride: int) -> nn.Module:
    conv = nn.Conv2d(inputs, width, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(width))


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        first, second = conv_norm(inputs, width, 3, stride), conv_norm(width, width, 3, 1)
        self.branch = nn.Sequential(first, nn.ReLU(inplace=True), second)
        self.shortcut = conv_norm(inputs, width, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.branch(x) + self.shortcut(x), inplace=True)


def resnet18_stages() -> nn.ModuleList:
    stages = [nn.Sequential(conv_norm(3, 64, 3, 1), nn.ReLU(inplace=True))]
    for inputs, width in ((64, 64), (64, 128), (128, 256), (256, 512)):
        stages.append(nn.Sequential(Block(inputs, width, width // inputs), Block(width, width, 1)))
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10))
    return nn.ModuleList([*stages, head])


def has_bfloat16() -> bool:
    if torch.cuda.is_available():
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def draw_lambdas() -> tuple[float, float]:
    while True:
        first, second = (torch.rand(2) / 2).tolist()
        if 0.5 + first - second >= MARGIN:
            return 0.5 + first, second


def remixed(
    f1: Tensor, f2: Tensor, old: tuple[float, float], new: tuple[float, float]
) -> list[Tensor]:
    """Decouple two mixtures that have the λs `old`, and mix them with `new`."""
    return [torch.lerp(f2, f1, (lam - old[1]) / (old[0] - old[1])) for lam in new]


class PyTorchMit:
    """`tuned` takes one pass, channels last, and bfloat16 where the hardware has it."""

    def __init__(self, batch_size: int, tuned: bool) -> None:
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.tuned, self.is_half = tuned, tuned and has_bfloat16()
        self.layout = torch.channels_last if tuned else torch.contiguous_format
        torch.backends.cudnn.benchmark = tuned
        self.stages = resnet18_stages().to(self.device, memory_format=self.layout)
        self.optimizer = torch.optim.SGD(self.stages.parameters(), 0.001, 0.9, weight_decay=1e-4)
        self.images = torch.randint(256, (batch_size, 32, 32, 3), dtype=torch.uint8)
        self.labels = torch.randint(10, (batch_size,))

    def seconds_for(self, steps: int) -> float:
        started = time.perf_counter()
        for _ in range(steps):
            x, y = (part.to(self.device, non_blocking=True) for part in (self.images, self.labels))
            with torch.autocast(self.device.type, torch.bfloat16, self.is_half):
                loss = self.loss(self.augmented(x), y)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
        assert loss.isfinite()  # waits for the device
        return time.perf_counter() - started

    def augmented(self, images: Tensor) -> Tensor:
        count, place = len(images), {"device": self.device}
        top, left = torch.randint(2 * PADDING + 1, (2, count, 1, 1), **place)
        pixels = torch.arange(32, **place)
        columns = torch.where(torch.rand(count, 1, 1, **place) < 0.5, 31 - pixels, pixels)
        padded = functional.pad(images, (0, 0, *[PADDING] * 4))
        rows = torch.arange(count, **place)[:, None, None]
        cropped = padded[rows, top + pixels[:, None], left + columns]
        return ((cropped - 120.0) / 64).permute(0, 3, 1, 2).contiguous(memory_format=self.layout)

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        if self.tuned:
            pair, labels = x.chunk(2), y
        else:
            order = torch.randperm(len(x), device=self.device)
            pair, labels = (x, x[order]), torch.cat([y, y[order]])
        lambdas = unmixed = (1.0, 0.0)
        for stage in self.stages:
            before, lambdas = lambdas, draw_lambdas()
            mixed = remixed(*pair, before, lambdas)
            pair = stage(torch.cat(mixed)).chunk(2) if self.tuned else list(map(stage, mixed))
        logits = remixed(pair[0].float(), pair[1].float(), lambdas, unmixed)
        return functional.cross_entropy(torch.cat(logits), labels)

    def facts(self) -> dict[str, Any]:
        precision = "mixed_bfloat16" if self.is_half else "float32"
        return {"device": self.device.type, "precision": precision, "torch": torch.__version__}

    def device_peak(self) -> int | None:
        return torch.cuda.max_memory_allocated() if self.device.type == "cuda" else None
