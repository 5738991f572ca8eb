"""The papers' experiments as recipes. `NAME:VARIANT` is a baseline or an ablation of one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crossteach_trainers.errors import UserError, suggest

from .reading import read_yaml
from .settings import RECIPES, Settings, flatten


@dataclass(frozen=True)
class Recipe:
    about: str
    settings: Settings
    variants: dict[str, Settings]
    images: dict[str, int]  # how many the paper had in each dataset

    def unlike_the_paper(self, counts: dict[str, int]) -> list[str]:
        return [
            f"{name} has {counts.get(name, 0):,} images where the paper had {expected:,}, so scores are not comparable."
            for name, expected in self.images.items()
            if counts.get(name, 0) != expected
        ]


def _read(file: Path) -> Recipe:
    content = read_yaml(file)
    parts = [_read(RECIPES / "parts" / f"{name}.yaml") for name in content.pop("extends", [])]
    variants = {name: flatten(changes) for name, changes in content.pop("variants", {}).items()}
    images = {name: int(count) for name, count in content.pop("images", {}).items()}
    about = content.pop("about", "")
    parts.append(Recipe(about, flatten(content), variants, images))
    merged = (
        {k: v for part in parts for k, v in getattr(part, field).items()}
        for field in ("settings", "variants", "images")
    )
    return Recipe(about, *merged)


def _files() -> dict[str, Path]:
    return {file.stem: file for file in sorted((RECIPES / "papers").glob("*.yaml"), key=lambda file: file.stem)}


def find_recipe(full_name: str) -> Recipe:
    """With the variant, if one is named, applied to its settings."""
    name, _, variant = full_name.partition(":")
    if name not in (files := _files()):
        raise UserError(f"There is no recipe {name!r}. `crossteach recipes` lists them.{suggest(name, files)}")
    recipe = _read(files[name])
    if variant and variant not in recipe.variants:
        raise UserError(f"{name} has no variant {variant!r}. It has: {', '.join(recipe.variants)}.")
    return Recipe(recipe.about, recipe.settings | recipe.variants.get(variant, {}), recipe.variants, recipe.images)


def recipes(name: str | None = None) -> dict[str, Any]:
    """Every recipe with its variants or, given a name, that one's settings."""
    if name is not None:
        # With its own name, so that as an experiment file it too stands in place of the hardware's defaults.
        return {"recipe": name, **dict(sorted(find_recipe(name).settings.items()))}
    found = {name: _read(file) for name, file in _files().items()}
    return {name: {"about": recipe.about, "variants": list(recipe.variants)} for name, recipe in found.items()}
