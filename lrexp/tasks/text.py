"""A small GPT that predicts the next character."""

import lzma
from pathlib import Path

import numpy as np
import psutil
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import TensorDataset

from lrexp.curves import values
from lrexp.errors import SettingError
from lrexp.tasks.digits import accuracy
from lrexp.tasks.plain_text import read_text
from lrexp.tasks.task import Task

DATA = Path(__file__).parent / "data" / "shakespeare.txt.xz"
MAX_BYTES = 2**28
# One passage in so many is kept for validation.
HOLD_OUT = 20
MAX_DEPTH = 1000


class Block(nn.Module):
    """A pre-norm transformer block."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        q, k, v = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        # Written out, because torch.func cannot stack the CPU's fused attention.
        weights = ((q * q.shape[-1] ** -0.5) @ k.mT + mask).softmax(dim=-1)
        x = x + self.out((weights @ v).transpose(1, 2).flatten(2))
        return torch.add(x, self.mlp(self.mlp_norm(x)))


class GPT(nn.Module):
    """A decoder-only transformer over characters, with learnt positions."""

    mask: Tensor

    def __init__(self, characters: int, width: int, depth: int, heads: int, context: int) -> None:
        super().__init__()
        self.characters = nn.Embedding(characters, width)
        nn.init.normal_(self.characters.weight, std=0.1)
        self.places = nn.Parameter(0.1 * torch.randn(context, width))
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(depth))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, characters))
        self.register_buffer("mask", torch.full((context, context), -torch.inf).triu(1), persistent=False)

    def forward(self, text: Tensor) -> Tensor:
        x = self.characters(text) + self.places
        for block in self.blocks:
            x = block(x, self.mask)
        scores: Tensor = self.head(x)
        return scores


def next_character_loss(output: Tensor, target: Tensor) -> Tensor:
    return functional.cross_entropy(output.flatten(0, 1), target.flatten())


def _read(path: str | None, encoding: str | None) -> str:
    if path is None:
        return lzma.decompress(DATA.read_bytes()).decode()
    file = Path(path).expanduser()
    try:
        if file.stat().st_size > MAX_BYTES:
            raise SettingError(
                {"path": path}, f"is over the limit of {MAX_BYTES // 2**20} MiB. Give a part of it."
            )
        return read_text("path", path, encoding)
    except OSError as error:
        raise SettingError({"path": path}, f"cannot be read: {error.strerror}. Give a text file.") from error


def _check_size(width: int, depth: int, heads: int, context: int) -> None:
    """Refuses a model so large that building it would take minutes, or get the process killed."""
    if depth > MAX_DEPTH:
        raise SettingError({"depth": depth}, f"is over the limit of {MAX_DEPTH:,} blocks. Give fewer.")
    # The weights in float32, and the attention over one passage
    needed = depth * (4 * 12 * width**2 + 4 * heads * context**2)
    if needed > (memory := psutil.virtual_memory().total):
        raise SettingError(
            {"width": width, "depth": depth, "context": context},
            f"need at least {needed / 2**30:,.0f} GiB of memory, and there are {memory / 2**30:,.0f}. "
            "Lower them.",
        )


def text(
    path: str | None = None,
    width: int = 64,
    depth: int = 2,
    heads: int = 4,
    context: int = 32,
    encoding: str | None = None,
) -> Task:
    """A GPT on the file at `path`, or on Shakespeare. `TextConfig` in config/schemas.py has the keys."""
    width, depth = values.whole("width", width), values.whole("depth", depth)
    heads, context = values.whole("heads", heads), values.whole("context", context)
    if width % heads:
        raise SettingError(
            {"width": width, "heads": heads}, "do not fit. Give a width that the heads divide."
        )
    _check_size(width, depth, heads, context)
    points = np.frombuffer(_read(path, encoding).encode("utf-32-le"), np.uint32)
    # Each character's place in the sorted alphabet. np.unique would sort the whole text.
    codes = (np.bincount(points, minlength=1) > 0).cumsum(dtype=np.int64)[points] - 1
    if len(codes) <= 2 * context:
        raise SettingError(
            {"path": path, "context": context},
            f"leave no text for validation: the file has {len(codes)} characters. Give a longer file.",
        )
    passages = torch.from_numpy(codes).unfold(0, context + 1, context)
    order = torch.from_numpy(np.random.RandomState(0).permutation(len(passages)))
    val, train = passages[order].tensor_split([max(len(passages) // HOLD_OUT, 1)])
    return Task(
        model=GPT(int(codes.max()) + 1, width, depth, heads, context),
        train=TensorDataset(train[:, :-1], train[:, 1:]),
        val=TensorDataset(val[:, :-1], val[:, 1:]),
        loss=next_character_loss,
        metrics={"accuracy": accuracy},
    )
