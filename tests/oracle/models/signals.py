"""Models on waveforms and on packed sequences."""

import torch
from torch import nn
from torch.export import Dim
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from oracle.models.builders import Model

_BATCH_AND_LENGTH = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}


class _Denoiser(nn.Module):
    """Masks a spectrogram by a network on its log-mel features, and returns those and the signal."""

    def __init__(self, size: int, hop: int, mels: int) -> None:
        super().__init__()
        self.size, self.hop = size, hop
        bins = size // 2 + 1
        centres = torch.logspace(0, 1, mels + 2)[:, None].sub(1) / 9 * (bins - 1)
        rising, falling = ((torch.arange(bins) - edge) / (centres[1:-1] - edge) for edge in (centres[:-2], centres[2:]))
        self.filters = nn.Buffer(torch.minimum(rising, falling).clamp(min=0))
        self.window = nn.Buffer(torch.hann_window(size))
        self.mask = nn.Sequential(nn.Conv1d(mels, 32, 3, padding=1), nn.GELU(), nn.Conv1d(32, bins, 1), nn.Sigmoid())

    def forward(self, waveform: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        spectra = torch.stft(waveform, self.size, self.hop, window=self.window, return_complex=True)
        features = (self.filters @ spectra.abs() ** 2).clamp(min=1e-10).log10()
        return features, torch.istft(spectra * self.mask(features), self.size, self.hop, window=self.window)


def front_end(size: int, hop: int, mels: int) -> Model:
    """A short-time Fourier transform, a mel filter, and the way back to a waveform."""
    first, *others = ((torch.randn(batch, length),) for batch, length in ((2, 4000), (3, 5555), (1, 1700)))
    return Model(_Denoiser(size, hop, mels), first, (_BATCH_AND_LENGTH,), others)


class _Tagger(nn.Module):
    def __init__(self, layer: str) -> None:
        super().__init__()
        self.embedding = nn.Embedding(128, 16)
        self.recurrent = getattr(nn, layer)(16, 24, num_layers=2, bidirectional=True, batch_first=True)
        self.tags = nn.Linear(48, 5)

    def forward(self, tokens: torch.Tensor, lengths: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        packed = pack_padded_sequence(self.embedding(tokens), lengths, batch_first=True, enforce_sorted=False)
        steps, state = self.recurrent(packed)
        last = state[0] if isinstance(state, tuple) else state
        return self.tags(pad_packed_sequence(steps, batch_first=True)[0]), last


def tagger(layer: str) -> Model:
    """Two layers in both directions on packed sequences. Only a trace captures it."""
    lengths = [9, 4], [3, 14, 7], [5]
    first, *others = ((torch.randint(128, (len(each), max(each) + 1)), torch.tensor(each)) for each in lengths)
    return Model(_Tagger(layer), first, (_BATCH_AND_LENGTH, {0: Dim.DYNAMIC}), others)
