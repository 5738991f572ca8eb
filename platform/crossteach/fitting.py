"""The defaults that follow from the data: how large its images are shown, and for how long it trains."""

from dataclasses import replace

import numpy as np

from crossteach_trainers.config import AdaptConfig, DataConfig, StageConfig
from crossteach_trainers.data.dataset import Dataset

SOURCE_EPOCHS, TARGET_EPOCHS = 9, 12
SMALL_PERCENTILE, WANTED_PIXELS = 20, 16  # two cells of the finest map
MOST_ZOOM, MOST_CROP = 2, 1.25  # in default sizes. The crop keeps a step within about twice its usual time.


def small_side(source: Dataset, config: DataConfig) -> float:
    """In pixels at training size, a fifth of the boxes are smaller than this."""
    from crossteach_trainers.data.geometry import box_sides  # it imports torch, which `prepare` does without

    sides = np.sqrt(box_sides(source, config).prod(1))
    return float(np.percentile(sides, SMALL_PERCENTILE)) if len(sides) else np.inf


def fit_size(config: DataConfig, source: Dataset) -> DataConfig:
    """Larger for small objects, though not beyond the images' own size."""
    wanted = config.size * min(WANTED_PIXELS / max(small_side(source, config), 1), MOST_ZOOM)
    size = 32 * round(min(wanted, float(np.median(source.sizes().max(1)))) / 32)
    crop = config.crop or 32 * round(config.size * MOST_CROP / 32)
    return replace(config, size=size, crop=crop) if size > config.size else config


def fit_burn_in(burn_in: StageConfig, batch: int, source: Dataset) -> StageConfig:
    """A large source has more to teach than the usual steps can show."""
    return replace(burn_in, steps=min(2 * burn_in.steps, max(SOURCE_EPOCHS * len(source) // batch, burn_in.steps)))


def fit_adaptation(adapt: AdaptConfig, batch: int, target: Dataset) -> AdaptConfig:
    """A small target has little more to teach after a few epochs."""
    return replace(adapt, steps=min(adapt.steps, max(TARGET_EPOCHS * len(target) // batch, adapt.steps // 3)))
