"""Faults, each brought about for real, in a child process where it would harm this one."""

import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import job
import psutil
import pytest
import torch
from torch.testing import assert_close

import usae
from usae.activations.collect import DEFAULT_MODEL
from usae.activations.models import identify, load_config
from usae.errors import DivergedError, LimitError, StorageError
from usae.sae.training import Trainer

resource = pytest.importorskip("resource", reason="these faults are brought about with POSIX signals and limits")

# Children fork from a server that has done the slow imports and started no threads.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(
    [
        "usae.exchange.train",
        "transformers.models.llama.modeling_llama",
        "transformers.models.auto.tokenization_auto",
        "pandas",
        "scipy.linalg",
    ]
)
EVERY_STEP = {"checkpoint_seconds": 0, "steps": 12}


def in_child(target, *args):
    (child := processes.Process(target=target, args=args)).start()
    child.join(200)
    return child.exitcode


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"}


def interrupted(model, folder):
    with pytest.raises(KeyboardInterrupt) as caught:
        job.run(
            model, folder, callback=lambda row: row["step"] > 4 and signal.raise_signal(signal.SIGINT), **EVERY_STEP
        )
    return caught.value.sae


@pytest.fixture(scope="module")
def straight(tiny_model, tmp_path_factory):
    return job.run(tiny_model, tmp_path_factory.mktemp("straight"), steps=12)


def run_until_killed(model, folder, writes, delay):
    "Die at the given file write, which is left torn, or at a random moment after it."
    from usae.activations.store import StoreWriter

    add, fsync, count = StoreWriter.add, os.fsync, iter(range(1, 10**6))
    StoreWriter.add = lambda self, *args: (
        add(self, *args),
        len(self.waiting) > 20 and self.flush(),
    )  # as a slow model would

    def dying_fsync(descriptor):
        if next(count) == writes:
            if delay:
                return signal.setitimer(signal.ITIMER_REAL, delay)  # SIGALRM's default action ends the process
            for partial in Path(folder).rglob(".partial-*"):
                os.truncate(partial, partial.stat().st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)
        fsync(descriptor)

    os.fsync = dying_fsync
    job.run(model, folder, **EVERY_STEP)


def test_killed_runs_resume_bit_for_bit(tiny_model, straight, tmp_path):
    chance, stages = random.Random(0), set()
    for _ in range(30):
        status = in_child(
            run_until_killed, tiny_model, tmp_path, chance.randint(6, 15), chance.choice([0, 0.01 * chance.random()])
        )
        if status == 0:
            break
        assert status in (-signal.SIGKILL, -signal.SIGALRM)
        stages.add("training" if (tmp_path / "run" / "run.json").exists() else "collecting")
    assert stages == {"collecting", "training"}
    resumed = usae.load(tmp_path / "run")
    assert_close(resumed.state_dict(), straight.state_dict(), rtol=0, atol=0)
    assert resumed.history.equals(straight.history)


def run_out_of_disk(model, folder):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))  # the system then refuses writes, as on a full disk
    with pytest.raises(StorageError, match="Could not write .*checkpoint.*intact"):
        job.run(model, folder, **EVERY_STEP)
    with pytest.raises(StorageError, match="Could not write .*other cache"):
        job.collect(model, folder / "other cache")


def test_a_full_disk_loses_nothing(tiny_model, straight, tmp_path):
    step = interrupted(tiny_model, tmp_path).step
    assert in_child(run_out_of_disk, tiny_model, tmp_path) == 0
    assert usae.load(tmp_path / "run").step == step
    assert_close(job.run(tiny_model, tmp_path, steps=12).state_dict(), straight.state_dict(), rtol=0, atol=0)
    assert torch.equal(job.collect(tiny_model, tmp_path / "other cache")["lv"], straight.trained_on["lv"])


@pytest.mark.parametrize(
    "pattern",
    ["run/checkpoint.safetensors", "run/run.json", "cache/*/vectors.bin", "cache/*/index.bin", "cache/*/keys.bin"],
)
def test_a_truncated_file_is_named_and_nothing_is_touched(pattern, tiny_model, tmp_path):
    interrupted(tiny_model, tmp_path)
    path = next(tmp_path.glob(pattern))
    os.truncate(path, path.stat().st_size - 9)
    before = contents(tmp_path)
    with pytest.raises(StorageError, match=f"{path.name} is damaged"):
        job.run(tiny_model, tmp_path, **EVERY_STEP)
    assert contents(tmp_path) == before


def find_it_busy(model, folder):
    with pytest.raises(StorageError, match="Another process is writing"):
        job.run(model, folder, overwrite=True)


def test_a_second_process_is_turned_away(tiny_model, straight, tmp_path):
    statuses = []
    sae = job.run(
        tiny_model,
        tmp_path,
        callback=lambda row: row["step"] == 5 and statuses.append(in_child(find_it_busy, tiny_model, tmp_path)),
        **EVERY_STEP,
    )
    assert statuses == [0]
    assert_close(sae.state_dict(), straight.state_dict(), rtol=0, atol=0)


