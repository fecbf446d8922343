import csv
import gzip
import io
import json

import pyarrow
import pyarrow.parquet
import pytest

from headcount.errors import UserError


def sides(folder, stem):
    return [folder / f"{stem}.en", folder / f"{stem}.de"]


@pytest.fixture
def table(tmp_path, files, trained_on):
    def read(content, name="table.csv", **settings):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return trained_on(files(tmp_path / name, **settings))

    return read


@pytest.mark.parametrize("stem", ["clean", "windows", "stray", "gaps"])
def test_aligned_files(files, trained_on, inputs, expected, stem):
    corpus = files(sides(inputs, stem))
    assert trained_on(corpus) == expected
    assert corpus.summary["dropped"] == ({"blank on a side": 2} if stem == "gaps" else {})
    assert len(corpus.val) == len(corpus.tests["test"]) == (12 if stem == "gaps" else 10)


def test_unequal_files_are_refused_with_both_counts(files, inputs):
    with pytest.raises(UserError, match=r"short.en has 10 lines and .*short.de has 9"):
        files(sides(inputs, "short"))


def test_another_encoding_is_refused_until_it_is_named(files, trained_on, inputs, expected):
    with pytest.raises(UserError, match=r"cp1252.de, line 2 .*data.encoding"):
        files(sides(inputs, "cp1252"))
    assert trained_on(files(sides(inputs, "cp1252"), encoding="cp1252")) == expected


@pytest.mark.parametrize(
    "name", ["no-header.tsv", "header.tsv", "comma.csv", "spreadsheet.csv", "flat.jsonl", "nested.jsonl"]
)
def test_tables_plain_and_gzipped(table, inputs, expected, name):
    content = (inputs / name).read_bytes()
    assert table(content, name) == expected
    assert table(gzip.compress(content), f"größe [1]={name}.gz".upper()) == expected


@pytest.mark.parametrize("nested", [False, True])
def test_parquet_plain_and_gzipped(table, expected, nested):
    rows = [{"de": de, "en": en} for en, de in [*expected, (None, "Ohne Quelle.")]]
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([{"translation": r} if nested else r for r in rows]), file)
    assert table(file.getvalue(), "table.parquet") == expected
    assert table(gzip.compress(file.getvalue()), "table.parquet.gz") == expected


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("header", [[], [["en", "de"]], [["sep=x"], ['My "list'], [], ["EN ", " De"]]])
def test_whatever_a_csv_writer_writes(table, expected, delimiter, quoting, header):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([*header, *expected, ["Two,\nlines", "Zwei"]])
    assert table(file.getvalue(), "table.txt") == [*expected, ("Two, lines", "Zwei")]


@pytest.mark.parametrize(
    "pairs",
    [
        [('"Hello."', '"Hallo."'), ("He left.", "Er ging.")],
        [('"It opens here.', "Hier beginnt es."), ('It closes here."', "Hier endet es.")],
        [("It opens.", '"Es beginnt.'), ("It closes.", 'Es endet."')],
        [('He said "no".', 'Er sagte "nein".'), ('""', '"a ""b"" c"')],
    ],
)
def test_quotes_in_plain_tsv_are_text(table, pairs):
    assert table("".join(f"{en}\t{de}\n" for en, de in [("en", "de"), *pairs]), "table.tsv") == pairs


def test_quoting_and_columns_can_be_stated(table):
    assert table('1\t"Hund"\tdog\n2\tKatze\tcat\n', columns=[3, 2], quoted=True) == [("dog", "Hund"), ("cat", "Katze")]
    assert table('en,de\n"open,offen\n', quoted=False) == [('"open', "offen")]


def test_joined_tables_do_not_train_on_their_headers(table, inputs, expected):
    assert table((b"\xef\xbb\xbf" + (inputs / "comma.csv").read_bytes()) * 2) == expected * 2


def test_json_numbers_keep_their_spelling_and_empty_values_are_dropped(table):
    lines = '{"en": 1.50, "de": 1e3}\n{"en": null, "de": "a"}\n{"en": NaN, "de": "b"}\n{" EN": "x\\ny", "De": "z"}'
    assert table(lines, "table.jsonl") == [("1.50", "1e3"), ("x y", "z")]


