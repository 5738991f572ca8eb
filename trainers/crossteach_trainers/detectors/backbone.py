"""Any timm model as maps at given strides."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import UserError, suggest

STRIDES = (8, 16, 32)
# What makes each family of transformers accept any image size.
ANY_SIZE = {"dynamic_img_size": True, "dynamic_img_pad": True, "strict_img_size": False}


class Backbone(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, name: str, pretrained: bool, strides: Sequence[int] = STRIDES) -> None:
        super().__init__()
        self.strides = strides
        self.pooled = "vgg" in name  # timm ends VGG's stages before their pooling, and the papers read them after it
        self.network = _create(name, pretrained)
        self.reductions: list[int] = self.network.feature_info.reduction()
        self.stage_channels: list[int] = self.network.feature_info.channels()
        # For each stride, the deepest stage that is nearest to it. `forward` resamples the rest of the way.
        stages = range(len(self.reductions))
        wanted = [stride / 2 if self.pooled else stride for stride in strides]
        self.taken = [min(stages, key=lambda i: (abs(math.log(self.reductions[i] / s)), -i)) for s in wanted]
        self.channels = [self.stage_channels[i] for i in self.taken]
        for statistic in ("mean", "std"):
            self.register_buffer(statistic, torch.tensor(self.network.pretrained_cfg[statistic]).view(1, 3, 1, 1))
        try:
            used = set(self._parameters_behind(self.taken))
        except (AssertionError, RuntimeError) as error:
            raise UserError(f"The backbone {name} takes images of one size only ({error}). Choose another.") from error
        for parameter in self.parameters():  # DDP would wait for ever on an unused one
            parameter.requires_grad_(parameter in used)
        if pretrained:
            self._check_loaded(name)

    def _check_loaded(self, name: str) -> None:
        """timm leaves a weight random if the file lacks it. Such a weight differs between two loads."""
        with torch.random.fork_rng(devices=[]):
            again = _create(name, pretrained=True).state_dict()
        for key, weight in self.network.named_parameters():
            if weight.requires_grad and not torch.equal(weight, again[key]):
                raise UserError(f"Could not load the backbone {name}: its published weights lack {key}.")

    def _stages(self, images: Tensor) -> list[Tensor]:
        maps: list[Tensor] = self.network((images - self.mean) / self.std)
        if getattr(self.network, "output_fmt", None) == "NHWC":
            return [stage.permute(0, 3, 1, 2) for stage in maps]
        return maps

    def forward(self, images: Tensor) -> list[Tensor]:
        stages = self._stages(images)
        maps = [F.max_pool2d(stages[i], 2) if self.pooled else stages[i] for i in self.taken]
        sizes = [(images.shape[2] // stride, images.shape[3] // stride) for stride in self.strides]
        return [
            level if level.shape[2:] == size else F.interpolate(level, size, mode="bilinear")
            for level, size in zip(maps, sizes, strict=True)
        ]

    def early_parameters(self, stride: int) -> list[nn.Parameter]:
        return self._parameters_behind([i for i, reduction in enumerate(self.reductions) if reduction <= stride])

    @torch.enable_grad()
    def _parameters_behind(self, stages: list[int]) -> list[nn.Parameter]:
        learning = [parameter for parameter in self.parameters() if parameter.requires_grad]
        if not stages or not learning:
            return []
        was_training = self.training
        maps = self.eval()._stages(self.mean.new_zeros(1, 3, 64, 96))
        self.train(was_training)
        gradients = torch.autograd.grad([maps[i].sum() for i in stages], learning, allow_unused=True)
        return [parameter for parameter, gradient in zip(learning, gradients, strict=True) if gradient is not None]


def _downloaded(name: str) -> dict[str, Any] | None:
    """Where the weights are, if an earlier run fetched them. timm would ask the hub about them every time."""
    import timm
    from huggingface_hub import try_to_load_from_cache

    repository = getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None)
    file = try_to_load_from_cache(repository, "model.safetensors") if repository else None
    return {"file": file, "custom_load": False} if isinstance(file, str) else None


def _create(name: str, pretrained: bool) -> Any:
    import timm  # it takes a second, and an Ultralytics network does without it

    name = name.removeprefix("timm/")
    architecture = name.split(".")[0]
    if not timm.is_model(architecture):
        raise UserError(f"model.backbone: timm has no model {name!r}.{suggest(architecture, timm.list_models())}")
    family = inspect.getmodule(timm.models.model_entrypoint(architecture))
    accepted = {
        parameter
        for _, member in inspect.getmembers(family, inspect.isclass)
        if hasattr(member, "forward_intermediates") and member.__module__ == getattr(family, "__name__", None)
        for parameter in inspect.signature(member).parameters
    }
    options = {option: value for option, value in ANY_SIZE.items() if option in accepted}
    try:
        overlay = _downloaded(name) if pretrained else None
        return timm.create_model(name, pretrained, pretrained_cfg_overlay=overlay, features_only=True, **options)
    except Exception as error:  # the hub's client, timm and safetensors each raise their own
        remedy = "Check the name and the connection, or set model.pretrained=false." if pretrained else ""
        raise UserError(f"Could not load the backbone {name}: {str(error).splitlines()[0]} {remedy}") from error
