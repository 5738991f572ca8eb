"""What to make of a target image in which the teacher finds nothing."""

from typing import Any

import torch
from torch import Tensor, nn

from ..engine import collectives
from ..ops.sampling import uniform
from ..structures import Boxes, View

RATE = 0.1  # at which the share follows each step's
PATIENCE = 0.25  # the share of the steps in which all are ignored, while the teacher learns the target's appearance


class EmptyImages(nn.Module):
    """As many of them are background as there are images with a pseudo-label, and the rest are ignored.

    If all were background, a teacher that is nearly blind to the target would go wholly blind. If none were,
    nothing would keep false boxes from spreading over the images that really are empty.
    """

    share: Tensor  # of recent images that had a pseudo-label
    labelled: Tensor  # such images, in the step so far

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("share", torch.zeros(()))
        self.register_buffer("labelled", torch.zeros(()), persistent=False)

    def forward(self, pseudo: View, progress: float) -> View:
        labelled = pseudo.boxes.valid.any(1, keepdim=True)
        self.labelled += labelled.sum()
        background = (uniform(pseudo.seeds, 1, use=7) * (1 - self.share) < self.share) & (progress >= PATIENCE)
        ignored = ~(labelled | background)
        whole = Boxes(pseudo.extent[:, None], ignored.long(), ignored.float(), ignored)
        return pseudo._replace(ignored=pseudo.ignored.joined(whole))

    def update(self, batch: int) -> None:
        """Called once after each good step, with its images over all workers."""
        self.share.lerp_(collectives.total(self.labelled) / batch, RATE)
        self.labelled.zero_()

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        state.setdefault(f"{prefix}share", self.share)  # a checkpoint of format 1 has none
        super()._load_from_state_dict(state, prefix, *rest)
