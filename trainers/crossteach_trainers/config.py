"""Every setting of an experiment. Importing this module does not import torch.

A field's metadata holds its description and bounds: the platform validates against them, and
`docs/configuration.md` is generated from them. The defaults here are the CPU's.
"""

from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Literal, TypeVar

T = TypeVar("T")
BatchNorm = Literal["auto", "target", "separate", "mixed", "frozen"]
Precision = Literal["auto", "fp32", "bf16", "fp16"]
Rule = Literal["coco", "voc07", "voc", "yolov5"]
# The parts of a `Config` that say which network there is, and those that say how it is burnt in.
ARCHITECTURE = ("detector", "model", "fcos", "yolov5", "rcnn")
BURN_IN_SETTINGS = ("seed", "data", "strong", "optimizer", "burn_in")


def setting(default: T, description: str, **bounds: float) -> T:
    return field(default=default, metadata={"description": description, **bounds})


def share(default: T, description: str) -> T:
    return setting(default, description, ge=0, le=1)


@dataclass(frozen=True)
class ModelConfig:
    backbone: str = setting("resnet18.a1_in1k", "A timm model. Unused when `weights` is given.")
    pretrained: bool = setting(True, "Start the backbone from its published weights.")
    weights: str | None = setting(
        None, "An earlier run or, for `yolo` and `yolov5`, an Ultralytics model's name, `.yaml` or `.pt` file."
    )
    width: int = setting(64, "Channels of the neck and head on a timm backbone.", ge=16, multiple_of=16)


@dataclass(frozen=True)
class FcosConfig:
    levels: int = setting(3, "Pyramid levels from stride 8. 5 adds P6 and P7.", ge=3, le=5)
    tower_convs: int = setting(2, "Convolutions in each of the head's two towers.", ge=1)
    first_range: float = setting(32.0, "Largest box distance on the first level. It doubles with each level.", gt=0)
    center_radius: float = setting(1.5, "Positives lie this many strides from a box's centre. 0: anywhere in it.", ge=0)
    class_loss: Literal["varifocal", "focal"] = setting("varifocal", "`varifocal` is HT's supervised harmonious loss.")


@dataclass(frozen=True)
class YoloV5Config:
    gain: float = setting(16.0, "Multiplies the whole loss. YOLOv5 itself uses the batch size.", gt=0)
    object_gain: float | None = setting(0.5, "Of the objectness term. Unset: YOLOv5's (size / 640)².", gt=0)
    class_gain: float | None = setting(0.15, "Of the class term. Unset: YOLOv5's 0.5 × classes / 80.", gt=0)


@dataclass(frozen=True)
class RcnnConfig:
    strides: tuple[int, ...] = setting((8, 16, 32), "The maps' strides. With only one there is no feature pyramid.")
    anchors: tuple[float, ...] = setting((32.0, 72.0, 160.0), "Anchor sizes, shared out evenly over the strides.")
    proposals: int = setting(100, "Proposals kept for an image.", ge=8)
    regions: int = setting(48, "Regions sampled from an image in training.", ge=4)
    hidden: int = setting(256, "Width of the second stage.", ge=8)


@dataclass(frozen=True)
class DataConfig:
    size: int = setting(224, "An image's longer side, in pixels. Unless set, small objects raise it.", ge=64, le=4096)
    short_side: int | None = setting(
        None, "If set, the shorter side instead, with `size` as a cap on the longer.", ge=32
    )
    crop: int | None = setting(None, "If set, training sees a random part of an image, at most this wide.", ge=64)
    batch: int = setting(8, "Images per domain in a step, over all workers.", ge=1, le=4096)
    zoom: tuple[float, float] = setting((0.7, 1.4), "Range of the random zoom in both views.")
    flip: float = share(0.5, "Chance of a horizontal flip in both views.")
    source_view: Literal["strong", "weak", "both"] = setting("strong", "What the student sees of labelled images.")
    hold_out: float = setting(
        0.1, "Share of a source with no validation set that is held out, up to 500 images.", ge=0, le=0.5
    )


@dataclass(frozen=True)
class StrongConfig:
    jitter: float = share(0.8, "Chance of colour jitter.")
    jitter_strength: float = share(0.4, "Largest relative change of brightness, contrast and saturation.")
    hue: float = setting(0.1, "Largest hue shift, in turns.", ge=0, le=0.5)
    grey: float = share(0.2, "Chance of losing all colour.")
    blur: float = share(0.5, "Chance of Gaussian blur.")
    blur_sigma: float = setting(1.5, "The blur's largest deviation, in pixels.", ge=0.1, le=10)
    erase: tuple[float, ...] = setting((0.7, 0.5, 0.3), "The chance of each erased rectangle.")
    erase_area: float = setting(0.1, "A rectangle's largest share of the image.", ge=0.02, le=1)


