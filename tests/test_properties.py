"""Properties that must hold at awkward shapes. The examples are the same on every run."""

from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch.nn.functional import normalize
from torch.testing import assert_close

import usae
from usae.errors import InputError
from usae.fast.cpu import CpuMatrix, Screen
from usae.fast.engine import SparseZ
from usae.fast.products import Multiplier, rounded
from usae.fast.weights import Matrix
from usae.hardware import int8_kernel
from usae.sae.codes import Codes

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
seeds, sizes = st.integers(0, 2**31), st.integers(1, 9)


def whole_numbers(*shape):
    "Small integers, so that ties, zeros and empty rows are common and every product is exact."
    return torch.randint(-2, 3, shape).float() * (torch.rand(shape[0], *[1] * (len(shape) - 1)) < 0.8)


@seeded
@given(
    seeds,
    sizes,
    sizes,
    st.sampled_from([1, 7, 300]),
    st.integers(1, 40),
    st.booleans(),
    st.sampled_from([Matrix, CpuMatrix]),
)
def test_top_keeps_the_largest_positive_entries(seed, n_groups, group_size, n_features, budget, masked, kind):
    torch.manual_seed(seed)
    weights, bias = whole_numbers(n_features, 3), whole_numbers(n_features)
    allowed = torch.rand(n_features) < 0.5 if masked else None
    matrix = kind(weights, torch.float32)
    for scale in (3, 1):  # the first call leaves a guess that is too high for the second
        x = scale * whole_numbers(n_groups * group_size, 3)
        scores = (x @ weights.T + bias).relu() * (allowed if masked else 1)
        codes = matrix.top(x, bias, group_size, budget, allowed)
        assert (codes.rows * n_features + codes.features).diff().gt(0).all()
        found = codes.dense()
        assert torch.equal(found, scores * (found > 0))
        expected = scores.view(n_groups, -1).sort(descending=True).values
        expected[:, budget:] = 0
        assert torch.equal(found.view(n_groups, -1).sort(descending=True).values, expected)


@seeded
@given(seeds, sizes, sizes, st.integers(2, 20), st.sampled_from([Matrix, CpuMatrix]))
def test_products_and_gradients_equal_the_dense_ones(seed, n_rows, n_features, width, kind):
    torch.manual_seed(seed)
    z, weights, vectors = (
        whole_numbers(n_rows, n_features).relu(),
        normalize(torch.randn(n_features, width)),
        torch.randn(n_rows, width),
    )
    codes, shift = Codes.from_dense(z), seed % n_rows
    assert_close(codes @ weights, z @ weights)
    sparse = SparseZ(codes, 1)
    assert_close((sparse * sparse.roll(-shift, 1)).sum(-1)[0], (z * z.roll(-shift, 0)).sum(1))
    matrix = kind(weights.clone())
    assert_close(matrix.update(codes, vectors, 0.1, 0), (vectors @ weights.T)[codes.rows, codes.features])
    gradient = z.T @ vectors
    assert_close(10 * matrix.mean, gradient - (gradient * weights).sum(1, keepdim=True) * weights, atol=1e-4, rtol=1e-4)


def awkward_rows(n_rows, width):
    "Rows of every scale: random, constant (the largest sums), with spikes (the largest pairs), and empty."
    kinds = torch.randn(4, n_rows, width)
    kinds[1], kinds[2], kinds[3] = kinds[1, :, :1].sign(), kinds[2].sign() * (torch.arange(width) < 2), 0
    return kinds[torch.randint(4, (n_rows,)), torch.arange(n_rows)] * 10.0 ** torch.randint(-3, 4, (n_rows, 1))


@pytest.mark.skipif(not int8_kernel(), reason="needs AVX2")
@pytest.mark.parametrize("kernel", ["avx2", "vnni"])  # without VNNI, torch emulates it
@settings(seeded, max_examples=30)
@given(seeds, st.integers(1, 140), st.integers(1, 40), st.sampled_from([2, 95, 96, 97, 300]))
def test_eight_bit_products_are_exact_and_screening_misses_nothing(kernel, seed, n_features, n_rows, width):
    torch.manual_seed(seed)
    with patch("usae.fast.products.int8_kernel", lambda: kernel):
        matrix, x = awkward_rows(n_features, width), Multiplier(awkward_rows(n_rows, width), torch.int8)
        small, scales = rounded(matrix, torch.int8)
        assert ((small * scales[:, None] - matrix).abs() <= 0.501 * scales[:, None]).all()
        for size in (1, n_features):  # the second needs more room than the first
            assert torch.equal(x.raw(small[:size])[:, :n_rows], small[:size].int() @ x.x.int().T)
        matrix, bias, x = torch.randn(n_features, width), torch.randn(n_features), torch.randn(n_rows, width)
        screened, in_fp32 = (Screen(matrix, bias, rows)(x, 1.0).dense() for rows in (64, 1))
        assert torch.equal(screened, in_fp32)


models = st.fixed_dictionaries(
    {"normalize": st.sampled_from(["view", "joint", "unit"]), "seed": st.integers(0, 99), "k": st.integers(1, 20)},
    optional={"preset": st.sampled_from(["plain", "default"])},
)


def trained(options):
    torch.manual_seed(options["seed"])
    x = torch.randn(150, 11) * torch.logspace(0, 2, 11)
    return x, usae.train(
        usae.Activations.from_tensors({"a": x, "b": x + torch.randn_like(x)}), n_features=20, steps=2, **options
    )


@settings(seeded, max_examples=15)
@given(models, st.lists(st.integers(0, 150), max_size=4))
def test_codes_do_not_depend_on_batching(options, cuts):
    x, sae = trained(options)
    whole = sae.encode_sparse(x, "a").dense()
    assert whole.any()
    assert_close(sae.encode(x, "a"), whole)
    assert torch.equal(
        torch.cat([sae.encode_sparse(part, "a").dense() for part in x.tensor_split(sorted(cuts))]), whole
    )


@settings(seeded, max_examples=10)
@given(models)
def test_saving_and_loading_is_exact(options):
    x, sae = trained(options)
    with TemporaryDirectory() as folder:
        sae.save(folder)
        loaded = usae.load(folder)
    assert_close(loaded.state_dict(), sae.state_dict(), rtol=0, atol=0)
    assert loaded.config == sae.config and loaded.history.equals(sae.history)
    assert torch.equal(loaded(x, "b"), sae(x, "b"))


words = st.tuples(st.integers(0, 30), st.sampled_from(["tree {}", "TREE {}", " tree  {}"])).map(
    lambda w: w[1].format(w[0])
)


@seeded
@given(st.lists(st.tuples(st.integers(0, 8), words, words), min_size=2, max_size=30), st.floats(0.05, 0.95), seeds)
def test_splits_share_no_group_or_text(rows, share, seed):
    groups, en, es = map(list, zip(*rows))
    x = np.random.default_rng(0).random((len(rows), 2))
    acts = usae.Activations.from_tensors({"en": x, "es": x}, groups, {"en": en, "es": es})
    try:
        train, test = acts.split(share, seed)
    except InputError:
        assume(False)

    def texts(part):
        return {tuple(text.lower().split()) for column in part.texts.values() for text in column}

    assert len(train) and len(test)
    assert not set(train.groups) & set(test.groups) and not texts(train) & texts(test)
