"""The files and the labels of `task=hf`."""

import csv
import io

import pytest

from lrexp.errors import SettingError
from lrexp.tasks.class_labels import class_names, class_numbers
from lrexp.tasks.text import text
from lrexp.tasks.text_files import read_texts

TEXTS, LABELS = ["Good, long; café", "NA"], ["007", "None"]
JSON_ROWS = '{"text": "Good, long; café", "label": "007"}', '{"label": "None", "text": "NA", "id": [1]}'


@pytest.fixture
def read(tmp_path):
    def call(name, content, label_column="label", encoding=None):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_texts("data", str(tmp_path / name), "text", label_column, encoding)

    return call


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'text,label\n"Good, long; café",007\nNA,None\n'),
        ("a.CSV", '\ufeffLabel ; Text;\r\n007;"Good, long; café";\r\n;;\r\n\r\nNone;NA;\r\n'),
        ("a.csv", "text\tlabel\nGood, long; café\t007\nNA\tNone".encode("utf-16")),
        ("a.csv", ',text,label\n0,"Good, long; café",007\n1,NA,None\n'),
        ("a.tsv", "text\tlabel\nGood, long; café\t007\nNA\tNone\n"),
        ("a.csv", 'sep=;\ntext;label\n"Good, long; café";007\nNA;None\n'),
        ("a.csv", 'Reviews of May,\n\ntext,label\n"Good, long; café",007\nNA,None\n'),
        ("a.csv", 'text,label\n"Good, long; café",007\n\ufeffText,Label\nNA,None\n'),
        ("a.tsv", 'text\tlabel\n"Good, long; café"\t007\nNA\tNone\n'),
        ("a.tsv", '"text"\t"label"\n"Good, long; café"\t"007"\n"NA"\t"None"\n'),
        ("a.jsonl", "\n\n".join(JSON_ROWS)),
        ("a.json", f"[{','.join(JSON_ROWS)}]"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, name, content):
    found = read(name, content)
    assert (found.texts, found.labels) == (TEXTS, LABELS)


@pytest.mark.slow
def test_parquet(read):
    import pandas as pd

    found = read("a.parquet", pd.DataFrame({"text": TEXTS, "label": [0, 1]}).to_parquet())
    assert (found.texts, found.labels) == (TEXTS, ["0", "1"])


@pytest.mark.parametrize(
    "texts",
    [
        ["fine", '"Great, he said', "dull", "slow", "long", 'and left."', "short"],
        ['"Great', "dull", "slow"],
        ['"Great" is too much', 'a 5" screen'],
        ['"Great"', "dull"],
    ],
)
def test_a_quote_in_a_tsv_file_is_part_of_its_text(read, texts):
    labels = list(map(str, range(len(texts))))
    found = read(
        "a.tsv", "text\tlabel\n" + "".join(f"{t}\t{n}\n" for t, n in zip(texts, labels, strict=True))
    )
    assert (found.texts, found.labels) == (texts, labels)


@pytest.mark.parametrize("dialect", ["excel", "excel-tab", "unix"])
@pytest.mark.parametrize(
    "texts", [['"Great" film', "dull"], ["Good, long\nfilm", "dull"], ["two\nlines", 'a\ttab, and a "quote']]
)
def test_what_the_csv_module_writes_is_read_back(read, dialect, texts):
    file = io.StringIO()
    csv.writer(file, dialect).writerows([("text", "label"), *zip(texts, "ab", strict=True)])
    assert read("a.tsv" if "tab" in dialect else "a.csv", file.getvalue()).texts == texts


def test_an_encoding_that_is_named_is_used(read, tmp_path):
    assert read("a.csv", "text,label\nniño,€\n".encode("cp1252"), encoding="cp1252").texts == ["niño"]
    with pytest.raises(SettingError, match="encoding=windows is no text encoding"):
        read("a.csv", "text\nx\n", encoding="windows")

    words, book = "el niño, " * 20, tmp_path / "book.txt"
    book.write_text(words, encoding="utf-8")
    clean = text(str(book)).train.tensors[0]
    book.write_text(words, encoding="cp1252")
    assert text(str(book), encoding="cp1252").train.tensors[0].equal(clean)
    with pytest.raises(SettingError, match=r"in line 1, after 'el ni'.*task\.encoding"):
        text(str(book))


