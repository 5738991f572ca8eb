"""Where `predict`'s detections go: a COCO file, a YOLO folder, and drawn copies."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import yaml

from crossteach_trainers.data.images import open_image, to_rgb
from crossteach_trainers.data.shards import Row
from crossteach_trainers.errors import UserError
from crossteach_trainers.files import write_text

from .drawing import draw_marks, marks_of
from .importers.coco import PREDICTIONS
from .importers.tree import PREDICTED

if TYPE_CHECKING:
    from crossteach_trainers.evaluation.inference import Found


class Coco:
    def __init__(self, classes: Sequence[str], min_score: float) -> None:
        self.content: dict[str, Any] = {
            "info": {"description": PREDICTIONS, "labels": "model-labelled", "min_score": min_score},
            "licenses": [],
            "images": [],
            "categories": [{"id": label, "name": name} for label, name in enumerate(classes, 1)],
            "annotations": [],
        }

    def add(self, row: Row, found: "Found") -> None:
        images, boxes = self.content["images"], self.content["annotations"]
        images.append({"id": len(images) + 1, "file_name": row.name, "width": row.width, "height": row.height})
        corners = found.xyxy.astype(float).round(2).clip(0, [row.width, row.height] * 2).tolist()
        for (x1, y1, x2, y2), label, score in zip(corners, found.labels.tolist(), found.scores.tolist(), strict=True):
            bbox = [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)]
            ids = {"id": len(boxes) + 1, "image_id": len(images), "category_id": label + 1}
            shape = {"bbox": bbox, "area": round(bbox[2] * bbox[3], 2), "segmentation": [], "iscrowd": 0}
            boxes.append({**ids, **shape, "score": round(score, 5)})


def check_folder(folder: Path, option: str) -> None:
    if folder.exists() and not (folder.is_dir() and ((folder / PREDICTED).exists() or not any(folder.iterdir()))):
        raise UserError(f"{option}: {folder} exists and is not an earlier prediction, so it is not written in.")


class _Folder:
    """Files named after the images. No name leads outside it, or to another image's file."""

    def __init__(self, path: Path) -> None:
        self.path, self._stems = path, set[str]()
        write_text(path / PREDICTED, "This folder is model-labelled. `crossteach predict` may write over its files.\n")

    def stem(self, name: str) -> str:
        *folders, file = [part for part in PurePosixPath(name.replace("\\", "/")).parts if part.strip("./")] or [
            "image"
        ]
        first = stem = "/".join([*folders, PurePosixPath(file).stem]).replace("\n", " ")
        while stem.casefold() in self._stems:
            stem = f"{first}-{len(self._stems)}" if stem == first else f"{stem}_"
        self._stems.add(stem.casefold())
        return stem

    def file(self, name: str) -> Path:
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        return self.path / name


class Yolo(_Folder):
    """A whole dataset: CVAT reads its `data.yaml`, and Label Studio's converter its `classes.txt`."""

    def __init__(self, path: Path, classes: Sequence[str]) -> None:
        super().__init__(path)
        self.listed: list[str] = []
        write_text(path / "classes.txt", "".join(f"{' '.join(name.split())}\n" for name in classes))
        about = {"train": "train.txt", "names": dict(enumerate(classes))}
        write_text(path / "data.yaml", f"# Model-labelled.\n{yaml.safe_dump(about, allow_unicode=True)}")

    def add(self, row: Row, found: "Found") -> None:
        stem, image, suffix = self.stem(row.name), open_image(row.image), PurePosixPath(row.name).suffix
        if image.format in ("JPEG", "PNG") and suffix.lower() in (".jpg", ".jpeg", ".png"):
            self.file(f"images/{stem}{suffix}").write_bytes(row.image)
        else:
            to_rgb(image).save(self.file(f"images/{stem}{(suffix := '.jpg')}"), quality=95)
        shares = (found.xyxy / ([row.width, row.height] * 2)).clip(0, 1).tolist()
        lines = (
            f"{label} {(x1 + x2) / 2:.6f} {(y1 + y2) / 2:.6f} {x2 - x1:.6f} {y2 - y1:.6f}\n"
            for label, (x1, y1, x2, y2) in zip(found.labels.tolist(), shares, strict=True)
        )
        self.file(f"labels/{stem}.txt").write_text("".join(lines))
        self.listed.append(f"./images/{stem}{suffix}\n")

    def close(self) -> None:
        write_text(self.path / "train.txt", "".join(self.listed))


class Drawn(_Folder):
    """A JPEG file for each image, and an MP4 file for each video."""

    def __init__(self, path: Path, classes: Sequence[str], rate_of: Callable[[str], Fraction | None]) -> None:
        """`rate_of` gives the frame rate of the video with a name."""
        super().__init__(path)
        self.classes, self.rate_of = classes, rate_of
        self.video: str | None = None
        self.stream: Any = None

    def add(self, row: Row, found: "Found") -> None:
        picture = to_rgb(open_image(row.image))
        marks = marks_of(zip(*(part.tolist() for part in found), strict=True), self.classes)
        draw_marks(picture, marks, picture.width / row.width, max(12, max(picture.size) // 60))
        video = row.name.rpartition("/")[0]
        if (rate := self.rate_of(video)) is None:
            picture.save(self.file(f"{self.stem(row.name)}.jpg"), quality=90)
            return
        import av

        if video != self.video:
            self.close()
            container = av.open(str(self.file(f"{self.stem(video)}.mp4")), "w")
            self.video, self.stream = (
                video,
                container.add_stream("libx264", rate.limit_denominator(1001), {"preset": "veryfast"}),
            )
            self.stream.width, self.stream.height = (side + side % 2 for side in picture.size)  # H.264 needs even sides
        self.stream.container.mux(self.stream.encode(av.VideoFrame.from_image(picture)))

    def close(self) -> None:
        if self.stream is not None:
            self.stream.container.mux(self.stream.encode())
            self.stream.container.close()
            self.stream = None