def test_wrong_column_names_show_the_first_row(files, inputs):
    with pytest.raises(UserError, match=r"first row is \['id', 'de', 'en'\]"):
        files(inputs / "header.tsv", source="english", target="german")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", "English text\tGerman text\nA dog runs.\tEin Hund rennt.\n", "first row is"),
        ("a.tsv", "s1\tA dog runs.\tEin Hund rennt.\ns2\tA cat.\tEine Katze.\n", "first row is"),
        ("a.tsv", "1\tA dog runs.\n2\tA cat sits.\n", "first row is"),
        ("a.txt", "A dog runs.\nA cat sits.\n", "first row is"),
        ("a.txt", "Yes, a dog runs.\nA cat sits.\n", "line 2 has 1 cells"),
        ("a.csv", "en,de\nYes, please,Ja bitte\n", "line 2 has 3 cells"),
        ("a.tsv", "id\ten\tde\n1\tA\tdog\tHund\n", "line 2 has 4 cells"),
        ("a.tsv", "en\tde\nA dog\tEin\nHund\n", "line 3 has 1 cells"),
        ("a.csv", 'en,de\na,b\n"open,offen\nc,d\n', "line 3 has a quote"),
        ("a.csv", 'en,de\n"open,offen\nshut",zu\n', "line 2 has a quote"),
        ("a.csv", "from,to,text,translation\nen,de,A dog.,Ein Hund.\nen,de,A cat.,Eine Katze.\n", r"is \['from'"),
        ("a.csv", "My list;\nEnglish;German\nA dog.;Ein Hund.\n", r"below the title is \['English', 'German'\]"),
        ("a.csv", "en,de,de\na,b,c\n", "two columns called de"),
        ("a.csv", "en,de\n", "no pair"),
        ("a.csv", "", "no pair"),
        ("a.jsonl", '{"en": "a", "de": "b"}\n{"en": "a"', "line 2 is not one whole JSON object"),
        ("a.jsonl", '{"en": "a", "fr": "b"}', r"no column called de.*\['en', 'fr'\]"),
        ("a.jsonl", '{"en": "a", "de": ["b"]}', "de holds a list"),
        ("a.jsonl", '{"en": "a", "de": "\\ud83d"}', "line 1: de holds half"),
        ("a.json", '[{"en": "a", "de": "b"}]', "one object on each line"),
        ("a.parquet", "en,de\n", "not a whole Parquet file"),
        ("a.xlsx", "PK", "save the sheet as CSV"),
    ],
)
def test_doubtful_tables_are_refused_in_one_line(table, name, content, message):
    with pytest.raises(UserError, match=message) as error:
        table(content, name)
    assert "\n" not in str(error.value)


def test_files_in_the_wrong_order_or_place_are_refused(files, inputs):
    for train, message in [
        (sides(inputs, "clean")[::-1], "has the de file first"),
        (sides(inputs, "absent"), "there is no file .*absent.en"),
        (inputs, "is a folder"),
        ([inputs / "comma.csv", inputs / "header.tsv"], "neither one table nor two text files"),
        (None, "needs data.train"),
    ]:
        with pytest.raises(UserError, match=message):
            files(train)


def test_several_test_sets_are_named_by_file_or_by_key(files, inputs, expected):
    clean, comma = sides(inputs, "clean"), inputs / "comma.csv"
    assert list(files(clean, test=[comma, clean]).tests) == ["comma", "clean"]
    tests = files(clean, test={"web": clean, "news": comma}).tests
    assert list(tests) == ["web", "news"]
    assert list(zip(tests["news"].sources, tests["news"].references, strict=True)) == expected
    for test in ({"val": comma}, [comma, comma], [], {"a/b": comma}):
        with pytest.raises(UserError, match=r"data\.test"):
            files(clean, test=test)


def test_the_printed_form_of_a_corpus_reads_back_with_the_default_names(table, expected):
    lines = "\n".join(json.dumps({"source": source, "target": target}) for source, target in expected)
    assert table(lines, "shown.jsonl", source="source", target="target") == expected