def test_a_label_is_one_class_however_its_accents_and_spaces_are_stored():
    labels = ["très bon", "tre\u0300s\u00a0bon", "nul", "nul\u200b"]
    assert class_numbers(labels, class_names(labels, {}), {}) == [1, 1, 0, 0]


def test_texts_without_labels(read):
    assert read("a.csv", "text\nto be\nor not\n").labels is None
    assert read("a.csv", "text,label\nto be,1\n", label_column=None).labels is None
    assert read("a.txt", "to be,\r\nor not").texts == ["to be,\nor not"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "review,label\nx,1\n", "no column text. Its header has 'review', 'label'. Set task.text_"),
        ("a.csv", "text,stars\nx,1\n", "no column label.*or to null to train a language model"),
        ("a.csv", "text,label\nx,1\nx, y,1\n", "line 3 has 3 cells, and the header 2. Quote each"),
        ("a.csv", "text,label\nx,1\n\ny,\nz\n", "no label in row 4 and 1 more"),
        ("a.csv", "text,text,label\nx,y,1\n", "2 columns named text"),
        ("a.csv", "text,label\n", "has no rows"),
        ("a.csv", "", "it is empty"),
        ("a.jsonl", '{"text": "x"}\n{"text": \n', "line 2 is not JSON"),
        ("a.jsonl", '{"text": "x", "label": [1, 2]}', "a list or an object as the label of row 1"),
        ("a.jsonl", '{"text": "x", "label": 1}\n{"text": "y"}', "no label in row 2"),
        ("a.xlsx", b"PK\x03\x04\x14\x00\x06\x00\x08\x00\x00\x00!\x00", "is not plain text"),
        (
            "a.csv",
            "text,label\nx,a\nniño,b\n".encode("cp1252"),
            "in line 3, after 'ni'.*task.encoding=cp1252",
        ),
        ("a.txt", "café\n".encode() * 50 + b"\x92", "not utf-8 in line 51"),
        ("a.csv", "text,label\nx,a\ny,#N/A\n", "#N/A as the label of row 3"),
        ("a.csv", "text,label\n#REF!,a\ny,b\n", "#REF! as the text of row 2"),
        ("a.jsonl", '{"text": "x", "label": NaN}', "nan as the label of row 1"),
        ("a.csv", "text,label\nx,a\nlabel,text\nb,y\n", "line 3 repeats the header in another order"),
        ("a.csv", 'text,label\n"x,a\ny,b\nz",a\n', "quote in line 2 may start a text of several lines"),
        ("a.csv", 'text,label\n"x, y",a\n"z,b\n', "quote in line 3 is not closed"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(read, name, content, message):
    with pytest.raises(SettingError, match=f"data=.*{name} .*{message}"):
        read(name, content)


def test_numbers_are_classes_in_order_of_value():
    labels = ["10", "2", "-1", "2.0"]
    assert class_names(labels, {}) == ["-1", "2", "10"]
    assert class_numbers(labels, ["-1", "2", "10"], {}) == [2, 1, 0, 1]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a", "a"], "every row the label a"),
        (["1", "0.5"], "such as 0.5, and task=hf only classifies"),
        (["1", "0", "n/a"], "the label n/a among numbers"),
        (["bad", "good", "bad."], "the labels bad and bad."),
        (["Yes", "no", "yes"], "the labels Yes and yes"),
        (list(map(str, range(30))), "30 different labels to 30 rows"),
    ],
)
def test_labels_that_do_not_fit(labels, message):
    with pytest.raises(SettingError, match=message):
        class_names(labels, {"data": "a.csv"})
