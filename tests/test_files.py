"""Other people's files: each gives the right texts, or a refusal that names the cure."""

import gzip

import pytest

from usae import Corpus, load_corpus
from usae.errors import InputError

EN, ES = ["A cat sleeps.", "The oak, old as it is, stands."], ["Un gato duerme.", "El roble, viejo, sigue en pie."]
PAIRS = list(zip(EN, ES))
TMX = """<?xml version="1.0" encoding="{}"?>
<!DOCTYPE tmx SYSTEM "tmx14.dtd">
<tmx version="1.4"><header srclang="en-US"/><body>
<tu><prop type="x">no</prop><tuv xml:lang="EN-US"><seg>A <bpt i="1">&lt;b&gt;</bpt>cat<ept i="1">&lt;/b&gt;</ept> \
<hi>sleeps</hi>.</seg></tuv><tuv xml:lang="es"><note>ojo</note><seg>Un gato duerme.</seg></tuv></tu>
<tu><tuv xml:lang="en-US"><seg>Not translated.</seg></tuv></tu>
<tu><tuv lang="es"><seg>El roble, viejo, sigue en pie.</seg></tuv>
<tuv lang="en-us"><seg>The oak, old as it is, stands.</seg></tuv></tu>
</body></tmx>"""


@pytest.fixture
def save(tmp_path):
    def save(name, content, encoding="utf-8"):
        data = (content if isinstance(content, str) else "\n".join(content) + "\n").encode(encoding)
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return tmp_path / name

    return save


def texts(corpus):
    return {language: corpus[language] for language in corpus.languages}


@pytest.mark.parametrize(
    "name, line",
    [
        ("enes.src-tgt", "{} ||| {}"),
        ("spa.txt", "{}\t{}\tCC-BY 2.0 (France), tatoeba.org"),
        ("train.en-es", "{}\t{}"),
        ("pairs.tsv", "{}\t{}"),
        ("pairs.csv", '"{}","{}"'),
        ("pairs.csv", "{};{}"),
    ],
)
def test_pairs_without_a_header(name, line, save):
    path = save(name, [line.format(*pair) for pair in PAIRS])
    assert texts(load_corpus(path, columns=["en", "es"])) == {"en": EN, "es": ES}
    assert texts(load_corpus(path, "es", columns=["en", "es"])) == {"es": ES}
    for options in ({}, {"languages": "es"}, {"languages": ["es", "en"], "columns": []}):
        with pytest.raises(InputError, match="columns option"):
            load_corpus(path, **options)
    if not name.endswith("sv"):
        assert texts(load_corpus(path, ["en", "es"])) == {"en": EN, "es": ES}
    with pytest.raises(InputError):
        load_corpus([path])


@pytest.mark.parametrize("header", ["id,language,text", "Sentence_ID,Lang,Sentence"])
def test_a_long_table_is_turned_by_its_ids(header, save):
    rows = [f'2,es,"{ES[0]}"', f'7,en,"{EN[1]}"', f'2,en,"{EN[0]}"', "9,en,Alone.", f'7,ES,"{ES[1]}"']
    path = save("long.csv", [header, *rows])
    assert texts(load_corpus(path)) == {"es": [*ES, None], "en": [*EN, "Alone."]}
    assert load_corpus(path, "en")["en"] == [*EN, "Alone."]
    with pytest.raises(InputError, match="two en texts with the id"):
        load_corpus(save("long.csv", [header, *rows, "2,en,Other."]))


@pytest.mark.parametrize("name, encoding", [("a.tmx", "utf-8"), ("a.TMX", "utf-16"), ("a.tmx.gz", "utf-8")])
def test_tmx(name, encoding, save):
    corpus = load_corpus(save(name, TMX.format(encoding), encoding))
    assert texts(corpus.complete()) == {"en": EN, "es": ES} and corpus["es"][1] is None


@pytest.mark.parametrize(
    "name, content",
    [
        ("es.po", 'msgid "cat"\nmsgstr "gato"\n'),
        ("es.txt", '# A comment\n\nmsgid "cat"\nmsgstr "gato"\n'),
        ("es.srt", "1\n00:00:01,000 --> 00:00:02,000\nHola\n"),
        ("es.xlf", "<xliff/>"),
        ("app_es.ts", '<?xml version="1.0"?>\n<TS/>'),
        ("es.yaml", "cat: gato\n"),
        ("cut.tmx", TMX.format("utf-8")[:300]),
    ],
)
def test_other_formats_are_never_read_as_lines(name, content, save):
    path = save(name, content)
    for source, languages in [(path, None), (path, "es"), ({"es": path}, None), ([path], None), (path.parent, None)]:
        with pytest.raises(InputError):
            load_corpus(source, languages)


