"""The plain step against a transcription of the equations, and every fast step against the plain one."""

from importlib.util import find_spec

import pytest
import torch
from dense import NAMES, DenseUSAE
from torch.testing import assert_close

from usae import Activations
from usae.exchange.trained import untrained
from usae.fast.general import choose_step
from usae.sae.config import make_config
from usae.sae.start import new_model
from usae.sae.step import Step

SMALL = {"n_features": 70, "k": 3, "k_aux": 5, "batch_size": 9, "steps": 12, "dead_after": 1, "precision": "fp32"}
ALL_TERMS = {"noise": 0, "l1_weight": 0.03, "cosine_weight": 0.2, "aux_weight": 0.5, "partners": 0}
CASES = {
    "thesis": (3, {"preset": "thesis", "lr": 1e-3, "language_shares": {"0": 5, "1": 2, "2": 1}}),
    "two views": (2, ALL_TERMS),
    "topk": (2, ALL_TERMS | {"activation": "topk"}),
    "low rank": (4, ALL_TERMS | {"decoder": "shared", "rank": 2}),
    "plain": (2, {"preset": "plain", "normalize": "joint"}),
    "one view": (1, {}),
}
MORE = {
    "nested": (2, ALL_TERMS | {"nested": (8, 30), "noise": 0.5}),
    "wide": (
        2,
        ALL_TERMS | {"n_features": 640, "dead_after": 2, "nested": (200,)},
    ),  # sparse enough for the sparse products
}
GENERAL = {
    "relu": (2, ALL_TERMS | {"activation": "relu", "n_features": 640, "lr": 1e-4}),
    "jumprelu": (3, ALL_TERMS | {"activation": "jumprelu", "n_features": 640, "decoder": "shared", "rank": 2}),
}
ACCELERATOR, CPU = torch.device("cuda" if torch.cuda.is_available() else "cpu"), torch.device("cpu")


def make(n_views, settings):
    torch.manual_seed(0)
    n_rows = (SMALL | settings)["batch_size"]
    x = torch.randn(12, n_views, n_rows, 13) + torch.randn(12, 1, n_rows, 13) + torch.randn(n_views, 1, 13)
    acts = Activations.from_tensors({str(i): x[:, i].flatten(0, 1) for i in range(n_views)})
    return x, acts, make_config(13, n_views, **SMALL | settings)


def step_of(acts, config, backend=None, device=CPU, focus=None):
    sae = new_model(acts, config)
    sae.b_enc.data -= 0.17 * (not config.is_top)  # so that few features are active
    return (choose_step(config, device, backend) if backend else Step)(sae, config, device, focus)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("has_focus", [False, True])
def test_the_plain_step_agrees_with_the_equations(case, has_focus):
    x, acts, config = make(CASES[case][0], CASES[case][1] | {"noise": 0.5 * has_focus})
    focus, dense = torch.randn(13, 13) / 4, DenseUSAE(untrained(acts, config))
    step, options = step_of(acts, config, focus=focus if has_focus else None), {}
    if has_focus:
        assert step.inputs.noise.std() * 13**0.5 == pytest.approx(0.5, rel=0.01)
        step.inputs.noise.fill_(0.1)
        options = {"encoder_input": lambda x: x @ focus + 0.1}
    for number, batch in enumerate(x):
        terms, expected = step(batch.clone(), number), dense.step(batch, number, **options)
        assert {name: float(terms.get(name, 0)) for name in expected} == pytest.approx(expected, rel=1e-4, abs=1e-6)
        state = step.state()
        for name in NAMES:
            weights = dense.weights[name]
            if number == 0 and weights.numel():  # Adam's first moment is then the gradient, scaled
                assert_close(10 * state[f"{name}.mean"], weights.grad, rtol=1e-3, atol=1e-5)
            assert_close(state[f"{name}.values"], weights.detach(), rtol=0, atol=2e-4)
    assert expected["aux"] > 0


def compare(case, backend, device=CPU, n_steps=12):
    x, acts, config = make(*(CASES | MORE | GENERAL)[case])
    focus = torch.randn(13, 13) / 4 if case == "nested" else None
    fast, plain = step_of(acts, config, backend, device, focus), step_of(acts, config, focus=focus)
    assert type(fast) is not Step
    for number, batch in enumerate(x[:n_steps]):
        found, expected = (
            {name: float(each) for name, each in step(batch.clone(), number).items()} for step in (fast, plain)
        )
        assert {name: each for name, each in found.items() if each or name in expected} == pytest.approx(
            expected, rel=1e-4, abs=1e-6
        )
        ours = fast.state()
        for name, each in plain.state().items():
            if name.endswith(".values") or number == 0:
                assert_close(ours[name].view_as(each), each, rtol=1e-3, atol=2e-4 if name.endswith(".values") else 1e-6)
    assert expected["aux"] > 0


@pytest.mark.parametrize("backend, device", [("auto", CPU), ("torch", ACCELERATOR), ("autograd", CPU)])
@pytest.mark.parametrize("case", CASES | MORE)
def test_a_fast_step_agrees_with_the_plain_one(case, backend, device):
    compare(case, backend, device)


@pytest.mark.parametrize("case", GENERAL)
def test_the_general_step_agrees_with_the_plain_one(case):
    compare(case, "auto")


@pytest.mark.skipif(not find_spec("triton"), reason="Triton is built for Linux only")
def test_triton_agrees_with_the_plain_step():
    compare("two views", "triton", ACCELERATOR, n_steps=2)


def test_sampled_pairs_are_unbiased():
    x, acts, config = make(5, ALL_TERMS | {"partners": 1, "lr": 0, "pairs": "sum"})
    expected, step = DenseUSAE(untrained(acts, config)).step(x[0], 0), step_of(acts, config, "auto")
    draws = [step(x[0].clone(), number) for number in range(200)]
    for name in ("cross", "cosine"):
        values = torch.stack([terms[name] for terms in draws])
        assert values.std() > 1e-3 and abs(values.mean() - expected[name]) < 3 * values.std() / len(values) ** 0.5


@pytest.mark.parametrize("backend", ["auto", "autograd"])
@pytest.mark.parametrize("precision", ["auto", "bf16"])
def test_fast_formats_stay_close(precision, backend):
    # Rounding swaps features at the cut-off, which moves the loss either way. A large batch averages that out.
    x, acts, config = make(2, MORE["wide"][1] | {"precision": precision, "nested": (), "batch_size": 144})
    dense, step = DenseUSAE(untrained(acts, config)), step_of(acts, config, backend)
    for number, batch in enumerate(x):
        loss = float(sum(step(batch.clone(), number).values()))
        assert loss == pytest.approx(sum(dense.step(batch, number).values()), rel=0.02)
