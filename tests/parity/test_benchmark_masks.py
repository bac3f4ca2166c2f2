"""The benchmark's masks have the sparsity and the blocks that its rows name."""

import sys
from pathlib import Path

import pytest
import torch

sys.path.append(str(Path(__file__).parent.parent / "bench"))
import networks  # noqa: E402


@pytest.mark.parametrize("block", [(1, 1), (16, 4), (4, 4), (1, 4)])
def test_convolution_block_is_consecutive_channels_at_one_tap(block):
    torch.manual_seed(0)
    mask = networks.apply_random_mask(torch.ones(80, 40, 3, 3), 0.9, block) != 0
    counts = mask.reshape(80 // block[0], block[0], 40 // block[1], block[1], 9).sum((1, 3))
    assert counts.unique().tolist() == [0, block[0] * block[1]]
    assert mask.sum() == 80 * 40 * 9 // 10
    assert not torch.equal(counts[..., 0], counts[..., 1])