def test_an_unknown_suffix_needs_the_users_word(save):
    with pytest.raises(InputError, match="languages option"):
        load_corpus(path := save("es.dat", ES))
    assert load_corpus(path, "es")["es"] == load_corpus(save("notes.it", ES), "es")["es"] == ES


@pytest.mark.parametrize("first, second", [("en", "es"), ("ast", "id"), ("kab", "pt_BR")])
def test_an_opus_folder(first, second, save):
    for suffix, lines in {first: EN, second: ES, "ids": ["a\tb", "c\td"], "xml": ["<x>", "</x>"]}.items():
        path = save(f"Books.{first}-{second}.{suffix}", lines)
    save("README", ["About", "this"])
    for source in (path.parent, path.with_suffix("")):
        assert texts(load_corpus(source)) == {first: EN, second[:2]: ES}


def test_a_folder_with_several_files_of_one_language(save):
    folder = save("ref.spa.txt", ES).parent
    save("ref.spa-MX.txt", ES[::-1]), save("ref.arb.txt", ["قطة", "شجرة"])
    assert texts(load_corpus(folder, ["ar", "es", "es-MX"])) == {"ar": ["قطة", "شجرة"], "es": ES, "es-MX": ES[::-1]}
    save("ref-2.spa.txt", ES)
    with pytest.raises(InputError, match="'ref-2.spa.txt' and 'ref.spa.txt'"):
        load_corpus(folder, ["ar", "es"])


@pytest.mark.parametrize("early", ["Plain.", '"Quoted."'])
def test_a_late_quote_merges_no_rows(early, save):
    speech = ['"We stay.\tUno', "Two\tDos", "Three\tTres", "Four\tCuatro", 'All."\tCinco']
    corpus = load_corpus(save("a.tsv", ["en\tes", f"{early}\tx", *[f"{'a' * 500}\tb"] * 5000, *speech]))
    assert len(corpus) == 5006 and corpus["en"][-5::4] == ['"We stay.', 'All."']


@pytest.mark.parametrize("gap", ["__NULL__", "<range>", "N/A", "TODO", "-", "\u200b", "\ufeff", " \u200e "])
def test_markers_and_invisible_cells_are_gaps(gap, caplog):
    corpus = load_corpus({"en": [*EN, "one", "two", "three"], "es": [*ES, gap, gap, gap]})
    assert corpus["es"] == [*ES, None, None, None] and "3 of 5 rows" in caplog.text


def test_untranslated_rows_are_counted_and_left_out(caplog):
    corpus = load_corpus({"en": [*EN, "Hotel", "It is raining."], "es": [*ES, "Hotel", "It is raining."]})
    assert corpus["es"] == [*ES, "Hotel"] and "1 of 4 rows are untranslated" in caplog.text
    with pytest.raises(InputError, match="3 rows are untranslated"):
        load_corpus({"en": ["oak", "elm", "ash"], "es": ["oak", "elm", "Ash"]})
    assert len(load_corpus({"pt-BR": ES, "pt-PT": ES})) == 2


def test_half_a_character_is_refused_with_its_row(save):
    with pytest.raises(InputError, match="Row 1 of 'es'"):
        load_corpus(save("a.jsonl", ['{"en": "a", "es": "b"}', '{"en": "c", "es": "d\\ud83d"}']))


def test_words_come_as_lists(save):
    corpus = load_corpus(save("a.jsonl", ['{"en": ["New York", "!"], "ja": ["ニューヨーク", "！"]}']))
    corpus.to_frame().to_parquet(path := save("a.parquet", ""))
    assert load_corpus(path)["en"][0].words == ["New York", "!"]


def test_rows_without_a_group_go_in_blocks():
    numbers = [f"Rule {number}" for number in range(1000)]
    assert load_corpus({"en": numbers}).groups == Corpus({"en": numbers}).groups == [str(i // 50) for i in range(1000)]


def test_an_empty_group_column_gives_the_same_blocks():
    corpus = load_corpus({"en": [f"Rule {number}" for number in range(40)], "group": [""] * 40})
    assert len(set(corpus.groups)) == 10 and len(set(corpus.groups[:4])) == 1
