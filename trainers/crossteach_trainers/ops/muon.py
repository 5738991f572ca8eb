"""Muon (Jordan et al., 2024): a layer moves by its momentum with every singular value set near 1."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

QUINTIC, ITERATIONS = (3.4445, -4.775, 2.0315), 5
ADAMW_SIZE = 0.2  # the root mean square of AdamW's steps, in rates. With the same, one rate serves both.


def orthogonalised(matrices: Tensor) -> Tensor:
    """[B, m, n], by Newton and Schulz's iteration, which leaves singular values between about 0.7 and 1.2."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    a, b, c = QUINTIC
    x: Tensor = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.AdamW):
    """AdamW, but for the groups with `orthogonal`: the type to compute in. torch's own Muon takes no convolutions."""

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            alike = defaultdict(list)
            for parameter in group["params"] if "orthogonal" in group else ():
                if parameter.grad is not None:
                    alike[parameter.shape].append(parameter)
            for parameters in alike.values():
                self._move(parameters, group)
        super().step()

    def _move(self, parameters: list[Any], group: dict[str, Any]) -> None:
        """Their gradients are used up, so that AdamW passes them by."""
        gradients, momentum = [parameter.grad for parameter in parameters], group["betas"][0]
        for parameter in parameters:
            parameter.grad = None
            if not self.state[parameter]:
                self.state[parameter]["momentum"] = torch.zeros_like(parameter)
        means = [self.state[parameter]["momentum"] for parameter in parameters]
        torch._foreach_lerp_(means, gradients, 1 - momentum)
        torch._foreach_lerp_(gradients, means, momentum)  # Nesterov's look ahead
        stacked = torch.stack([each.movedim(1, -1) for each in gradients])  # in the order of their memory
        steps = orthogonalised(stacked.flatten(2).to(group["orthogonal"]))
        size = ADAMW_SIZE * max(steps.shape[1:]) ** 0.5
        torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_add_(parameters, steps.reshape_as(stacked).movedim(-1, 2).unbind(), alpha=-group["lr"] * size)
