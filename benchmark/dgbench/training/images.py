"""Decoding, augmenting and normalising a batch of image files."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch

from dgbench.api.images import MEAN, STD, Images


def load(images: Images, device: torch.device, seed: int | None = None) -> torch.Tensor:
    """With a seed, the images are augmented, and the result depends on nothing else."""
    transform = _transform(images.size, augmented=images.augment and seed is not None)
    with torch.random.fork_rng(devices=[]):  # torchvision draws from the global generator
        torch.default_generator.manual_seed(seed or 0)
        pixels = np.stack([np.asarray(transform(image)) for image in images.decoded()])
    x = torch.from_numpy(pixels).to(device).permute(0, 3, 1, 2).contiguous()
    mean, std = (torch.tensor(each, device=device)[:, None, None] for each in (MEAN, STD))
    return x.float().div_(255).sub_(mean).div_(std)


@cache
def _transform(size: int, augmented: bool) -> Callable[[Any], Any]:
    from torchvision import transforms  # slow to import, and needed for images alone

    steps = [transforms.Resize((size, size))]
    if augmented:
        steps = [
            transforms.RandomResizedCrop(size, scale=(0.7, 1.0)),
            transforms.RandomHorizontalFlip(),
            transforms.ColorJitter(0.3, 0.3, 0.3, 0.3),
            transforms.RandomGrayscale(0.1),
        ]
    composed: Callable[[Any], Any] = transforms.Compose(steps)
    return composed
