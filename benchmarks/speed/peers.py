"""The peers' contestants, each as its own documentation uses it. Each returns the seconds of its steps."""

import copy
import itertools
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from workload import Stopwatch, Workload


def ultralytics_trainer(work: Workload) -> list[float]:
    """Without mosaics, which are work that crossteach does not do."""
    from ultralytics import YOLO, settings
    from ultralytics.engine import trainer

    settings.update(mlflow=False)  # or it writes a store into the working directory
    trainer.check_amp = lambda _: work.device == "cuda"  # the check would download a model
    model, watch = YOLO("yolo11n.yaml"), Stopwatch(work)

    def note(_: object) -> None:
        torch.set_num_threads(work.threads)
        if watch.tick():
            raise StopIteration

    model.add_callback("on_train_batch_end", note)
    options = {
        "imgsz": work.size,
        "batch": work.batch,
        "nbs": work.batch,
        "mosaic": 0,
        "plots": False,
        "optimizer": "AdamW",
    }
    try:
        model.train(
            data=work.data / "data.yaml", device=work.device, project=tempfile.mkdtemp(dir=work.folder), **options
        )
    except StopIteration:
        return watch.seconds()
    raise RuntimeError("The trainer ended early.")


class _Images(torch.utils.data.Dataset[Any]):
    def __init__(self, work: Workload) -> None:
        from torchvision.transforms import v2

        self.work, self.files = work, sorted((work.data / "images" / "train").iterdir())
        self.weak = v2.Compose([v2.Resize((work.size, work.size)), v2.RandomHorizontalFlip()])
        colour = [v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8), v2.RandomGrayscale(0.2)]
        self.strong = v2.Compose(
            [*colour, v2.RandomApply([v2.GaussianBlur(9)]), *map(v2.RandomErasing, (0.7, 0.5, 0.3))]
        )

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Any:
        from torchvision import io, ops, tv_tensors

        image = io.decode_image(self.files[index])
        rows = torch.from_numpy(
            np.loadtxt(self.work.data / "labels" / "train" / f"{self.files[index].stem}.txt", np.float32)
        )
        corners = ops.box_convert(rows[:, 1:] * image.shape[-1], "cxcywh", "xyxy")
        weak, boxes = self.weak(image, tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=image.shape[1:]))
        return weak, self.strong(weak), {"boxes": boxes.as_subclass(torch.Tensor), "labels": rows[:, 0].long()}


def _torchvision_detector(work: Workload, name: str) -> Any:
    """With the sizes of crossteach's defaults on this device."""
    import torchvision
    from torchvision.models import detection
    from torchvision.ops.feature_pyramid_network import LastLevelMaxPool, LastLevelP6P7

    large = work.device == "cuda"
    trunk, width = (torchvision.models.resnet50(), 128) if large else (torchvision.models.resnet18(), 64)
    layers = range(1 if large and name != "fcos" else 2, 5)
    channels = [trunk.inplanes >> (4 - layer) for layer in layers]
    extra = LastLevelP6P7(width, width) if name == "fcos" else LastLevelMaxPool()
    backbone = detection.backbone_utils.BackboneWithFPN(
        trunk, {f"layer{i}": str(i) for i in layers}, channels, width, extra
    )
    backbone.fpn.extra_blocks, levels = (extra, 5) if large else (None, 3)
    common = {"min_size": work.size, "max_size": work.size}
    if name == "fcos":
        anchors = detection.anchor_utils.AnchorGenerator(tuple((8 << i,) for i in range(levels)), ((1.0,),) * levels)
        head = detection.fcos.FCOSHead(width, 1, work.classes, 4 if large else 2)
        return detection.FCOS(backbone, work.classes, anchor_generator=anchors, head=head, **common)
    proposals, regions, hidden = (1000, 256, 1024) if large else (100, 48, 256)
    return detection.FasterRCNN(
        backbone,
        rpn_anchor_generator=detection.anchor_utils.AnchorGenerator(
            tuple((32 << i,) for i in range(levels)), ((0.5, 1, 2),) * levels
        ),
        box_roi_pool=torchvision.ops.MultiScaleRoIAlign(list(map(str, layers)), 7, 2),
        box_head=detection.faster_rcnn.TwoMLPHead(width * 49, hidden),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(hidden, work.classes + 1),
        box_batch_size_per_image=regions,
        box_score_thresh=1e-6 if work.boxes > 100 else 0.5,
        **{
            f"rpn_{at}_nms_top_n_{mode}": count
            for at, count in (("pre", 4 * proposals // levels), ("post", proposals))
            for mode in ("train", "test")
        },
        **common,
    )


def torchvision_pair(work: Workload, name: str) -> list[float]:
    """A student on both domains and its teacher on the target, in fp32. It has no discriminators, nor HT's UHL."""
    torch.set_num_threads(work.threads)
    student = _torchvision_detector(work, name).to(work.device)
    teacher, optimizer = copy.deepcopy(student).eval(), torch.optim.AdamW(student.parameters(), 1e-5)
    loaders = work.threads - 1 if work.device == "cuda" else 0
    loader = torch.utils.data.DataLoader(
        _Images(work), 2 * work.batch, True, collate_fn=list, num_workers=loaders, drop_last=True
    )

    def dense(model: Any, images: list[torch.Tensor]) -> Any:
        return model.head(list(model.backbone(model.transform(images)[0].tensors).values()))

    def steps() -> Iterator[None]:
        for samples in itertools.chain.from_iterable(itertools.repeat(loader)):
            source, target = samples[: work.batch], samples[work.batch :]
            labelled, weak, strong = (
                [each[i].to(work.device) / 255 for each in part] for part, i in ((source, 1), (target, 0), (target, 1))
            )
            labels = [{key: value.to(work.device) for key, value in each[2].items()} for each in source]
            with torch.no_grad():
                taught = dense(teacher, weak) if name == "fcos" else teacher(weak)
            losses = list(student(labelled, labels).values())
            if name == "fcos":
                losses += [
                    torch.nn.functional.mse_loss(own, taught[key]) for key, own in dense(student, strong).items()
                ]
            else:
                losses += student(strong, taught).values()
            optimizer.zero_grad()
            torch.stack(losses).sum().backward()
            torch.nn.utils.clip_grad_norm_(student.parameters(), 10)
            optimizer.step()
            torch.optim.swa_utils.get_ema_multi_avg_fn(0.99)(list(teacher.parameters()), list(student.parameters()), 0)
            yield

    return work.timed(steps())