@dataclass(frozen=True)
class OptimizerConfig:
    name: Literal["muon", "adamw", "sgd", "nesterov"] = setting(
        "adamw", "`muon` is AdamW, with Muon for the hidden layers above a timm backbone. `nesterov` is an SGD."
    )
    momentum: float = setting(0.9, "SGD's and Muon's momentum, and AdamW's first beta.", ge=0, lt=1)
    weight_decay: float = setting(0.05, "Applied to weights, not to biases or norms.", ge=0)
    backbone_share: float | None = setting(
        None, "Share of the rate for a pretrained timm backbone. Unset: less for small weights, unless SGD.", gt=0
    )
    clip_norm: float = setting(10.0, "Largest gradient norm.", gt=0)
    clip_value: float | None = setting(None, "If set, gradient values are clipped at this, and not the norm.", gt=0)


@dataclass(frozen=True)
class StageConfig:
    steps: int = setting(1200, "Optimizer steps. Unless set, a large source gets 9 epochs, up to twice this.", ge=0)
    lr: float = setting(1e-3, "Peak learning rate.", gt=0)
    schedule: Literal["cosine", "linear"] = setting("cosine", "How the learning rate falls.")
    final_lr: float = share(0.05, "Where it ends, as a share of `lr`. 1 keeps it constant.")
    warmup: float = share(0.05, "Share of the steps over which the learning rate rises.")
    freeze_stride: int = setting(0, "Pretrained layers up to this stride do not learn. 0 trains them all.", ge=0, le=32)
    ema: float | None = share(None, "The teacher's EMA rate. Unset: it averages over a twelfth of the steps.")
    batch_norm: BatchNorm = setting("separate", "`frozen` keeps the first BatchNorm statistics throughout.")

    @property
    def ema_rate(self) -> float:
        return self.ema if self.ema is not None else max(0.0, 1 - 12 / max(self.steps, 1))


@dataclass(frozen=True)
class AdaptConfig(StageConfig):
    steps: int = setting(1200, "Optimizer steps. Unless set, a small target gets 12 epochs, or a third of this.", ge=0)
    lr: float = setting(5e-4, "Peak learning rate.", gt=0)
    batch_norm: BatchNorm = setting(
        "auto", "Whose statistics are used: see [methods](methods.md#batchnorm-statistics)."
    )
    target_zoom: float | None = setting(
        None, "The target's [size](methods.md#the-targets-size), in `data.size`s. Unset: chosen.", ge=0.25, le=4
    )
    target_turn: int | None = setting(
        None,
        "Degrees clockwise that make target images [upright](methods.md#a-camera-on-its-side). Unset: chosen.",
        ge=0,
        le=270,
        multiple_of=90,
    )
    invert: bool | None = setting(
        None, "The teacher sees [negatives](methods.md#a-target-that-is-a-negative) of target images. Unset: chosen."
    )
    ramp: float = share(0.05, "Share of the steps over which the target losses rise from 0.")


@dataclass(frozen=True)
class PseudoConfig:
    threshold: float | None = share(None, "A pseudo-label's least score; VT's δ_0. Unset: calibrated on the source.")
    candidate_threshold: float | None = share(None, "A candidate's least score; VT's δ_t. Unset: calibrated too.")
    ignore_doubtful: bool = setting(True, "Candidates under the threshold are ignored regions, and not background.")
    weight: float = setting(0.5, "Weight of the loss on pseudo-labels.", ge=0)


@dataclass(frozen=True)
class BridgeConfig:
    restyle: float = share(0.5, "Chance that a source image takes a target image's appearance.")
    zoom: float = setting(1.3, "The student sees a target image up to this many times larger or smaller.", ge=1, le=4)


@dataclass(frozen=True)
class AtConfig:
    domain_weight: float = setting(0.1, "Weight of the discriminator's loss.", ge=0)
    reversal: float = setting(1.0, "Scale of the reversed gradient.", ge=0)


@dataclass(frozen=True)
class AldiConfig:
    mask: float = share(0.5, "Share of a target image's blocks that the student does not see.")
    block: int = setting(16, "A block's side, in pixels.", ge=1)


@dataclass(frozen=True)
class OracleConfig:
    with_source: bool = setting(True, "Share the source's burn-in and keep its loss. False: the target's labels alone.")


