"""Complex tensors, and the Fourier transforms."""

import pytest
import torch
from torch import fft, randn
from torch.export import Dim

from oracle.assertions import UNCHECKED, assert_exports, assert_refused, op_types
from oracle.marks import slow

ROWS = {0: Dim.DYNAMIC}


def crandn(*size):
    return randn(*size, dtype=torch.complex64)


class Rotary(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("turns", torch.polar(torch.ones(4, 16), randn(4, 16)).T)
        self.gain = torch.nn.Parameter(crandn(4))

    def forward(self, x):
        pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * self.turns[: x.shape[0]] * self.gain.conj()).flatten(1)


@pytest.mark.parametrize("decompose", [False, slow(True)])
def test_a_rotary_embedding_with_complex_weights(decompose):
    dynamic = ({0: Dim("n", max=15)},)
    assert_exports(Rotary(), [randn(3, 8)], dynamic_shapes=dynamic, other_inputs=[[randn(1, 8)]], decompose=decompose)


def test_inputs_and_outputs_are_pairs():
    def function(z, x):
        return z, z.mH @ z, (z + 2j) * x / (1 - 1j), x + 1j, 3 - z.to(torch.complex128), z.abs(), z.sum(-1), z == x

    others = [[crandn(1, 3), randn(3)]]
    models = assert_exports(
        function, [crandn(4, 3), randn(3)], dynamic_shapes=(ROWS, None), other_inputs=others, opsets=(9, 18)
    )
    assert [d.dim_param or d.dim_value for d in models[9].graph.input[0].type.tensor_type.shape.dim] == ["z_0", 3, 2]


def test_writes_through_complex_views():
    def function(z, x):
        y = z.clone()
        y.real[0] = 1
        y.imag.mul_(2)
        y.conj()[1] += 3j
        y.mH[0, 2:] = x[2:]
        y.conj_physical().zero_()
        torch.view_as_real(y)[3, :, 1] = 7
        torch.view_as_complex(x.view(2, 2)).mul_(1j)
        z.unfold(0, 2, 2).div_(2j)
        return y

    assert_exports(function, [crandn(4, 3), randn(4)])


def test_functions_on_their_cuts_and_at_extreme_sizes():
    parts = torch.tensor([0.0, -0.0, 1e-4, -0.5, 2.0, -3.0, 40.0])
    grid = torch.complex(*torch.meshgrid(parts, parts, indexing="ij")).flatten()

    def function(z, wide):
        names = ["sqrt", "log", "log1p", "expm1", "asin", "acos", "atan", "asinh", "acosh", "atanh", "tanh", "sgn"]
        sizes = wide.abs().log(), wide / wide.flip(0), wide.angle()
        return *(getattr(torch, name)(z) for name in names), z**2, z**0, z**1.5, *sizes

    wide = torch.tensor([3e30 + 4e30j, 3e-30 - 4e-30j, -1e-30j, 1e30])
    assert_exports(function, [grid, wide], opsets=(11,))


def test_a_rule_that_has_not_opted_in_is_not_asked():
    assert_refused(lambda z: torch.renorm(z, 2, 0, 1), [crandn(3, 2)], match="(?s)aten::renorm.*takes complex")


@pytest.mark.parametrize("decompose", [False, slow(True)])
def test_the_transforms(decompose):
    def function(x, z):
        ofreal = fft.rfft(x), fft.rfft2(x, (3, 8), norm="ortho"), fft.ihfft(x, 9, 1), fft.ihfftn(x), fft.fftn(x).real
        toreal = fft.irfft(z), fft.irfft(z, 7, 1), fft.hfft2(z, norm="forward"), fft.irfftn(z, (4, 3), (2, 1))
        return (
            *ofreal,
            *toreal,
            fft.fft(z, dim=1),
            fft.ifft(x, 4),
            fft.ifft2(z),
            fft.fftshift(z),
            fft.rfftfreq(6),
            fft.fftfreq(5, 0.5),
        )

    first, other = ([randn(n, 5, 6), crandn(n, 5, 6)] for n in (2, 3))
    assert_exports(function, first, dynamic_shapes=(ROWS, ROWS), other_inputs=[other], decompose=decompose)


