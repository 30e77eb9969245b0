"""The commands, as a user runs them."""

import json
import subprocess
import sys
from unittest.mock import patch

import pytest

import usae
from usae.cli.main import COMMANDS, main

SMALL = ["--n-features", "64", "--k", "4", "--steps", "10"]


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("USAE_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    usae.load_corpus("sample", limit=200).to_frame().to_csv("laws.csv", index=False)


def test_train_then_eval(tiny_model, tmp_path, capsys):
    command = [
        "train",
        "laws.csv",
        "--languages",
        "en",
        "lv",
        "--model",
        tiny_model,
        "--layer",
        "1",
        "--pool",
        "mean",
        "--baselines",
        "all",
        *SMALL,
    ]
    assert main(command) == 0
    first, run = capsys.readouterr().out, tmp_path / "runs" / "laws"
    metrics = json.loads((run / "metrics.json").read_text())
    assert len(metrics["table"]) == 11 and all(method in first for method in metrics["table"])
    assert metrics["held_out"] and metrics["n_texts"] == 40 and (run / "figures" / "report.png").exists()

    assert main(command) == 0 and capsys.readouterr().out == first
    assert main([*command, "--k", "5"]) == 1 and "holds a run with k=4" in capsys.readouterr().err

    assert main(["eval", str(run), "laws.csv"]) == 0
    (again,) = run.glob("evaluations/*/metrics.json")
    assert json.loads(again.read_text())["table"]["USAE"] == pytest.approx(metrics["table"]["USAE"], rel=1e-3)
    assert main(["eval", str(run), "laws.csv", "--languages", "en", "de"]) == 1

    # A second corpus of the same name gets a report of its own.
    (tmp_path / "other").mkdir()
    usae.load_corpus("sample")[300:340].to_frame().to_csv("other/laws.csv")
    assert main(["eval", str(run), "other/laws.csv"]) == 0 and len(list(run.glob("evaluations/*/metrics.json"))) == 2

    capsys.readouterr()
    with patch("usae.files.open", create=True, side_effect=PermissionError(13, "Read-only file system")):
        assert main(["eval", str(run), "other/laws.csv"]) == 0 and "USAE" in capsys.readouterr().out

    # The stored run gives its own model and settings, and replacing it removes only its own files.
    assert (
        main(["train", "laws.csv", "--languages", "en", "lv", "--baselines=all"]) == 0
        and capsys.readouterr().out == first
    )
    mine = [run / folder / "mine.txt" for folder in ("figures", "baselines", "baselines/shuffled", again.parent)]
    for path in mine:
        path.touch()
    assert main([*command, "--k", "5", "--overwrite"]) == 0
    assert all(path.exists() for path in mine) and not again.exists()


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["laws.csv", "--languages", "en", "fr"], "fr"),
        (["laws.csv", "--layer", "2"], "no layer 2: choose one from 0 to 1"),
        (["laws.csv", "--k", "65"], "above the dictionary size"),
        (["laws.csv", "--lr", "nan"], "lr is nan"),
        (["laws.csv", "--limit", "5"], "two or more groups"),
        (["laws.csv", "--n-features", "10000000000"], "GB of memory"),
        (["laws.csv", "--language-shares", "en=1"], "no share for es"),
        (["empty.csv"], "empty"),
        (["missing.csv"], "missing.csv"),
    ],
)
def test_bad_input_gets_one_line_before_any_work(arguments, message, tiny_model, tmp_path, capsys):
    (tmp_path / "empty.csv").write_text("en,es\n")
    assert main(["train", "--model", tiny_model, *SMALL, *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "cache" / "activations").exists() and not (tmp_path / "runs").exists()


def test_demo(monkeypatch, tmp_path, capsys):
    from usae.cli import train as demo

    real = demo.training_arguments

    def smaller(*given):
        args = real(*given)
        vars(args).update(limit=100, steps=20, n_features=256)
        return args

    monkeypatch.setattr(demo, "training_arguments", smaller)
    assert main(["demo"]) == 0
    shown = capsys.readouterr().out
    assert "dense, whitened" in shown and " * " in shown.split("\n  USAE\n")[1].split("plain SAE")[0]
    assert usae.load(tmp_path / "runs" / "demo").encode_texts(["el árbol"], "es").any()


def test_the_demo_goes_on_with_a_run_on_the_whole_sample(tiny_model, tmp_path):
    from usae.cli.train import training_arguments

    assert training_arguments(tmp_path / "earlier", "auto").limit == 500
    command = ["train", "sample", "--languages", "en", "es", "lv", "--model", tiny_model, "--baselines", "none", *SMALL]
    assert main([*command, "--out", "earlier"]) == 0
    before = (tmp_path / "earlier" / "weights.safetensors").read_bytes()
    assert main(["demo", "--out", "earlier"]) == 0
    assert (tmp_path / "earlier" / "weights.safetensors").read_bytes() == before


def test_a_headerless_file_is_not_read_as_lines(tiny_model, tmp_path, capsys):
    corpus = usae.load_corpus("sample", ["en", "es"], limit=60)
    lines = [f"{en}\t{es}\tcredit\n" for en, es in zip(corpus["en"], corpus["es"])]
    (tmp_path / "spa.txt").write_text("".join(lines), encoding="utf-8")
    command = ["train", "spa.txt", "--model", tiny_model, "--baselines", "none", *SMALL]
    assert main(command) == 1 and "columns option" in capsys.readouterr().err
    assert main([*command, "--columns", "en", "es"]) == 0 and usae.load("runs/spa").views == ["en", "es"]
    assert main(["eval", "runs/spa", "spa.txt"]) == 1


def test_other_recipes_init_and_extension(tiny_model):
    command = ["train", "laws.csv", "--languages", "en", "es", "--baselines", "none"]
    assert main([*command, "--model", tiny_model, "--nested", "16", "32", *SMALL]) == 0
    assert main([*command, "--steps", "15"]) == 0 and usae.load("runs/laws").step == 15
    assert main([*command, "--init", "runs/laws", "--activation", "jumprelu", "--steps", "3", "--out", "jump"]) == 0
    config = usae.load("jump").config
    assert (config.activation, config.nested, config.n_features) == ("jumprelu", (16, 32), 64)


def modules_after(code):
    script = f"import sys, contextlib\n{code}\nprint(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
        .stdout.split("\n")[-2]
        .split()
    )


def test_help_imports_nothing_heavy():
    calls = [f"with contextlib.suppress(SystemExit): main([{name!r}, '--help'])" for name in COMMANDS]
    loaded = modules_after("\n".join(["from usae.cli.main import main", *calls]))
    assert "usae.cli.shift" in loaded and not loaded & {"torch", "numpy", "pandas"}


def test_the_training_core_needs_no_data_or_notebook_libraries():
    loaded = modules_after("import usae, usae.bench.timing; usae.train, usae.evaluate")
    assert "usae.fast.engine" in loaded and not loaded & {"datasets", "sae_lens", "nbdev", "fastcore", "transformers"}
    assert not loaded & {"icu4py", "langcodes"}
