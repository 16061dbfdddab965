"""Rows as 8-bit codes, with the terms of their bounds."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gougu.backends.resident import Resident
from gougu.gpu import kernels
from gougu.kernels.formulas import Formula
from gougu.kernels.group import LOUD
from gougu.kernels.layout import Frame
from gougu.kernels.rows import NotFiniteError, working_type

_ROUND_UP = 1 + 2.0**-20  # covers the float64 sums, and the cast to float32
_TINY = 2.0**-50  # stands in for any smaller error, so that no product of terms underflows


class Packed(NamedTuple):
    codes: Tensor  # [rows][columns, filled up with zeros]
    terms: Tensor  # [rows][offset less slack, step, error, reach], as in `kernels.layout`
    is_zero: Tensor
    ids: Tensor  # each row's number among the unpacked

    def only(self, rows: Tensor | slice) -> "Packed":
        return Packed(*(each[rows] for each in self))


@np.errstate(all="ignore")  # for the interpreter, which computes with NumPy
def pack(rows: Resident, frame: Frame, formula: Formula) -> Packed:
    tensor, (count, dims), settings = rows.tensor, rows.shape, kernels.SETTINGS["pack"]
    width = math.ceil(dims / settings["COLUMNS"]) * settings["COLUMNS"]
    lines = np.zeros((3, width))
    lines[0, :dims], lines[1, :dims], lines[2, 0] = (
        frame.centre.view(working_type(rows.like))[:dims],
        frame.partner[:dims],
        frame.scale,
    )
    codes, sums = tensor.new_empty((count, width), dtype=torch.int8), tensor.new_empty((count, 5), dtype=torch.float64)
    on_device = torch.from_numpy(lines).to(tensor.device)
    kernels.pack[(math.ceil(count / settings["ROWS"]),)](
        tensor, *tensor.stride(), count, dims, on_device, codes, sums, width, formula.family == "cosine", **settings
    )
    peak, step, squares, missed, along = sums.unbind(1)
    if not peak.isfinite().all():
        raise NotFiniteError
    if formula.family == "dot":
        offset = frame.bias - along
    else:
        offset = (squares + (peak == 0) * (formula.family == "cosine")) / 2
    norm, error = squares.sqrt(), missed.sqrt() * _ROUND_UP + _TINY
    offset = offset - frame.slack.for_row(norm, error, offset)
    is_trusted = (squares < LOUD) & (offset.abs() < LOUD)
    terms = torch.stack([offset.where(is_trusted, math.nan), step, error, (norm + error) * _ROUND_UP], 1)
    return Packed(codes, terms.float(), peak == 0, torch.arange(count, device=tensor.device))
