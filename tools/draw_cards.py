"""Draw the cards of nbs/concepts/02_coherence.ipynb: 100 features of the atlas and 100 of a plain SAE, shuffled.

It writes cards.txt, which is all that the labeller may see, and cards.json. Add each answer to that file as
`is_one_concept`, and save it as nbs/concepts/coherence.json.
"""

import json
import random
from pathlib import Path

import usae
from usae.lookup.labels import survey
from usae.studies.atlas import CARD_LANGUAGES, LAYER, MODEL, atlas_corpus, draw_cards


def main() -> None:
    atlas, acts = usae.load("atlas"), usae.collect(atlas_corpus(), MODEL, LAYER).select(CARD_LANGUAGES)
    size = {name: getattr(atlas.config, name) for name in ("n_features", "k")}
    plain = usae.train(acts, preset="plain", steps=3000, out="runs/atlas-plain", **size)
    plain.labels = survey(plain, acts, n_words=10**7)[0]
    cards = [
        {"model": name, "feature": feature, "words": words}
        for name, sae in {"atlas": atlas, "plain SAE": plain}.items()
        for feature, words in draw_cards(sae).items()
    ]
    random.Random(0).shuffle(cards)
    lines = (" | ".join(f"{view}: {', '.join(own)}" for view, own in card["words"].items()) for card in cards)
    Path("cards.txt").write_text("".join(f"{i}. {line}\n" for i, line in enumerate(lines)), encoding="utf-8")
    Path("cards.json").write_text(json.dumps(cards, ensure_ascii=False), encoding="utf-8")


if __name__ == "__main__":
    main()
