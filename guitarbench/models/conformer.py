"""The Conformer (Gulati et al., 2020) and the Transformer encoder, as ESPnet builds them, on packed rows."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from guitarbench.models.layers import Packing, apply_batch_norm, compute_sinusoids

WIDTH = 64
DROPOUT = 0.1


class Attention(nn.Module):
    """Self-attention, with Transformer-XL's relative positions if `relative`."""

    def __init__(self, heads: int, *, relative: bool) -> None:
        super().__init__()
        self.heads = heads
        self.inputs, self.output = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.position = nn.Linear(WIDTH, WIDTH, bias=False) if relative else None
        if relative:
            biases = (nn.init.xavier_uniform_(torch.empty(heads, WIDTH // heads))[:, None] for _ in range(2))
            self.content_bias, self.position_bias = map(nn.Parameter, biases)

    def forward(self, rows: Tensor, packing: Packing) -> tuple[Tensor, Tensor]:
        """Return the new rows, and the attention weights (n_items, n_heads, n_queries, n_keys)."""
        inputs = packing.unpack_rows(self.inputs(rows))
        query, key, value = inputs.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if self.position is not None:
            # The sine and cosine of i - j are sums of products of those of i and of j. Rotating each query by its
            # position therefore yields the relative scores from absolute positions, with no table of distances.
            encodings = compute_sinusoids(query.shape[2], WIDTH, rows.device).to(query.dtype)
            sin, cos = encodings.chunk(2, 1)
            projected = (query + self.position_bias) @ self.position.weight.unflatten(0, (self.heads, -1))
            by_sin, by_cos = projected.chunk(2, 3)
            query = torch.cat([query + self.content_bias, by_cos * sin - by_sin * cos, by_sin * sin + by_cos * cos], 3)
            key = torch.cat([key, encodings.expand(*key.shape[:2], -1, -1)], 3)
        scores = (query * value.shape[3] ** -0.5) @ key.transpose(2, 3)
        weights = scores.masked_fill_(~packing.mask[:, None, None], -torch.inf).softmax(3)
        return self.output(packing.pack_rows((weights @ value).transpose(1, 2).flatten(2))), weights


def _convolve_time(convolution: nn.Module, rows: Tensor, packing: Packing) -> Tensor:
    return convolution(packing.clear_gaps(rows).T[None])[0].T


class Block(nn.Module):
    """Pre-norm attention, a convolution module unless it is a plain Transformer's, and a convolutional feed-forward."""

    def __init__(self, heads: int, *, conformer: bool) -> None:
        super().__init__()
        self.conformer = conformer
        self.attention = Attention(heads, relative=conformer)
        self.feed_forward = nn.ModuleList(nn.Conv1d(WIDTH, WIDTH, 3, padding=1) for _ in range(2))
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(4 if conformer else 2))
        self.dropout = nn.Dropout(DROPOUT)
        if conformer:
            self.gate = nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.GLU())
            self.depthwise = nn.Conv1d(WIDTH, WIDTH, 3, padding=1, groups=WIDTH)
            self.mix = nn.Sequential(nn.BatchNorm1d(WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH))

    def forward(self, rows: Tensor, packing: Packing) -> tuple[Tensor, Tensor]:
        attended, weights = self.attention(self.norms[0](rows), packing)
        rows = rows + self.dropout(attended)
        if self.conformer:
            convolved = _convolve_time(self.depthwise, self.gate(self.norms[2](rows)), packing)
            norm, activation, projection = self.mix
            rows = rows + self.dropout(projection(activation(apply_batch_norm(norm, convolved, packing.is_counted))))
        hidden = functional.relu(_convolve_time(self.feed_forward[0], self.norms[1](rows), packing))
        rows = rows + self.dropout(_convolve_time(self.feed_forward[1], self.dropout(hidden), packing))
        return self.norms[3](rows) if self.conformer else rows, weights


class Encoder(nn.Module):
    def __init__(self, in_features: int, *, heads: int, layers: int, conformer: bool) -> None:
        super().__init__()
        self.conformer = conformer
        self.embed = nn.Sequential(nn.Linear(in_features, WIDTH), nn.LayerNorm(WIDTH), nn.Dropout(DROPOUT))
        self.blocks = nn.ModuleList(Block(heads, conformer=conformer) for _ in range(layers))
        self.dropout, self.norm = nn.Dropout(DROPOUT), nn.LayerNorm(WIDTH)

    def forward(self, rows: Tensor, packing: Packing) -> tuple[Tensor, list[Tensor]]:
        """Return packed rows of width `WIDTH`, and each layer's attention weights."""
        rows, attention_maps = self.embed(rows) * WIDTH**0.5, []
        if not self.conformer:
            encodings = compute_sinusoids(packing.mask.shape[1], WIDTH, rows.device)
            rows = rows.relu() + packing.pack_rows(encodings.expand(len(packing.mask), -1, -1))
        rows = self.dropout(rows)
        for block in self.blocks:
            rows, weights = block(rows, packing)
            attention_maps.append(weights)
        return self.norm(rows), attention_maps
