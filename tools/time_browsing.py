"""Measure search over 100,000 texts, and how fast the explorer opens with 16,384 features.

    python tools/time_browsing.py search      needs 4.5 GB under USAE_CACHE; a second run reuses the index
    python tools/time_browsing.py explorer    needs chromium on PATH

Running XLM-R on 100,000 texts takes a CPU a long time, so each text is made of five random runs of five real word
vectors from the corpus. The queries are real sentences, embedded beforehand.
"""

import argparse
import resource
import shutil
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

import usae
from usae.activations.store import is_complete, open_store, write_store
from usae.cache import entry
from usae.exchange import runs


def report(name: str, work: Callable[[Any], Any], items: Iterable[Any]) -> None:
    times = []
    for item in items:
        start = time.perf_counter()
        work(item)
        times.append(1000 * (time.perf_counter() - start))
    print(f"{name}: median {np.median(times):.1f} ms, 95% under {np.percentile(times, 95):.1f}, first {times[0]:.0f}")


def recombined(acts: usae.Activations, view: str, n_texts: int, folder: Path) -> usae.Activations:
    real = acts.vectors[view]
    names = dict(zip(real.rows().tolist(), acts.words(view)))
    long = real.take(real.counts >= 5)
    random = np.random.default_rng(0)
    picked = random.choice(len(long), 5 * n_texts, p=long.counts / long.counts.sum())
    pieces = replace(
        real, starts=long.starts[picked] + random.integers(long.counts[picked] - 4), counts=np.full(5 * n_texts, 5)
    )
    if not is_complete(folder):
        write_store(folder, pieces)
    rows = pieces.rows().reshape(n_texts, 25)
    texts = [" ".join(names[row] for row in text.tolist()) for text in rows]
    sizes = (real.spans[:, 1] - real.spans[:, 0])[rows]
    ends = (sizes + 1).cumsum(1, dtype=np.int32) - 1
    spans = np.stack([ends - sizes, ends, np.ones_like(ends)], -1).reshape(-1, 3)
    vectors = replace(open_store(folder), starts=25 * np.arange(n_texts), counts=np.full(n_texts, 25), spans=spans)
    return usae.Activations({view: vectors}, np.arange(n_texts), {view: texts}, acts.source)


def time_search(acts: usae.Activations, folder: Path, with_model: bool) -> None:
    train, test = acts.split()
    run, (asked, view) = folder / "run", acts.views
    sae = usae.load(run) if runs.is_finished(run) else usae.train(train, out=run)
    large = recombined(acts, view, 100_000, folder / "store")
    queries = [
        (text, sae.embed([text]) if with_model else test.vectors[asked].take([row]))
        for row, text in enumerate(test.texts[asked][:100])
    ]
    start = time.process_time()
    index = usae.SearchIndex(sae, large, cache=folder / "index")
    segments = index.segments[view]
    print(f"{index}, {sum(each.nnz for each in segments):,} entries: {time.process_time() - start:.1f} CPU s")
    report(
        "usae, with the query's code and each hit's features",
        lambda query: index.search(query[0], top=10, vectors=query[1]),
        queries,
    )
    peak, now = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, psutil.Process().memory_info()
    print(f"Peak memory: {peak / 1e9:.2f} GB. Now, without mapped files: {(now.rss - now.shared) / 1e9:.2f} GB")

    means = large.vectors[view].means()
    report("Dense mean vectors", lambda query: (means @ query[1].means()[0]).topk(10), queries)


def time_explorer(acts: usae.Activations, folder: Path) -> None:
    from playwright.sync_api import sync_playwright

    if not (path := folder / "explorer.html").exists():
        usae.explore(usae.train(acts, n_features=16384), acts).save(path)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))

        def blank_tabs() -> Iterable[Any]:
            for _ in range(10):
                with browser.new_page(offline=True) as page:
                    page.goto("data:text/html,blank")
                    yield page

        def visit(page: Any) -> None:
            page.goto(path.as_uri())
            page.wait_for_selector("mark")
            page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")  # painted

        report(f"Opening {path.stat().st_size / 1e6:.1f} MB in Chromium {browser.version}", visit, blank_tabs())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["search", "explorer"])
    parser.add_argument("--corpus", default="sample")
    parser.add_argument("--languages", nargs=2, default=["en", "lv"])
    parser.add_argument("--with-model", action="store_true", help="load XLM-R, so that it counts towards the memory")
    args = parser.parse_args()
    acts = usae.collect(usae.load_corpus(args.corpus, args.languages))
    print(f"{acts}; {torch.get_num_threads()} threads")
    folder = entry("browsing", acts.fingerprint)
    if args.what == "search":
        time_search(acts, folder, args.with_model)
    else:
        time_explorer(acts, folder)


if __name__ == "__main__":
    main()
