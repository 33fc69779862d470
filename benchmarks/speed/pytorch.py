"""`torch.nn.Transformer` with length-bucketed batches and fused Adam."""

from collections.abc import Callable

import torch
from torch import nn

from benchmarks.speed import workloads


class Model(nn.Module):
    def __init__(self, size: str) -> None:
        super().__init__()
        layers, width, heads, inner, pre_norm = workloads.SIZES[size]
        self.embedding = nn.Embedding(workloads.VOCABULARY_SIZE, width)
        nn.init.normal_(self.embedding.weight, std=width**-0.5)
        self.positions = torch.from_numpy(workloads.position_table(128, width))
        self.dropout = nn.Dropout(workloads.DROPOUT)
        self.transformer = nn.Transformer(
            width, heads, layers, layers, inner, workloads.DROPOUT, batch_first=True, norm_first=pre_norm
        )
        self.blocks = [*self.transformer.encoder.layers, *self.transformer.decoder.layers]
        # The paper has no dropout inside attention or the feed-forward network, so PyTorch is spared it too.
        for block in self.blocks:
            block.dropout = nn.Identity()
        for module in self.modules():
            if isinstance(module, nn.MultiheadAttention):
                module.dropout = 0.0

    def embed(self, ids: torch.Tensor) -> torch.Tensor:
        scale = self.embedding.embedding_dim**0.5
        return self.dropout(self.embedding(ids) * scale + self.positions[: ids.shape[1]])

    def forward(self, source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return self.transformer(
            self.embed(source),
            self.embed(target),
            tgt_mask=nn.Transformer.generate_square_subsequent_mask(target.shape[1]),
            tgt_is_causal=True,
            src_key_padding_mask=source == 0,
            memory_key_padding_mask=source == 0,
        )


def smoothed_loss(hidden: torch.Tensor, embeddings: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(hidden @ embeddings.T, labels, label_smoothing=0.1)


def train(folder: str, size: str, steps: int, compiled: bool) -> Callable[[], int]:
    model = Model(size)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, (0.9, 0.98), 1e-9, fused=True)
    loss = torch.compile(smoothed_loss, dynamic=True) if compiled else smoothed_loss
    if compiled:  # Block by block, as PyTorch advises for repeated blocks: they share the compiled code.
        for block in model.blocks:
            block.compile(dynamic=True)
    batches = [
        [torch.from_numpy(ids).long() for ids in batch] for batch in workloads.bucketed_batches(folder, steps)
    ]

    def work() -> int:
        for source, target, labels in batches:
            optimizer.zero_grad()
            real = labels != 0
            loss(model(source, target)[real], model.embedding.weight, labels[real]).backward()
            optimizer.step()
        return sum(int((labels != 0).sum()) for _, _, labels in batches)

    return work
