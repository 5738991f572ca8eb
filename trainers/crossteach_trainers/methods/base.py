"""What all methods share: a student, and a teacher that is its moving average."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from ..config import Config, StageConfig, StrongConfig
from ..detectors.base import Detector
from ..engine import collectives
from ..ops.ema import ema_update
from ..structures import Batch, Features, ScoreScale, Terms, View
from .batch_norm import batch_norms, observing, running_statistics

STATISTICS_RATE = 0.95  # how much of its BatchNorm statistics the teacher keeps at each target batch


class Method(nn.Module, ABC):
    """The only thing wrapped in DDP, and the only model state in a checkpoint."""

    uses_target: ClassVar[bool] = True
    needs_dense: ClassVar[bool] = False  # whether it needs a `DenseDetector`
    joins_domains: ClassVar[bool] = False  # whether it learns the target's appearance without its statistics

    def __init__(self, detector: Detector, config: Config, stage: StageConfig, scale: ScoreScale) -> None:
        """Student and teacher both start as `detector`. `scale` says what its scores mean."""
        super().__init__()
        self.config, self.stage = config, stage
        self.student = copy.deepcopy(detector)
        self.teacher = copy.deepcopy(detector).requires_grad_(False)
        self._student_norms, self._teacher_norms = batch_norms(self.student), batch_norms(self.teacher)
        self._observed: list[dict[nn.BatchNorm2d, tuple[Tensor, Tensor]]] = []  # for each part of the step
        self.pseudo_labels: Tensor | None = None  # [classes]: how many this step has used on this worker
        self.train()

    @classmethod
    def burn_in(cls, config: Config) -> type["Method"]:
        """What trains the detector first. Any modules that it shares with this method by name are carried over."""
        from .supervised import SourceOnly

        return SourceOnly

    @classmethod
    def target_view(cls, config: Config) -> StrongConfig:
        """The student's view of target images."""
        return config.strong

    def before_step(self) -> None:
        """A step is one or, with accumulation, several calls of `forward`."""
        self._observed, self.pseudo_labels = [], None

    @abstractmethod
    def forward(self, batch: Batch, progress: float) -> Terms:
        """The step's loss terms. `progress` is the share of the stage done once this step is."""

    @torch.no_grad()
    def after_step(self, progress: float) -> None:
        """Move the teacher."""
        parts = [[statistic for pair in part.values() for statistic in pair] for part in self._observed]
        observed = [torch.stack(each).mean(0) if len(each) > 1 else each[0] for each in zip(*parts, strict=True)]
        if self.stage.batch_norm != "frozen":
            collectives.average_in_place(running_statistics(self._student_norms) + observed)
        own = running_statistics(self._observed[0] if self._observed else [])
        ema_update(own, observed, STATISTICS_RATE)
        apart = set(own)
        averages, values = zip(*(pair for pair in self._twins if pair[0] not in apart), strict=True)
        ema_update(list(averages), list(values), self.stage.ema_rate)

    @cached_property
    def _twins(self) -> list[tuple[Tensor, Tensor]]:
        """Each of the teacher's tensors with the student's. Listed once, after the move to the device."""
        teacher, student = ([*net.parameters(), *net.buffers()] for net in (self.teacher, self.student))
        return list(zip(teacher, student, strict=True))

    @property
    def deployed(self) -> Detector:
        """The network that is scored and shipped."""
        return self.teacher

    def extra_state(self) -> dict[str, Tensor]:
        """All but the two networks."""
        return {
            name: value for name, value in self.state_dict().items() if not name.startswith(("student.", "teacher."))
        }

    def class_metrics(self) -> dict[str, Tensor]:
        """Values [classes] to track, the same on every worker."""
        return {}

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.teacher.eval()
        if self.stage.batch_norm == "frozen":
            for layer in self._student_norms:
                layer.eval()
        return self

    @contextmanager
    def teaching(self) -> Iterator[None]:
        """Wrap the teacher's pass over the weak target view, so that its statistics can follow that view."""
        following = self._teacher_norms if self.stage.batch_norm == "target" else []
        with torch.no_grad(), observing(following) as seen:
            self._observed.append(seen)
            yield

    def student_features(self, source: View, target: View) -> tuple[Features, Features]:
        if self.stage.batch_norm != "mixed":
            return self.student.features(source.images), self.student.features(target.images)
        both, cut = self.student.features(torch.cat([source.images, target.images])), len(source.images)
        first, second = (
            Features(*([x[part] for x in maps] for maps in both)) for part in (slice(cut), slice(cut, None))
        )
        return first, second

    def count_pseudo_labels(self, labels: Tensor, valid: Tensor) -> None:
        if self.pseudo_labels is None:
            self.pseudo_labels = torch.zeros(len(self.student.spec.classes), device=labels.device)
        self.pseudo_labels.index_add_(0, labels.flatten(), valid.flatten().float())
