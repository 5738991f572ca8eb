"""3×3 convolution with a quarter of the multiplications: F(4×4, 3×3) of Lavin and Gray (2016).

On a CPU in fp32 a step is bound by multiplications, and torch's own convolution makes them all. Here the input is cut
into 6×6 tiles, 4 apart. After a change of basis, each of a tile's 36 places is one matrix product over the channels.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Along one axis, a row for each of the six places. They are the paper's Bᵀ, 24·G and A.
INPUT = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
KERNEL = ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24))
OUTPUT = ((1, 0, 0, 0), (1, 1, 1, 1), (1, -1, 1, -1), (1, 2, 4, 8), (1, -2, 4, -8), (0, 0, 0, 1))
PLACES = 36
TILES_AT_ONCE = 256  # enough for a fast product, and few enough to stay in the cache
# With fewer, the changes of basis cost more than they save. A wide layer needs a tile for every ten channels.
# AVX-512 makes the products twice as fast and the changes of basis no faster.
LEAST_CHANNELS, LEAST_TILES = 96 if torch.cpu._is_avx512_supported() else 32, 32
MOST_TILES = 1600  # in one image, whose tables then take 20 MB


class WinogradConv2d(nn.Conv2d):
    def forward(self, maps: Tensor) -> Tensor:
        tiles = _tiles(maps)
        in_fp32 = maps.is_cpu and maps.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if not in_fp32 or tiles > MOST_TILES or tiles * len(maps) < max(LEAST_TILES, maps.shape[1] / 10):
            return super().forward(maps)
        result: Tensor = _Convolution.apply(maps, self.weight)
        return result if self.bias is None else result.add_(self.bias[:, None, None])


def use_winograd(network: nn.Module) -> None:
    """In place, on every convolution that it suits. Their parameters and names stay."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and min(layer.in_channels, layer.out_channels) >= LEAST_CHANNELS:
            form = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups, layer.padding_mode
            if form == ((3, 3), (1, 1), (1, 1), (1, 1), 1, "zeros"):
                layer.__class__ = WinogradConv2d


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, maps: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(maps, weight)  # not their tiles, which are 2.25 and 4 times as large
        kernels, result = _kernels(weight), _empty(maps, len(weight))
        for part, out in _in_parts(maps, result):
            _basis(OUTPUT, part).write(_basis(INPUT, part).read(part), kernels.mT, out)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        maps, weight = context.saved_tensors
        for_maps, for_weight = context.needs_input_grad
        kernels, of_maps, of_kernels = _kernels(weight), _empty(maps, maps.shape[1]), None
        for part, own, out in _in_parts(maps, gradient, of_maps):
            inputs, tiles = _basis(INPUT, part), _basis(OUTPUT, part).read(own)
            if for_maps:
                inputs.write(tiles, kernels, out)
            if for_weight:
                factors = tiles.mT, inputs.read(part)
                of_kernels = torch.bmm(*factors) if of_kernels is None else of_kernels.baddbmm_(*factors)
        of_weight = None
        if of_kernels is not None:
            of_weight = (_both_axes(KERNEL).T / 24**2 @ of_kernels.transpose(0, 1)).mT.unflatten(2, (3, 3))
        return of_maps if for_maps else None, of_weight


class _Sparse(NamedTuple):
    """A sparse matrix. `embedding_bag` multiplies by one several times faster than torch's sparse tensors do."""

    columns: Tensor
    starts: Tensor
    values: Tensor

    @staticmethod
    def of(rows: Tensor, columns: Tensor, values: Tensor) -> "_Sparse":
        order = rows.argsort(stable=True)
        return _Sparse(columns[order].int(), F.pad(rows.bincount().cumsum(0), (1, 0)).int(), values[order])

    def __matmul__(self, dense: Tensor) -> Tensor:
        options: dict[str, Any] = {"mode": "sum", "per_sample_weights": self.values, "include_last_offset": True}
        return F.embedding_bag(self.columns, dense.detach(), self.starts, **options)


class _Basis(NamedTuple):
    """Between maps [B, C, H, W] and tiles [36, T, C]. Each way is the other's transpose, and so its gradient."""

    to_places: _Sparse
    to_pixels: _Sparse

    def read(self, maps: Tensor) -> Tensor:
        pixels = maps.permute(0, 2, 3, 1).contiguous().flatten(0, 2)
        return (self.to_places @ pixels).view(-1, PLACES, maps.shape[1]).transpose(0, 1)

    def write(self, tiles: Tensor, kernels: Tensor, maps: Tensor) -> None:
        """The product of the first two, as pixels."""
        product = tiles.new_empty(tiles.shape[1], PLACES, maps.shape[1])  # a tile's places lie together in memory
        torch.bmm(tiles, kernels, out=product.transpose(0, 1))
        maps.permute(0, 2, 3, 1).view(-1, maps.shape[1]).copy_(self.to_pixels @ product.flatten(0, 1))


def _basis(one_axis: tuple[tuple[int, ...], ...], maps: Tensor) -> _Basis:
    return _tables(one_axis, len(maps), *maps.shape[2:])


@lru_cache(48)
def _tables(one_axis: tuple[tuple[int, ...], ...], images: int, height: int, width: int) -> _Basis:
    factors, side = _both_axes(one_axis), len(one_axis[0])
    place, cell = factors.nonzero().T
    corners = torch.cartesian_prod(torch.arange(images), torch.arange(0, height, 4), torch.arange(0, width, 4))
    (image, top, left), margin = corners.T[..., None], (side - 4) // 2
    y, x = top + cell // side - margin, left + cell % side - margin
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)  # the rest is the padding's zeros, and gets a factor of 0
    places = (PLACES * torch.arange(len(corners))[:, None] + place).flatten()
    pixels = ((image * height + y.clamp(0, height - 1)) * width + x.clamp(0, width - 1)).flatten()
    values = (factors[place, cell] * inside).flatten()
    return _Basis(_Sparse.of(places, pixels, values), _Sparse.of(pixels, places, values))


def _both_axes(one_axis: tuple[tuple[int, ...], ...]) -> Tensor:
    return torch.kron(*[torch.tensor(one_axis, dtype=torch.float32)] * 2)


def _kernels(weight: Tensor) -> Tensor:
    """[O, C, 3, 3] as [36, O, C]."""
    factors = (_both_axes(KERNEL) / 24**2).expand(len(weight), -1, -1)
    return torch.bmm(factors, weight.detach().flatten(2).mT).transpose(0, 1)


def _tiles(maps: Tensor) -> int:
    return -(-maps.shape[2] // 4) * -(-maps.shape[3] // 4)


def _empty(like: Tensor, channels: int) -> Tensor:
    shape = len(like), channels, *like.shape[2:]
    return torch.empty(shape, dtype=like.dtype, memory_format=torch.channels_last)


def _in_parts(*batches: Tensor) -> list[tuple[Tensor, ...]]:
    images = max(1, TILES_AT_ONCE // _tiles(batches[0]))
    return list(zip(*(batch.split(images) for batch in batches), strict=True))
