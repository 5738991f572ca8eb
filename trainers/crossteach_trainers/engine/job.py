"""All that a worker needs to know, as plain values. Importing this module does not import torch."""

from dataclasses import dataclass

from ..config import Config
from ..data.dataset import DataRef

# Files in a run's folder.
START = "start.safetensors"  # the untrained detector, so that workers download nothing
BURN_IN = "burn_in.safetensors"
TARGET_BN = "target_bn.safetensors"  # the burn-in with the target's statistics
LEADER = "leader.safetensors"  # the best teacher so far, while the run lasts
FINAL = "final.safetensors"  # the last teacher, if another model is delivered
MODEL = "model.safetensors"
CHECKPOINTS = "checkpoints"


@dataclass(frozen=True)
class Job:
    config: Config
    classes: tuple[str, ...]
    source: DataRef
    source_val: DataRef
    target: DataRef
    target_val: DataRef | None
    out: str
    cache: str | None = None  # where burn-ins are shared between runs

    @property
    def on_target_alone(self) -> bool:
        return self.config.method == "oracle" and not self.config.oracle.with_source

    @property
    def labelled(self) -> DataRef:
        """What burn-in learns from."""
        return self.target if self.on_target_alone else self.source
