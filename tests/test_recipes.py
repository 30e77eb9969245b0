"""Every recipe learns, saves, resumes and exports, and a trained model can be taken further."""

import signal
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import usae
from usae.errors import InputError, StorageError
from usae.sae.toy import Toy

SMALL = {"n_features": 192, "k": 4, "steps": 150, "lr": 0.005, "batch_size": 128, "device": "cpu"}


class Shrink(nn.Module):
    def __init__(self):
        super().__init__()
        self.floor = nn.Parameter(torch.full((192,), 0.1))

    def forward(self, scores):
        return (scores - self.floor.abs()).relu()


class Probe(nn.Linear):
    "A term with weights of its own, which also looks at the model's."

    def __init__(self):
        super().__init__(192, 1)
        nn.init.ones_(self.weight), nn.init.zeros_(self.bias)

    def forward(self, batch):
        return 1e-3 * (super().forward(batch.z).square().mean() + batch.sae.W_enc.square().mean())


BUILT_IN = {name: {"activation": name} for name in ("relu", "topk", "batch_topk", "jumprelu")}
BUILT_IN |= {"nested": {"nested": [48, 96]}, "nested jumprelu": {"activation": "jumprelu", "nested": [96]}}
OWN = {"own activation": {"activation": Shrink(), "l1_weight": 0.1}, "own term": {"terms": [Probe()]}}


@pytest.fixture(scope="module")
def acts():
    return usae.Activations.from_tensors(dict(zip("ab", Toy(accent=0.4).sample(4000))))


def stop(row):
    if 60 < row["step"] < 80:
        signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("recipe", BUILT_IN | OWN)
def test_a_recipe_learns_resumes_and_exports(recipe, acts, tmp_path):
    options = SMALL | (BUILT_IN | OWN)[recipe]
    with pytest.raises(KeyboardInterrupt):
        usae.train(acts, out=tmp_path, callback=stop, **options)
    usae.train(acts, out=tmp_path, **options)
    sae, x = usae.load(tmp_path, Shrink() if recipe == "own activation" else None), acts["b"][:500]
    assert_close(sae.state_dict(), usae.train(acts, **options).state_dict(), rtol=0, atol=0)
    scores = usae.evaluate(sae, acts, baselines="none").table.iloc[0]
    assert scores.fvu < 0.45 and 2 < scores.l0 < 40
    sae(x.requires_grad_(), "b").sum().backward()
    assert x.grad.any() and sae.W_enc.grad.any()
    if recipe == "own activation":
        for call in (lambda: usae.load(tmp_path), lambda: sae.to_sae_lens("b")):
            with pytest.raises(InputError, match="Shrink"):
                call()
    else:
        assert ((sae.to_sae_lens("b")(x) - sae(x, "b")).abs().amax(1) < 1e-3).float().mean() > 0.99
    if recipe == "own term":
        with pytest.raises(StorageError, match="terms=.'Probe"):
            usae.train(acts, out=tmp_path)


def test_the_baselines_get_the_users_activation(acts, tmp_path):
    train, test = acts.split()
    usae.evaluate(
        usae.train(train, out=tmp_path, **SMALL | OWN["own activation"] | OWN["own term"] | {"steps": 3}),
        test,
        baselines="all",
    )
    assert len(usae.evaluate(sae := usae.load(tmp_path, Shrink()), test, baselines="all").table) == 11
    assert all(isinstance(each.activation, Shrink) for each in sae.baselines.saes.values())


def test_a_checkpoint_moves_between_backends(acts, tmp_path):
    for name, (first, then) in {"one": ("auto", "autograd"), "other": ("autograd", "auto")}.items():
        options = SMALL | {"precision": "fp32", "out": tmp_path / name}
        with pytest.raises(KeyboardInterrupt):
            usae.train(acts, backend=first, callback=stop, **options)
        fvu = usae.train(acts, backend=then, **options).history.fvu.iloc[-1]
        assert fvu == pytest.approx(usae.train(acts, **SMALL, precision="fp32").history.fvu.iloc[-1], rel=0.03)


@pytest.mark.parametrize("activation", [None, "jumprelu"])
def test_init_starts_where_the_model_left_off(activation, acts):
    first, second = acts.take(slice(2000)), acts.take(slice(2000, None))
    sae = usae.train(first, **SMALL)
    kept = {name: each.clone() for name, each in sae.state_dict().items()}
    again = usae.train(second, init=sae, activation=activation, steps=1, lr=0)
    assert torch.cosine_similarity(again.encode(acts["a"], "a"), sae.encode(acts["a"], "a")).median() > 0.99
    assert again.has_seen(acts).all() and again.config.k == 4
    assert_close(sae.state_dict(), kept, rtol=0, atol=0)


def test_init_takes_a_plain_sae_to_new_views(acts, tmp_path):
    usae.train(acts.select(["a"]), out=tmp_path, **SMALL)
    warm, cold = (usae.train(acts, init=init, **SMALL | {"steps": 10}) for init in (tmp_path, None))
    assert len(warm.W_dec) == 2 and warm.history.fvu.iloc[-1] < 0.7 * cold.history.fvu.iloc[-1]


def test_an_extension_can_itself_be_interrupted(acts, tmp_path):
    for name in ("straight", "stopped"):
        usae.train(acts, out=tmp_path / name, **SMALL | {"steps": 40})
    with pytest.raises(KeyboardInterrupt):
        usae.train(acts, out=tmp_path / "stopped", steps=150, callback=stop)
    assert 60 < usae.load(tmp_path / "stopped").step < 80
    straight, resumed = (usae.train(acts, out=tmp_path / name, steps=150) for name in ("straight", "stopped"))
    assert_close(resumed.state_dict(), straight.state_dict(), rtol=0, atol=0)
    assert resumed.history.step.is_monotonic_increasing and resumed.history.step[0] == 1


def test_the_method_runs_without_the_fast_engine():
    script = """
import sys, usae
from usae.sae.training import Trainer
from usae.sae.toy import Toy
acts = usae.Activations.from_tensors(dict(zip("ab", Toy().sample(300))))
assert Trainer(acts, usae.TrainConfig(64, 4, steps=2)).run()
assert not [name for name in sys.modules if name.startswith(("numba", "usae.fast"))]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_edited_term_is_not_mistaken_for_the_stored_one(acts, tmp_path):
    options = SMALL | {"steps": 2, "out": tmp_path}
    for _ in range(2):
        usae.train(acts, terms=[lambda batch: 0.1 * batch.z.mean()], **options)
    with pytest.raises(StorageError, match="holds a run with terms"):
        usae.train(acts, terms=[lambda batch: 0.2 * batch.z.mean()], **options)
