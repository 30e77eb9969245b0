"""A small job for the tests that kill, limit or multiply a process: collect with a tiny model, then train."""

import json
import sys
from contextlib import suppress
from pathlib import Path

import usae
from usae.errors import Interrupted

SETTINGS = {"n_features": 101, "k": 4, "k_aux": 4, "batch_size": 32, "steps": 40, "dead_after": 2, "device": "cpu"}


def collect(model, cache):
    return usae.collect(usae.load_corpus("sample", ["en", "es", "lv"], limit=200), model, 1, cache=cache, device="cpu")


def run(model, folder, stream=False, **settings):
    if stream:
        data = usae.stream("sample", model, 1, languages=["en", "es"], buffer=512, device="cpu")
    else:
        data = collect(model, Path(folder) / "cache")
    return usae.train(data, out=Path(folder) / "run", **SETTINGS | settings)


if __name__ == "__main__":
    import signal

    for folder, settings, stop in json.loads(sys.argv[2]):

        def interrupt(record, stop=stop):
            if stop and record["step"] >= stop:
                signal.raise_signal(signal.SIGINT)

        with suppress(Interrupted):
            run(sys.argv[1], folder, callback=interrupt, **settings)