@dataclass(frozen=True)
class VtConfig:
    caps: bool = setting(True, "Adapt a threshold for each class. False: all stay at δ_0.")
    bins: int = setting(20, "M, the bins of the confidence histogram.", ge=2)
    edge: Literal["right", "left"] = setting("right", "Which edge of the fullest bin is Δ.")
    alpha: float | None = share(None, "α_t. Unset: 1 − 1/steps.")
    beta_start: float = share(0.5, "The annealing factor β at the first step.")
    beta_end: float = share(0.05, "β at the last step.")
    domain_weight: float = setting(0.1, "λ_d.", ge=0)
    reversal: float = setting(0.1, "Scale of the reversed gradient.", ge=0)
    instance: bool = setting(True, "Instance-level alignment.")
    saliency: bool = setting(True, "Target the instance-level alignment by saliency.")
    consensus: bool = setting(True, "Consensus between the two levels of discriminator.")
    align_burn_in: bool = setting(False, "Train the discriminators in burn-in too, which then reads the target.")


@dataclass(frozen=True)
class HtConfig:
    beta: float = share(0.5, "β in the harmony measure.")
    top: float = setting(0.01, "Share of an image's locations in S.", gt=0, le=1)
    selection: Literal["weight", "rank"] = setting(
        "weight", "`weight`: HW, on all locations. `rank`: HM-Rank, on S alone."
    )
    uhl_weight: float = setting(0.2, "λ, on the unsupervised harmonious loss.", ge=0)
    target_weight: float = setting(0.2, "λ_1, on the target loss.", ge=0)
    weight_sign: Literal["release", "printed"] = setting("release", "`release`: exp(h − 1). `printed`: exp(1 − h).")
    weight_classes: bool = setting(False, "Weight the class term too, as Eq. 9 prints it.")


@dataclass(frozen=True)
class RunConfig:
    workers: int = setting(1, "Data-parallel workers.", ge=1)
    device: Literal["auto", "cpu", "cuda"] = setting("auto", "`auto` takes GPUs if there are any.")
    precision: Precision = setting(
        "auto", "`auto`: bf16 where the hardware has it, else fp16 on a GPU and fp32 on a CPU."
    )
    threads: int | None = setting(None, "CPU cores for each worker. Unset: an equal share, up to 8.", ge=1)
    accumulate: int = setting(1, "Parts that a worker takes its share of a batch in, to save memory.", ge=1)
    log_every: int = setting(10, "Steps between metrics.", ge=1)
    checkpoint_every: int = setting(250, "Steps between checkpoints.", ge=1)
    evaluate_every: int = setting(300, "Adaptation steps between scores of the teacher.", ge=1)
    evaluate_first: int | None = setting(None, "If set, the teacher is also scored at this step.", ge=1)


@dataclass(frozen=True)
class Config:
    method: str = setting(
        "bridge", "`bridge`, `ht`, `vt`, `at`, `mean-teacher`, `aldi`, `source-only`, `oracle`, or `module:Class`."
    )
    detector: str = setting(
        "yolo", "`yolo`, `fcos`, `yolov5`, `faster-rcnn`, or `module:Class`. Unless set, `ht` takes `fcos`."
    )
    seed: int = setting(0, "Seeds the weights and every random draw.", ge=0, lt=2**32)
    ap_rule: Rule = setting("coco", "How AP is computed: see [methods](methods.md#ap-rules).")
    deliver: Literal["best", "final"] = setting(
        "best", "`best`: the model that [the label-free score](selection.md) chooses. `final`: the last teacher."
    )
    model: ModelConfig = ModelConfig()
    fcos: FcosConfig = FcosConfig()
    yolov5: YoloV5Config = YoloV5Config()
    rcnn: RcnnConfig = RcnnConfig()
    data: DataConfig = DataConfig()
    strong: StrongConfig = StrongConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    burn_in: StageConfig = StageConfig()
    adapt: AdaptConfig = AdaptConfig()
    pseudo: PseudoConfig = PseudoConfig()
    bridge: BridgeConfig = BridgeConfig()
    vt: VtConfig = VtConfig()
    ht: HtConfig = HtConfig()
    at: AtConfig = AtConfig()
    aldi: AldiConfig = AldiConfig()
    oracle: OracleConfig = OracleConfig()
    options: dict[str, float] = field(default_factory=dict, metadata={"description": "Numbers for your own method."})
    run: RunConfig = RunConfig()


def from_dict(cls: type[T], values: dict[str, Any]) -> T:
    """The inverse of `dataclasses.asdict`, for values that crossteach itself wrote."""
    types = {item.name: item.type for item in fields(cls)}  # type: ignore[arg-type]

    def build(kind: Any, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(value)
        nested = [option for option in getattr(kind, "__args__", (kind,)) if is_dataclass(option)]
        return from_dict(nested[0], value) if nested and value is not None else value  # type: ignore[arg-type]

    return cls(**{name: build(types[name], value) for name, value in values.items()})