def test_a_run_resumes_with_its_own_settings(tiny_model, straight, tmp_path, monkeypatch):
    interrupted(tiny_model, tmp_path)
    monkeypatch.setattr("usae.sae.config._for_data", lambda *_: {"n_features": 32, "k": 2, "steps": 7})
    resumed = usae.train(straight.trained_on, out=tmp_path / "run", device="cpu")
    assert_close(resumed.state_dict(), straight.state_dict(), rtol=0, atol=0)


def test_a_users_files_are_never_lost(straight, tmp_path):
    (tmp_path / "history.json").write_text("mine")
    for call in (
        lambda: usae.train(straight.trained_on, out=tmp_path, overwrite=True, steps=1),
        lambda: straight.save(tmp_path, overwrite=True),
    ):
        with pytest.raises(StorageError, match="history.json is not from a usae run"):
            call()
    assert contents(tmp_path) == {tmp_path / "history.json": b"mine"}


def test_a_finished_run_is_not_overwritten_unasked(tiny_model, straight):
    folder = straight.folder.parent
    before = contents(folder)
    with pytest.raises(StorageError, match="holds a run with k=4"):
        job.run(tiny_model, folder, steps=12, k=5)
    assert job.run(tiny_model, folder, steps=12).is_finished
    assert contents(folder) == before


@pytest.mark.parametrize("table", ["encoder", "decoder"])
def test_nan_stops_the_run_and_keeps_the_last_checkpoint(table, tiny_model, straight, tmp_path, monkeypatch):
    step = Trainer.advance

    def poisoned(self):
        if self.done == 6:
            getattr(self.step, table).values[:50] = torch.nan
        return step(self)

    with monkeypatch.context() as patch, pytest.raises(DivergedError, match="by step 7.*last good checkpoint"):
        patch.setattr(Trainer, "advance", poisoned)
        job.run(tiny_model, tmp_path, **EVERY_STEP)
    assert usae.load(tmp_path / "run").step == 6
    assert_close(job.run(tiny_model, tmp_path, steps=12).state_dict(), straight.state_dict(), rtol=0, atol=0)


def train_under_a_cap():
    acts = usae.Activations.from_tensors({view: torch.randn(2000, 256) for view in "ab"})
    usae.train(acts, steps=1, device="cpu")  # loads the kernels
    cap = psutil.Process().memory_info().vms + 600 * 10**6
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    with pytest.raises(LimitError, match=r"needs about [\d.]+ GB of memory"):
        usae.train(acts, n_features=65536, steps=2, device="cpu")
    assert usae.train(acts, n_features=32768, steps=2, device="cpu").is_finished  # what is accepted does fit


def load_under_a_cap():
    load_config(*identify(DEFAULT_MODEL))  # loads the libraries
    cap = psutil.Process().memory_info().vms + 600 * 10**6
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    with pytest.raises(LimitError, match=r"needs about 1.11 GB of memory"):
        usae.load_model(DEFAULT_MODEL, precision="fp32", device="cpu")


def read_under_a_cap():
    with TemporaryDirectory() as folder:
        with open(path := Path(folder) / "large.csv", "w") as file:
            file.writelines(["en,es\n", *[f"{'tree ' * 30},{'roble ' * 30}\n"] * 450_000])
        usae.load_corpus(path, limit=5)  # loads the libraries
        cap = psutil.Process().memory_info().vms + 100 * 10**6
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        with pytest.raises(LimitError, match="limit option"):
            usae.load_corpus(path)
        assert len(usae.load_corpus(path, limit=1000)) == 1000


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this cap")
@pytest.mark.parametrize("work", [train_under_a_cap, load_under_a_cap, read_under_a_cap])
def test_memory_is_checked_first(work):
    assert in_child(work) == 0


def test_disk_is_checked_first(tiny_model, straight, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=10_000))
    with pytest.raises(LimitError, match="GB of disk"):
        job.collect(tiny_model, tmp_path)
    with pytest.raises(LimitError, match="GB of disk"):
        usae.train(straight.trained_on, out=tmp_path, **job.SETTINGS)
    assert not contents(tmp_path)


KERNEL_HASH = """
import zlib, numpy as np
from usae.fast.sparse import update
random = np.random.default_rng(0)
table, mean, square, vectors = random.random((4, 64, 200), np.float32)
rows, features = random.integers(0, 64, (2, 900))
small, scales = np.zeros((0, 200), np.int8), np.zeros(0, np.float32)
values = random.random(900, np.float32)
dots = update(table, mean, square, rows, features, values, vectors, 0.1, 1e-8, True, small, scales, True)
small, scales = np.zeros((64, 200), np.int8), np.zeros(64, np.float32)
update(table, mean, square, rows, features, values, vectors, 0.1, 1e-8, False, small, scales, True)
print([zlib.crc32(each) for each in (table, mean, square, dots, small, scales)])
"""


def test_freshly_compiled_and_cached_kernels_round_alike(tmp_path):
    "A first run compiles them, and the run that resumes it loads them."
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    fresh, cached = (subprocess.check_output([sys.executable, "-c", KERNEL_HASH], env=environment) for _ in range(2))
    assert any(tmp_path.rglob("*.nbc")) and fresh == cached
