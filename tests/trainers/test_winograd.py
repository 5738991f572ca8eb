import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from crossteach_trainers.ops import winograd

WIDE = winograd.LEAST_CHANNELS


@given(
    st.integers(1, 5), st.integers(1, 41), st.integers(1, 41), st.booleans(), st.sampled_from(["maps", "weight", ""])
)
def test_outputs_and_gradients_are_those_of_a_convolution(images, height, width, channels_last, fixed):
    torch.manual_seed(0)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    plain = nn.Conv2d(WIDE, WIDE + 8, 3, padding=1).to(memory_format=layout).requires_grad_(fixed != "weight")
    winograd.use_winograd(fast := copy.deepcopy(plain))
    # A slice of the channels, as YOLO's blocks take.
    maps = (
        torch.randn(images, WIDE + 32, height, width).to(memory_format=layout)[:, 32:].requires_grad_(fixed != "maps")
    )
    gradient, results = torch.randn(images, WIDE + 8, height, width), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "LEAST_TILES", 0)
        for layer in (plain, fast):
            out = layer(maps)
            learning = [tensor for tensor in (maps, *layer.parameters()) if tensor.requires_grad]
            results.append([out, *torch.autograd.grad(out, learning, gradient)])
    for exact, own in zip(*results, strict=True):
        torch.testing.assert_close(own, exact, atol=1e-4 * exact.abs().max().item(), rtol=0)


def test_only_plain_wide_convolutions_are_taken_over():
    others = [{"stride": 2}, {"groups": 2}, {"dilation": 2}, {"padding": 0}, {"padding_mode": "reflect"}]
    network = nn.Sequential(*(nn.Conv2d(WIDE, WIDE, 3, **{"padding": 1, **other}) for other in [{}, *others]))
    network.append(nn.Conv2d(WIDE - 1, WIDE, 3, padding=1))
    winograd.use_winograd(network)
    assert [type(layer) for layer in network] == [winograd.WinogradConv2d] + 6 * [nn.Conv2d]
    maps = torch.zeros(8, WIDE, 16, 16)
    with torch.autocast("cpu", torch.bfloat16):
        assert network[0](maps).dtype == torch.bfloat16
