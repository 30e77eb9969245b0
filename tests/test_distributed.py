"""Two gloo processes under torchrun against one process."""

import json
import os
import signal
import subprocess
import sys

import job
import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

import usae

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="torchrun is for Linux and macOS")
EVERY_TERM = {"precision": "fp32", "cosine_weight": 0.1, "l1_weight": 0.01, "steps": 20}
CASES = {
    "fast": EVERY_TERM,
    "portable": EVERY_TERM | {"backend": "torch", "decoder": "shared", "rank": 2},
    "texts": EVERY_TERM | {"text_weight": 0.1},
    "stream": EVERY_TERM | {"stream": True},
    "topk": EVERY_TERM | {"activation": "topk"},
    "general": EVERY_TERM | {"activation": "topk", "backend": "autograd", "noise": 0, "aux_weight": 0.01},
}


@pytest.fixture(scope="module")
def folder(tiny_model, tmp_path_factory):
    "What two processes left behind: each case, a run that they stopped, and one that they took over."
    folder = tmp_path_factory.mktemp("two")
    with pytest.raises(KeyboardInterrupt):
        job.run(
            tiny_model,
            folder / "taken over",
            callback=lambda row: row["step"] > 8 and signal.raise_signal(signal.SIGINT),
            **EVERY_TERM,
        )
    assert not usae.load(folder / "taken over" / "run").is_finished
    jobs = [(name, settings, 0) for name, settings in CASES.items()] + [
        ("stopped", EVERY_TERM | {"checkpoint_seconds": 0}, 8),
        ("taken over", EVERY_TERM, 0),
    ]
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    subprocess.run(
        [*launch, job.__file__, tiny_model, json.dumps(jobs)],
        cwd=folder,
        env=os.environ | loopback,
        check=True,
        timeout=300,
    )
    return folder


def assert_same(two, one):
    assert two.is_finished and one.history.aux.max() > 0
    ours, theirs = two.state_dict(), one.state_dict()
    assert_close(ours.pop("rarity"), theirs.pop("rarity"), rtol=0.03, atol=0)  # it counts texts, so it moves in jumps
    assert_close(ours, theirs, rtol=1e-3, atol=2e-4)
    assert_close(
        torch.tensor(two.history.values), torch.tensor(one.history.values), rtol=1e-2, atol=1e-2, equal_nan=True
    )


def test_collection_is_the_same(folder, tiny_model, tmp_path):
    stores = sorted((folder / "fast" / "cache").iterdir())
    two, one = job.collect(tiny_model, folder / "fast" / "cache"), job.collect(tiny_model, tmp_path)
    assert sorted((folder / "fast" / "cache").iterdir()) == stores
    assert all(torch.equal(two[view], one[view]) for view in one.views)


@pytest.mark.parametrize("case", CASES)
def test_training_is_the_same(case, folder, tiny_model, tmp_path):
    assert_same(usae.load(folder / case / "run"), job.run(tiny_model, tmp_path, **CASES[case]))


def test_a_checkpoint_resumes_under_another_process_count(folder, tiny_model, tmp_path):
    alone = job.run(tiny_model, tmp_path, **EVERY_TERM)
    assert not usae.load(folder / "stopped" / "run").is_finished
    (shard,) = (folder / "stopped" / "run").glob("checkpoint-*")  # those of earlier steps are gone
    assert load_file(shard)["W_dec.mean"].shape == (3, 51, 32)  # the second process's half of 101 features
    assert_same(job.run(tiny_model, folder / "stopped", **EVERY_TERM), alone)
    assert_same(usae.load(folder / "taken over" / "run"), alone)
    assert not list(folder.rglob("checkpoint*"))
