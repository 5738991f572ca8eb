"""Seeded inputs on which the papers' released code was run. `trainers/test_releases.py` holds what it gave."""

import numpy as np
import torch

from crossteach_trainers.structures import Boxes

CLASSES, SIDE = 3, 128
ANCHORS = [[[10, 13], [16, 30], [33, 23]], [[30, 61], [62, 45], [59, 119]], [[116, 90], [156, 198], [373, 326]]]


def draws(seed):
    """`RandomState` is the one generator whose values are frozen across versions."""
    random = np.random.RandomState(seed)
    return lambda *shape, low=0.0, high=1.0: torch.from_numpy(random.uniform(low, high, shape)).float()


def labelled(images, count, seed=0):
    draw = draws(seed)
    corner = draw(images, count, 2, high=SIDE - 20)
    xyxy = torch.cat([corner, (corner + draw(images, count, 2, low=6, high=100)).clamp(max=SIDE)], -1)
    labels = draw(images, count, high=CLASSES).long()
    return Boxes(xyxy, labels, draw(images, count, low=0.2), draw(images, count) < 0.8)


def maps(images, channels, seed, low=-3.0, high=3.0):
    draw = draws(seed)
    return [draw(images, channels, SIDE // stride, SIDE // stride, low=low, high=high) for stride in (8, 16, 32)]


def detections(images=12, seed=5):
    """For each image: its boxes and labels, then found boxes, labels and scores."""
    draw = draws(seed)
    for _ in range(images):
        corner = (torch.arange(6)[:, None] * torch.tensor([100, 0]) + draw(6, 2, low=10, high=40)).round()
        truth = torch.cat([corner, corner + draw(6, 2, low=20, high=50).round()], -1)
        labels = draw(6, high=CLASSES).long()
        source = draw(9, high=6).long()
        found = truth[source] + draw(9, 4, low=-6, high=6)
        guessed = torch.where(draw(9) < 0.8, labels[source], draw(9, high=CLASSES).long())
        yield truth, labels, found, guessed, draw(9).sort(descending=True).values
