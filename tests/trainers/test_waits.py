"""How often a step would make a GPU and its host wait for each other, counted on a CPU."""

from collections import Counter

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import tiny
from crossteach_trainers.engine.step import Stepper
from crossteach_trainers.ops import suppression

READS = {"tolist", "item", "numpy", "cpu", "new_tensor", "__bool__", "__int__", "__float__", "__index__"}
SIZED_BY_VALUES = ("nonzero", "masked_select", "unique", "nms", "bincount")


class Reads(TorchFunctionMode):
    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.waits.update({function.__name__} & READS)
        return function(*args, **(kwargs or {}))


class Sizes(TorchDispatchMode):
    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        masked = name in ("index", "index_put", "index_put_") and any(
            getattr(i, "dtype", None) == torch.bool for i in args[1]
        )
        self.waits.update([name] * (masked or any(part in name for part in SIZED_BY_VALUES)))
        return operator(*args, **(kwargs or {}))


def waits(changes, data):
    method, counted = tiny.method(changes), Counter()
    stepper = Stepper(method, tiny.CPU)
    stepper(batch := tiny.batch(data, method.config), 1)
    with Reads(counted), Sizes(counted):
        stepper(batch, 2)
    return counted


@pytest.mark.parametrize("detector", ["fcos", "yolo", "yolov5"])
@pytest.mark.parametrize(("method", "most"), [("ht", 1), ("vt", 5), ("bridge", 5)])
def test_a_step_waits_a_few_times_whatever_the_batch_and_the_boxes(method, most, detector, data, monkeypatch):
    monkeypatch.setitem(suppression.MOST_IN_ONE_NMS, "cpu", suppression.MOST_IN_ONE_NMS["cuda"])
    pair = {"method": method, "detector": detector}
    few = waits({**pair, "data.batch": 2, "pseudo.threshold": 1.0}, data)
    assert few == waits({**pair, "data.batch": 7, "pseudo.threshold": 0.0}, data)
    assert 0 < few.total() <= most, few