def test_a_dynamic_length():
    def function(x):
        spectrum = fft.rfft(x, 2 * x.shape[1])
        return fft.irfft(spectrum * spectrum)[:, : x.shape[1]], fft.ifft(x, norm="ortho")

    others = [[randn(2, n)] for n in (2, 13, 300)]
    dynamic = ({1: Dim.DYNAMIC},)
    models = assert_exports(
        function, [randn(2, 6)], dynamic_shapes=dynamic, other_inputs=others, flags=UNCHECKED, opsets=(11, 17, 20)
    )
    assert "DFT" not in op_types(models[11])
    assert "DFT" in op_types(models[17])


@pytest.mark.parametrize(
    ("length", "has_operator"),
    [
        (1000, False),
        (2048, True),
        slow(1031, True),
        slow(48000, False),
    ],
)
def test_a_long_signal(length, has_operator):
    def function(x):
        return (spectrum := fft.rfft(x, dim=0)), fft.irfft(spectrum * 1j, length, 0), fft.ifft(x.T, norm="ortho")

    models = assert_exports(function, [randn(length, 2)])
    assert ("DFT" in op_types(models[18])) == has_operator


@pytest.mark.parametrize("decompose", [False, slow(True)])
def test_short_time_transforms(decompose):
    def function(x, z):
        window = torch.hann_window(12)
        spectra = torch.stft(x, 16, 5, 12, window, return_complex=True)
        whole = torch.stft(z, 8, 4, normalized=True, window=torch.ones(8))
        return (
            spectra.abs() ** 2,
            torch.stft(x[0], 16, 5, 12, window, center=False, onesided=False, return_complex=True),
            torch.istft(spectra * spectra.angle().cos(), 16, 5, 12, window),
            torch.istft(spectra, 16, 5, 12, window, length=30),
            torch.istft(spectra[0], 16, 5, window=torch.ones(16), center=False, length=100),
            torch.istft(whole, 8, 4, normalized=True, window=torch.ones(8), return_complex=True),
        )

    dynamic = None if decompose else ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC}, None)
    others = [] if decompose else [[randn(1, 57), crandn(20)]]
    inputs = [randn(2, 40), crandn(20)]
    assert_exports(function, inputs, dynamic_shapes=dynamic, other_inputs=others, decompose=decompose, flags=UNCHECKED)


@pytest.mark.conformance
@pytest.mark.parametrize(("size", "dtype"), [(2048, torch.float32), (3000, torch.float32), (16, torch.float64)])
def test_short_time_transforms_that_are_no_convolution(size, dtype):
    def function(x, window):
        spectra = torch.stft(x, size, window=window, normalized=True, return_complex=True)
        aligned = torch.stft(x, size, size // 2, 8, window[:8], center=False, align_to_window=True, return_complex=True)
        return spectra, torch.istft(spectra, size, window=window, normalized=True), aligned[..., :3]

    inputs = [randn(2, 2 * size, dtype=dtype), torch.hann_window(size, dtype=dtype)]
    models = assert_exports(function, inputs)
    assert ("STFT" in op_types(models[18])) == (size == 2048)


@pytest.mark.parametrize(
    ("dynamo", "dynamic"),
    [(None, False), slow(None, True), slow(False, True)],
)
def test_from_python(client, dynamo, dynamic):
    class Filter(Rotary):
        def forward(self, x, z):
            spectra = torch.stft(x, 6, 3, window=torch.ones(6), return_complex=True) * self.gain[:, None].conj()
            return (spectra * (1 + 2j)).abs(), fft.ifft(z).to(torch.complex128) * 1j, z.conj().imag

    options = {"dynamo": dynamo, "dynamic_axes": {"x": [0], "z": [0]} if dynamic else None}
    result = client.export(Filter(), (randn(2, 20), crandn(3, 4)), verify=True, **options)
    assert result.inputs["z"].endswith(",4,2]")


def test_addr_promotes_its_tensors():
    def function(z, x, n):
        return torch.addr(z, n, n), torch.addr(z.to(torch.complex128), x, z[0], alpha=1j)

    assert_exports(function, [crandn(2, 2), randn(2), torch.tensor([1, 2])], opsets=(18,))
