"""Which settings an experiment does not read."""

from crossteach_trainers.config import Config

_WITH_PSEUDO_LABELS = ("bridge", "mean-teacher", "at", "vt", "aldi")
_METHODS = {  # by a key or its section
    **{name: (name,) for name in ("bridge", "ht", "vt", "at", "aldi", "oracle")},
    "pseudo": _WITH_PSEUDO_LABELS,
    "adapt.ramp": ("ht", *_WITH_PSEUDO_LABELS),
    "deliver": ("ht", *_WITH_PSEUDO_LABELS),
    "options": (),
}
_DETECTORS = {"fcos": ("fcos",), "yolov5": ("yolov5",), "rcnn": ("faster-rcnn",), "ht.beta": ("fcos",)}
# The settings that decide whether others are read.
SWITCHES = ("method", "detector", "model.weights", "vt.caps", "vt.instance", "ht.selection", "burn_in.steps")


def ignored_because(key: str, config: Config) -> str | None:
    """A user's own method or detector may read anything."""
    section, _, name = key.partition(".")
    if ":" in config.method + config.detector:
        return None
    for own, readers in ((config.method, _METHODS), (config.detector, _DETECTORS)):
        if own not in readers.get(key, readers.get(section, (own,))):
            return f"{own} does not read it"
    conditions = {
        "vt.caps is false": section == "vt"
        and not config.vt.caps
        and name in ("bins", "edge", "alpha", "beta_start", "beta_end"),
        "vt.instance is false": key in ("vt.saliency", "vt.consensus") and not config.vt.instance,
        "ht.selection is rank": key in ("ht.weight_sign", "ht.weight_classes") and config.ht.selection == "rank",
        "--weights decides the network": section == "model" and name != "weights" and config.model.weights is not None,
        "there is no pretrained timm backbone": key == "optimizer.backbone_share"
        and (not config.model.pretrained or str(config.model.weights).endswith((".pt", ".yaml"))),
        "there is no burn-in": section == "burn_in" and name != "steps" and not config.burn_in.steps,
    }
    return next((reason for reason, holds in conditions.items() if holds), None)
