"""The explorer in a real browser, on a dictionary whose every answer is known."""

import re
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import usae
from usae.activations.store import Vectors
from usae.exchange.trained import untrained, variant

MARKUP = "</script><img/src=x/onerror=document.title='ran'><!--&amp;$data"
# Feature i fires on the words of CONCEPTS[i]. A bar stands between words that no space parts.
CONCEPTS = ["tree شجرة 树木", "river نهر 河", "the", "🌳", MARKUP, "old قديمة 老", "never"]
TEXTS = {
    "en": ["🌳 the old tree", "the river", f"{MARKUP} tree", *["the tree"] * 9],
    "ar": ["شجرة قديمة", "نهر", "شجرة", *["شجرة"] * 9],
    "zh": ["老|树木", "河", "树木", *["树木"] * 9],
}


def toy():
    """Words are basis vectors of length 2, or 1 from the third text on, and the SAE is the identity."""
    number = {word: i for i, words in enumerate(CONCEPTS) for word in words.split()}
    vectors, texts = {}, {}
    for view, column in TEXTS.items():
        texts[view] = [text.replace("|", "") for text in column]
        words = [(row, word) for row, text in enumerate(column) for word in re.split("[ |]", text)]
        data = np.stack([np.eye(7, dtype=np.float32)[number[word]] * (1 + (row < 2)) for row, word in words])
        starts = [texts[view][row].index(word) for row, word in words]
        spans = np.array([(start, start + len(word), 1) for start, (_, word) in zip(starts, words)])
        counts = np.bincount([row for row, _ in words])
        vectors[view] = Vectors(data, counts.cumsum() - counts, counts, spans)
    acts = usae.Activations(vectors, np.arange(12), texts)
    decoder = torch.eye(7)
    decoder[5, 0] = 1  # "old" leans towards "tree"
    tensors = {"W_enc": torch.eye(7), "W_dec": decoder[None], "mean": torch.zeros(3, 7), "scale": torch.ones(3)}
    return variant(untrained(acts, usae.TrainConfig(n_features=7, k=1)), acts.views, **tensors), acts


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        found = map(
            shutil.which, ["chromium", "chromium-browser", "google-chrome", playwright.chromium.executable_path]
        )
        if not (path := next(filter(None, found), None)):
            pytest.skip("No browser: put chromium on PATH, or run `playwright install chromium`.")
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page with the network blocked. Any request or script error fails the test."""
    page, problems, path = browser.new_page(offline=True), [], tmp_path / "page.html"
    page.on("request", lambda request: request.url.startswith((path.as_uri(), "data:")) or problems.append(request.url))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: message.type != "error" or problems.append(message.text))

    def visit(html, place=""):
        path.write_text(html, encoding="utf-8")
        page.goto(path.as_uri() + place)
        return page

    yield visit
    page.close()
    assert not problems


@pytest.fixture(scope="module")
def explorer():
    return usae.explore(*toy())


def expect_listed(page, numbers):
    expect(page.locator("#list td:first-child")).to_have_text([str(number) for number in numbers])


def test_a_feature_shows_examples_rates_histograms_and_neighbours(visit, explorer):
    page = visit(explorer.html)
    expect(page.locator("h2")).to_have_text("#0 tree · شجرة · 树木")
    expect(page.locator(".rate")).to_have_text(["91.7% of texts"] * 3)
    expect(page.locator(".example:first-child mark")).to_have_text(["tree", "شجرة", "树木"])
    expect(page.locator(".example:first-child .faint")).to_have_text(["2 · row 0"] * 3)
    bins = page.locator(".histogram").first.locator("div").evaluate_all("bins => bins.map(bin => +bin.title)")
    assert {i: count for i, count in enumerate(bins) if count} == {12: 10, 23: 1}

    english = page.locator("section").first
    english.get_by_text("Show more").click()
    expect(english.locator(".example")).to_have_count(11)
    page.locator(".near button").first.click()
    expect(page.locator("h2")).to_contain_text("#5 old")
    expect(page.locator(".near button").first).to_contain_text("0.71")
    page.go_back()
    expect(page.locator("h2")).to_contain_text("#0 tree")


def test_sorting_searching_and_filtering(visit, explorer):
    page = visit(explorer.html)
    page.get_by_role("button", name="Frequency").click()
    expect_listed(page, [0, 2, 1, 5, 3, 4])
    page.keyboard.press("Enter")
    expect_listed(page, [3, 4, 1, 5, 2, 0])
    page.get_by_role("button", name="Words").click()
    expect(page.locator("#list td:first-child").last).to_have_text("0")
    page.get_by_role("button", name="#", exact=True).click()
    for query, found in {
        "RIV": [1],
        "iver": [1],
        "رة": [0],
        "ÓLD": [5],
        "5": [5],
        "木": [0],
        "نهر": [1],
        "#3": [3],
        "(.*": [],
        "": range(6),
    }.items():
        page.fill("#query", query)
        expect_listed(page, found)
    page.select_option("#language", label="mostly en")
    expect_listed(page, [2])
    page.select_option("#language", label="shared")
    expect_listed(page, [0])
    page.select_option("#language", label="any")
    page.fill("#least-frequency", "10")
    expect_listed(page, [0, 2])
    page.fill("#least-universality", "0.9")
    expect_listed(page, [0])


def test_a_text_shows_its_concepts_beside_its_translations(visit, explorer):
    page = visit(explorer.html)
    page.click("#texts-tab")
    page.fill("#query", "老")
    expect_listed(page, [0])
    page.click("#list tbody tr")
    expect(page.locator("#detail .text")).to_have_text(["🌳 the old tree", "شجرة قديمة", "老树木"])
    old, the = (page.locator(".concepts tbody tr", has_text=name) for name in ("#5", "#2"))
    expect(old.locator("td:nth-child(n+3)")).to_have_text(["2 old", "2 قديمة", "2 老"])
    expect(the.locator("td:nth-child(n+3)")).to_have_text(["2 the", "silent", "silent"])
    old.hover()
    expect(page.locator("mark")).to_have_text(["old", "قديمة", "老"])
    english, arabic, _ = page.locator("#detail .text").all()
    expect(english).to_have_css("direction", "ltr")
    expect(arabic).to_have_css("direction", "rtl")


def test_markup_stays_text_inline_in_a_notebook(visit, explorer):
    frame = visit(explorer._repr_html_()).frame_locator("iframe")
    frame.locator("#query").fill("</script>")
    frame.locator("#list tbody tr").click()
    expect(frame.locator("mark")).to_have_text(MARKUP)
    expect(frame.locator("img")).to_have_count(0)


def test_images_and_views_without_texts(visit):
    sae, acts = toy()
    acts.texts = {"en": acts.texts["en"]}
    images = [Image.new("RGBA", (300, 150), (20 * row, 0, 0)) for row in range(12)]
    page = visit(usae.explore(sae, acts, images={"ar": images}).html, "#feature=1")
    expect(page.locator(".example img")).to_have_attribute("alt", "ar, row 1")
    expect(page.locator(".example img")).to_have_js_property("naturalWidth", 72)
    page.click(".example img")
    expect(page.locator("h2")).to_have_text("Row 1")


def test_a_large_dictionary_with_one_view(visit):
    x = torch.randn(2000, 32, generator=torch.Generator().manual_seed(0))
    acts = usae.Activations.from_tensors({"en": x}, texts={"en": [f"text {row}" for row in range(2000)]})
    sae = usae.train(acts, n_features=16384, k=32, steps=1)
    z = sae.encode(x)
    feature = 16000 + int(z[:, 16000:].amax(0).argmax())
    page = visit(usae.explore(sae, acts).html, f"#feature={feature}")
    expect(page.locator("#count")).to_contain_text(f"{int(z.any(0).sum()):,} features that fire")
    expect(page.locator("mark").first).to_have_text(f"text {int(z[:, feature].argmax())}")
    expect(page.locator("#list tbody tr")).to_have_count(100)


def words_page(texts, **options):
    "A page on which each distinct word has a feature of its own. A word's activation is its length."
    words = sorted({word for column in texts.values() for text in column if text for word in text.split()})
    vectors = {}
    for view, column in texts.items():
        found = [list(re.finditer(r"\S+", text or "")) for text in column]
        counts, flat = np.array(list(map(len, found))), [match for own in found for match in own]
        data = np.stack([np.eye(len(words), dtype=np.float32)[words.index(each[0])] * len(each[0]) for each in flat])
        vectors[view] = Vectors(data, counts.cumsum() - counts, counts, np.array([(*each.span(), 1) for each in flat]))
    acts, size = usae.Activations(vectors, np.arange(len(counts)), texts), len(words)
    tensors = {"W_enc": torch.eye(size), "mean": torch.zeros(len(texts), size), "scale": torch.ones(len(texts))}
    sae = variant(untrained(acts, usae.TrainConfig(n_features=size, k=1)), acts.views, **tensors)
    return usae.explore(sae, acts, **options).html


def test_search_puts_whole_words_first_and_forgives_spelling(visit):
    page = visit(words_page({"en": ["oscar carretera car", "child's bērns الشرطة 2207/2016"]}))
    shown = page.locator("#list td:nth-child(2)")
    for query, words in {
        "car": ["car", "carretera", "oscar"],
        "child’s": ["child's"],
        "berns": ["bērns"],
        "be\u0304rns": ["bērns"],
        "شرطة": ["الشرطة"],
        "2207": ["2207/2016"],
    }.items():
        page.fill("#query", query)
        expect(shown).to_have_text(words)


def test_the_keyboard_reaches_the_examples_at_once(visit, explorer):
    page = visit(explorer.html)
    page.fill("#query", "river")
    page.keyboard.press("Enter")
    expect(page).to_have_title(re.compile("^#1 river"))
    page.keyboard.press("Tab")
    expect(page.locator(".example button").first).to_be_focused()
    page.fill("#query", "")
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("h2")).to_contain_text("#2 the")
    expect(page.locator(".divider")).to_have_count(1)


def test_back_returns_to_the_same_place_among_a_texts_concepts(visit):
    long = " ".join(f"w{number}" for number in range(80))
    page = visit(words_page({"en": [f"both {long}"], "es": ["both solo"]}), "#text=0")
    page.select_option("#among", label="only in en (80)")
    page.get_by_text("Show more").last.click()
    page.locator(".concepts tbody tr").nth(45).hover()
    place = page.locator("#detail").evaluate("node => node.scrollTop")
    assert place > 300
    expect(page.locator(".pinned")).to_be_in_viewport()
    page.locator(".concepts tbody tr").nth(45).click()
    page.go_back()
    expect(page.locator(".concepts tbody tr")).to_have_count(50)
    expect(page.locator("#detail")).to_have_js_property("scrollTop", place)


def test_many_languages_with_gaps_on_a_phone(visit):
    texts = {f"l{i}": [f"word{i % 2} and" if row == i else None for row in range(37)] for i in range(37)}
    page = visit(words_page({"en": ["NASA أطلقت صاروخا جديدا"] * 37} | texts))
    page.set_viewport_size({"width": 375, "height": 667})
    page.fill("#query", "word1")
    page.keyboard.press("Enter")
    expect(page.locator("#detail section")).to_have_count(18)
    expect(page.locator(".example").first).to_be_in_viewport()
    assert page.locator("#detail").evaluate("node => node.scrollWidth <= node.clientWidth")
    page.locator(".example").first.click()
    expect(page.locator("#detail h3")).to_have_text(["en", "l1"])
    expect(page.locator("#detail .text").first).to_have_css("direction", "rtl")
    page.click("#back")
    expect(page.locator("#list")).to_be_visible()


def test_rows_have_the_numbers_of_the_users_file(visit, tiny_model):
    corpus = usae.load_corpus(
        {
            "en": ["An oak.", "", "Not yet translated here.", "An elm."],
            "es": ["Un roble.", "", "Not yet translated here.", "Un olmo."],
        }
    )
    page = visit(usae.explore(usae.train(usae.collect(corpus, tiny_model), n_features=16, k=4, steps=1), corpus).html)
    page.click("#texts-tab")
    expect_listed(page, [0, 3])
