"""PyTorch models in the styles that users export, for test_torch_forwards.py."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class NormalizedPolicy(nn.Module):
    """rsl_rl's actor: its normalizer updates itself, but only in training."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.randn(1, 6))
        self.register_buffer("std", torch.rand(1, 6) + 0.5)
        self.actor = nn.Sequential(
            nn.Linear(6, 16), nn.ELU(), nn.Dropout(), nn.LayerNorm(16), nn.Linear(16, 4)
        )

    def forward(self, obs: Tensor) -> Tensor:
        if self.training:
            self.mean += 0.1 * (obs.mean(0, keepdim=True) - self.mean)
        return torch.tanh(self.actor(((obs - self.mean) / (self.std + 1e-2)).clamp(-5.0, 5.0)))


class LstmPolicy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.memory = nn.LSTM(6, 8, 2)
        self.actor = nn.Linear(8, 3)
        self.register_buffer("hidden_state", torch.zeros(2, 1, 8))
        self.register_buffer("cell_state", torch.zeros(2, 1, 8))

    def forward(self, x: Tensor) -> Tensor:
        out, (h, c) = self.memory(x.unsqueeze(0), (self.hidden_state, self.cell_state))
        self.hidden_state[:] = h
        self.cell_state[:] = c
        return self.actor(out.squeeze(0))

    @torch.jit.export
    def reset_memory(self) -> None:
        self.hidden_state[:] = 0.0
        self.cell_state[:] = 0.0


class GruCellPolicy(nn.Module):
    """Its state is assigned, and does not start at zero."""

    hidden: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.cell = nn.GRUCell(6, 8)
        self.actor = nn.Linear(8, 3)
        self.register_buffer("hidden", torch.randn(1, 8))

    def forward(self, x: Tensor) -> Tensor:
        self.hidden = self.cell(x, self.hidden)
        return self.actor(self.hidden)


class HistoryPolicy(nn.Module):
    """Shifts a window of observations, which has no batch dimension."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Conv1d(6, 4, 3)
        self.actor = nn.Linear(8 + 6, 3)
        self.register_buffer("history", torch.zeros(4, 6))

    def forward(self, x: Tensor) -> Tensor:
        self.history[:-1] = self.history[1:].clone()
        self.history[-1] = x[0]
        latent = F.normalize(self.encoder(self.history.t().unsqueeze(0)).view(1, -1), dim=-1)
        return self.actor(torch.cat([x, latent], dim=1))


class SequenceModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gru = nn.GRU(6, 5, batch_first=True, bidirectional=True)
        self.rnn = nn.RNN(10, 4, nonlinearity="relu", batch_first=True)
        self.head = nn.Linear(4, 3)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        y = self.rnn(self.gru(x)[0])[0]
        return self.head(y[:, -1]), y.mean(1)


class Cnn(nn.Module):
    """The blocks of ResNet, MobileNetV3, ShuffleNet, ConvNeXt and U-Net."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, 1, 1, bias=False),
            nn.BatchNorm2d(8),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(3, 2, 1),
        )
        self.depthwise = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Hardswish(inplace=True))
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Hardsigmoid())
        self.norm = nn.LayerNorm(8)
        self.up = nn.Sequential(nn.ConvTranspose2d(8, 4, 2, 2), nn.GroupNorm(2, 4), nn.SiLU())
        self.reflect = nn.Conv2d(12, 4, 3, padding=1, padding_mode="reflect")
        self.pool = nn.AvgPool2d(2)
        self.classifier = nn.Linear(4 * 4 * 4, 5)
        self.stem[1].running_mean.normal_()

    def forward(self, x: Tensor) -> Tensor:
        identity = self.stem(x)
        out = self.depthwise(identity)
        out = out * self.gate(out)
        out += identity
        batch, channels, height, width = out.size()
        out = out.view(batch, 2, channels // 2, height, width).transpose(1, 2).contiguous()
        out = F.gelu(self.norm(out.view(batch, -1, height, width).permute(0, 2, 3, 1))).permute(0, 3, 1, 2)
        skip = F.interpolate(out, scale_factor=2.0, mode="bilinear", align_corners=False)
        out = self.pool(self.reflect(torch.cat((self.up(out), skip), 1)))
        return self.classifier(torch.flatten(out, 1)).log_softmax(1)


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.token = nn.Parameter(torch.randn(1, 1, 8))
        self.embed = nn.Linear(6, 8)
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        x = self.encoder(torch.cat([self.token.expand(x.shape[0], -1, -1), self.embed(x)], 1))
        return self.attention(x, x, x)[0][:, 0]


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(11, 8)
        self.positions = nn.Embedding(7, 8)
        self.qkv = nn.Linear(8, 24)
        self.head = nn.Linear(8, 11, bias=False)
        self.head.weight = self.tokens.weight
        self.register_buffer("mask", torch.ones(7, 7).tril())

    def forward(self, ids: Tensor) -> Tensor:
        batch, length = ids.shape
        x = self.tokens(ids) + self.positions(torch.arange(length, device=ids.device))
        q, k, v = [part.view(batch, length, 2, 4).transpose(1, 2) for part in self.qkv(x).split(8, dim=2)]
        scores = (q @ k.transpose(-2, -1)) / math.sqrt(k.size(-1))
        y = scores.masked_fill(self.mask[:length, :length] == 0, float("-inf")).softmax(-1) @ v
        y = y + F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + y.transpose(1, 2).reshape(batch, length, 8)
        return self.head(x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


class Indexing(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.order = torch.tensor([4, 0, -1, 2])
        self.layers = nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 4)])

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        parts = []
        for step in range(0, x.size(1), 2):
            parts.append(x[:, step, self.order])
        y = torch.stack(parts, 1)
        for layer in self.layers:
            y = layer(y)
        y[:, :, 1:3] *= 2.0
        y[y > 0.5] = 0.25
        return {"a": y.max(1)[0] - y.std(1), "b": torch.einsum("bij,bkj->bik", y, y).roll(1, 2)[..., ::2]}


# Each model's class, and the shape of a row of its input.
MODELS = {
    "normalized": (NormalizedPolicy, (6,)),
    "lstm": (LstmPolicy, (6,)),
    "gru_cell": (GruCellPolicy, (6,)),
    "history": (HistoryPolicy, (6,)),
    "sequence": (SequenceModel, (4, 6)),
    "cnn": (Cnn, (3, 8, 8)),
    "encoder": (Encoder, (3, 6)),
    "gpt": (Gpt, (5,)),
    "indexing": (Indexing, (4, 6)),
}
STATEFUL = {"lstm", "gru_cell", "history"}
