"""A stage's checkpoints: the method, the optimizer and the step. Data needs no state."""

from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor

from ..errors import UserError
from ..methods.base import Method
from ..remote import Location
from ..tensor_files import DamagedFile, read_tensors, write_tensors

FORMAT = 2
KEPT = 2


@dataclass(frozen=True)
class Checkpoints:
    folder: Location
    stage: str
    method: Method
    optimizer: torch.optim.Optimizer
    scaler: torch.amp.GradScaler

    def save(self, step: int) -> Location:
        tensors = {f"method/{name}": tensor for name, tensor in self.method.state_dict().items()}
        for name, parameter in self.method.named_parameters():
            tensors |= {
                f"optimizer/{name}/{key}": value for key, value in self.optimizer.state.get(parameter, {}).items()
            }
        path = self.folder / f"{self.stage}-{step:08}.safetensors"
        write_tensors(path, "checkpoint", FORMAT, tensors, {"step": step, "scaler": self.scaler.state_dict()})
        earlier = sorted((file for file in self.folder.glob("*.safetensors") if file != path), key=_age)
        for stale in earlier[: max(0, len(earlier) + 1 - KEPT)]:
            stale.unlink()
        return path

    def restore(self) -> int:
        """Load the stage's newest whole checkpoint. Returns the steps done, 0 if there is none."""
        written: list[Location] = [*self.folder.glob(f"{self.stage}-*.safetensors")]
        for path in sorted(written, key=_age, reverse=True):
            try:
                tensors, about = read_tensors(path, "checkpoint", FORMAT)
            except DamagedFile:
                continue
            self._load(path, tensors)
            if about["scaler"]:
                self.scaler.load_state_dict(about["scaler"])
            return int(about["step"])
        return 0

    def _load(self, path: Location, tensors: dict[str, Tensor]) -> None:
        weights, moments = {}, defaultdict[str, dict[str, Tensor]](dict)
        for key, tensor in tensors.items():
            owner, name, *part = key.split("/")
            if owner == "method":
                weights[name] = tensor
            else:
                moments[name][part[0]] = tensor
        try:
            self.method.load_state_dict(weights)
        except RuntimeError as error:
            raise UserError(f"{path} is from another experiment: {str(error)[:300]}") from error
        for name, state in moments.items():
            parameter = self.method.get_parameter(name)
            # Fused optimizers need a parameter's moments in the parameter's own memory layout.
            self.optimizer.state[parameter] = {
                key: torch.empty_like(parameter).copy_(value)
                if key != "step"
                else value.to(parameter.device, copy=True)
                for key, value in state.items()
            }


def _age(path: Location) -> tuple[bool, str]:
    return not path.name.startswith("burn_in"), path.name
