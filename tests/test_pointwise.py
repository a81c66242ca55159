"""Element-wise operators on the values where formulas go wrong: NaN, infinities, zeros, ties and 64-bit integers."""

import math
from functools import partial

import pytest
import torch
from torch import special
from torch.nn import functional as F

from oracle.assertions import assert_exports, assert_refused
from oracle.compare import EXACT, Tolerance

OPSETS = (9, 11, 18, 28)
EDGES = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.5, -3.5, 0.1, 7.25, -20.25, 1e-6]
WHOLE = [0, 1, -1, 2, -3, 7, 63, 64, -100, 2**31 + 5, 2**53 + 1, -(2**62) - 3]


def named(module, names):
    return [getattr(module, name) for name in names.split()]


def each(functions):
    return lambda *inputs: [function(*inputs) for function in functions]


def pairs(values, dtype):
    row = torch.tensor(values).to(dtype) if isinstance(values[0], int) else torch.tensor(values, dtype=dtype)
    return row[:, None].clone(), row


UNARY = [
    *named(torch, "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal logit sin cos tan asin acos atan sinh"),
    *named(torch, "cosh tanh asinh acosh atanh sinc deg2rad angle abs neg sign square floor ceil trunc round frac"),
    *named(torch, "nan_to_num isnan isinf isposinf isneginf isfinite signbit logical_not frexp sigmoid erf"),
    *named(F, "relu relu6 hardtanh leaky_relu rrelu elu selu celu hardsigmoid softplus logsigmoid hardshrink"),
    partial(torch.round, decimals=1),
    partial(torch.logit, eps=0.2),
    partial(torch.nan_to_num, nan=2.0, posinf=3.0),
    partial(torch.clamp, min=2, max=1),
    partial(torch.clamp, max=1),
    partial(F.softplus, beta=3, threshold=0.2),
    partial(F.celu, alpha=-2.0),
    partial(F.threshold, threshold=0.5, value=9),
]
GATED = [*named(F, "gelu silu mish hardswish softshrink"), partial(F.gelu, approximate="tanh")]
SPECIAL = [
    *named(special, "erfc erfcx erfinv ndtr log_ndtr ndtri gammaln digamma entr i0 i1 i0e i1e spherical_bessel_j0"),
    *named(special, "modified_bessel_k0 scaled_modified_bessel_k1"),
]
BINARY = [
    *named(torch, "add sub mul div floor_divide remainder fmod pow atan2 hypot copysign logaddexp logaddexp2 xlogy"),
    *named(torch, "maximum minimum fmax fmin heaviside eq ne lt le gt ge isclose logical_xor clamp_min"),
    partial(torch.div, rounding_mode="trunc"),
    partial(torch.rsub, alpha=3),
]
INTEGER = [
    *named(torch, "add sub mul maximum minimum eq le bitwise_and bitwise_or bitwise_xor gcd"),
    *named(torch, "bitwise_left_shift bitwise_right_shift"),
    lambda x, y: [~x, -x, x & 15, x >> 2, x << 3, x**3, x // 4, x % 4, x.relu(), x.clamp(2, 9), x.sign(), x + 0.5],
    lambda x, y: [x // (y | 1), x % (y | 1), x.fmod(y | 1), x.div(y | 1, rounding_mode="trunc"), x ** (y & 31)],
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_unary_functions(dtype):
    assert_exports(each(UNARY), [torch.tensor(EDGES, dtype=dtype)], opsets=OPSETS)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_gated_activations(dtype):
    assert_exports(each(GATED), [torch.linspace(-9, 9, 37, dtype=dtype)], opsets=(9, 14, 20, 28))


def test_special_functions():
    assert_exports(each(SPECIAL), [torch.tensor(EDGES)], opsets=(9, 28))


def test_small_results_keep_their_digits():
    functions = [torch.expm1, torch.log1p, torch.erfinv, lambda x: special.ndtri(x.abs()), lambda x: (x * 80).erfc()]
    assert_exports(each(functions), [torch.tensor([1e-30, -1e-12, 3e-8, -1e-4, 0.1])], tolerance=Tolerance(1e-5, 0))


def test_logarithms_are_whole_at_powers():
    inputs = [2.0 ** torch.arange(-40, 41), 10.0 ** torch.arange(11)]
    assert_exports(lambda x, y: [x.log2(), y.log10()], inputs, tolerance=EXACT)


def test_binary_functions():
    assert_exports(each(BINARY), pairs(EDGES, torch.float32), opsets=OPSETS)


def test_float_remainders_and_neighbours_are_exact():
    inputs = pairs([1e30, -3e12, 16777215.0, 1.0, 0.1, -7e-5], torch.float32)
    assert_exports(each([torch.fmod, torch.remainder, torch.nextafter]), inputs, opsets=(9, 10), tolerance=EXACT)


def test_half_quotients_round_as_in_pytorch():
    def quotients(x, y):
        return [x.div(y, rounding_mode="trunc"), x.div(0.013, rounding_mode="trunc"), x // 0.013, x % y]

    inputs = [torch.linspace(-9, 9, 100).half()[:, None], torch.linspace(0.01, 0.1, 50).half()]
    assert_exports(quotients, inputs, tolerance=EXACT)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.int64])
def test_integers(dtype):
    assert_exports(each(INTEGER), pairs(WHOLE, dtype), opsets=OPSETS)


def test_promotion():
    def mixed(half, whole, flags, double):
        scaled = [half * 1e-8 * 1e6, half / 1e5, half + double, whole * double, whole * half.shape[0], 2**whole]
        chosen = [torch.where(flags, whole, 0.5), torch.where(flags, 1, 2), whole.clamp(min=0.5), whole > 1.5]
        return scaled + chosen + [flags + flags, flags * whole, flags / 2, flags.masked_fill(flags, 0), whole.sqrt()]

    inputs = [torch.tensor([6e4, -3e4]).half(), torch.tensor([1, 2]).int(), torch.tensor([True, False])]
    assert_exports(mixed, [*inputs, torch.tensor(2.0).double()], opsets=OPSETS)


def test_a_large_integer_rounds_once_to_float32():
    number = 2**60 + 2**36 + 1  # in float64 it is a tie between two float32s
    assert_exports(lambda x: [x + number, torch.full_like(x, number)], [torch.zeros(2)], tolerance=EXACT)


def test_softmax_takes_one_axis_at_every_opset():
    def softmaxes(x):
        masked = x.masked_fill(x > -0.5, -math.inf)
        return [x.softmax(0), x.log_softmax(1), x.softmax(-1), F.glu(x, 2), torch._safe_softmax(masked, 1)]

    dynamic = [{0: torch.export.Dim.DYNAMIC}]
    others = [[torch.randn(0, 3, 4)], [torch.randn(1, 3, 4)]]
    assert_exports(softmaxes, [torch.randn(2, 3, 4)], dynamic_shapes=dynamic, other_inputs=others, opsets=OPSETS)


def test_dropout_in_training():
    def statistics(x):
        dropped = [F.dropout(x, 0.25), F.dropout1d(x, 0.25), F.alpha_dropout(x, 0.25, training=True)]
        return [y.mean() for y in dropped] + [(y == 0).float().mean() for y in dropped] + [F.dropout(x, 1.0)]

    inputs = [torch.ones(200, 200, 2)]
    assert_exports(statistics, inputs, opsets=(12, 28), tolerance=Tolerance(0, 0.04), flags=["--training"])
    assert_refused(lambda x: F.dropout(x, 0.25), inputs, opsets=(11,), match="opset 12", flags=["--training"])


@pytest.mark.parametrize("decompose", [False, True])
@pytest.mark.parametrize(
    "module",
    [
        torch.nn.Dropout(),
        torch.nn.Dropout1d(),
        torch.nn.AlphaDropout(),
        torch.nn.TransformerEncoderLayer(4, 2, 8),
        lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.1),
        lambda x: x * x.new_empty(2, 1, 1).bernoulli_(0.9),
    ],
)
def test_active_dropout_is_refused_with_the_fix(module, decompose):
    fix = r"call eval\(\).*--training"
    assert_refused(module, [torch.ones(2, 3, 4)], match=fix, opsets=(9, 23), decompose=decompose)


def test_active_dropout_between_recurrent_layers_is_refused():
    assert_refused(torch.nn.LSTM(4, 4, 2, dropout=0.5), [torch.ones(2, 3, 4)], match="dropout is active")


def test_zeta_and_polygamma_at_infinity():
    edges = torch.tensor([math.inf, -math.inf, math.nan, 0.5, 1, 2, 3, -1, -1.5, 0])
    assert_exports(lambda s, q: special.zeta(s, q), [edges[:, None], edges[None]])
    assert_exports(lambda x: [torch.polygamma(n, x) for n in range(4)], [edges[:7]])


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.int16, torch.uint8])
def test_integer_powers_wrap_at_any_exponent(dtype):
    def powers(x, exponent):
        return x**exponent, 2**exponent, 3**exponent, x ** torch.arange(70, dtype=dtype)

    x = torch.tensor([[0], [1], [-1], [2], [-2], [3], [7]]).to(dtype)
    exponent = torch.tensor([0, 1, 63, 64, 65, 100, 255, 2**14 + 1, 2**62 + 1]).to(dtype)
    assert_exports(powers, [x, exponent], opsets=OPSETS, tolerance=EXACT)
