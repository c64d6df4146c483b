import gzip
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from parlai.utils.strings import normalize_reply

from parlai_nrq.errors import InputError
from parlai_nrq.redundancy.pairs import LabelledPair, marked, parse_ask, read_pairs
from parlai_nrq.redundancy.rows import Row, locate, read_rows, split_file
from parlai_nrq.redundancy.splits import assign_splits
from parlai_nrq.redundancy.text import Ask

FIXTURES = Path(__file__).parents[1] / "fixtures"
FORMATS = pytest.mark.parametrize(
    ("read", "name"), [(read_rows, "rows_v1.jsonl"), (read_pairs, "pairs_v1.jsonl")]
)
ROW = {"text": "Hi.", "labels": "Any pets?"}
PAIR = {"question": "Any pets?", "persona": "I teach.", "label": "no"}


def records(name):
    return [json.loads(line) for line in (FIXTURES / name).read_text("utf-8").splitlines()]


def test_version_1_rows():
    first, second = read_rows(FIXTURES / "rows_v1.jsonl")
    assert first == Row(
        "a", "Hi.\nHello.", "Any pets? I see. Any pets?", ("I teach.",), ("I sing.",), (0, 9),
        ("I have a dog.",), ("My cat is old.",), ("I like zoos.",), "I like café au lait.",
    )  # fmt: skip
    assert second.redundant and not second.negatives


def test_version_1_pairs():
    ask = Ask("Any pets?", "I see. ", "Hello.")
    assert list(read_pairs(FIXTURES / "pairs_v1.jsonl")) == [
        LabelledPair("a", ask, "I have a dog.", True),
        LabelledPair("a", ask, "I like café au lait.", False, 0.25),
    ]


@FORMATS
def test_what_is_read_is_written_the_same(read, name):
    assert [json.loads(json.dumps(item.to_record())) for item in read(FIXTURES / name)] == records(name)


def padded(record):
    return {
        f" {key.upper()}": f"{value} " if isinstance(value, str) else value for key, value in record.items()
    }


def numbers_as(spell, rows):
    return json.dumps(json.loads(json.dumps(rows), parse_int=spell, parse_float=spell)).encode()


@FORMATS
@pytest.mark.parametrize(
    ("suffix", "save"),
    [
        (".txt", lambda rows: ("\ufeff" + "\r\n\r\n".join(map(json.dumps, rows))).encode()),
        (".json", lambda rows: json.dumps(rows, indent=2, ensure_ascii=False).encode()),
        (".json", lambda rows: numbers_as(str, rows)),
        (".json", lambda rows: numbers_as(float, rows)),
        (".jsonl.gz", lambda rows: gzip.compress("\n".join(map(json.dumps, rows)).encode())),
        (".jsonl", lambda rows: "\n".join(json.dumps(padded(row)) for row in rows).encode()),
    ],
)
def test_files_as_people_save_them(read, name, suffix, save, tmp_path):
    (tmp_path / f"Train{suffix}").write_bytes(save(records(name)))
    assert list(read(split_file(tmp_path, "train"))) == list(read(FIXTURES / name))


def test_optional_fields_are_optional(jsonl, tmp_path):
    sparse = [
        ROW,
        ROW
        | {"labels": ["Any pets?"], "initial_data_id": None, "part_persona": None, "negative_question": {}},
    ]
    expected = [Row(f"rows:{line}", "Hi.", "Any pets?", span=(0, 9)) for line in (1, 2)]
    assert list(read_rows(jsonl(tmp_path / "rows", sparse))) == expected


def test_half_an_emoji_does_not_reach_the_tokenizer(jsonl, tmp_path):
    (row,) = read_rows(
        jsonl(tmp_path / "rows", [{"text": "a\ud83d", "labels": "b\ud83d", "part_persona": ["c\ud83d"]}])
    )
    assert (row.text, row.reply, *row.partner_facts) == ("a\ufffd", "b\ufffd", "c\ufffd")


@pytest.mark.parametrize(
    ("read", "good", "change", "cause"),
    [
        (read_rows, ROW, {"labels": None}, "has no 'labels'"),
        (read_rows, ROW, {"labels": " "}, "'labels' is empty"),
        (read_rows, ROW, {"text": 3}, "'text' must be text, not a number"),
        (read_rows, ROW, {"text": "x" * 200_001}, "characters at most"),
        (read_rows, ROW, {"part_persona": [1]}, "'part_persona' must be a list of sentences"),
        (read_rows, ROW, {"hard_negatives": [["a"]]}, "'hard_negatives' must be a list of sentences"),
        (read_rows, ROW, {"negative_question": {"question": "Any kids?"}}, "is not a part of the reply"),
        (read_rows, ROW, {"redundant": "no"}, "must be true or false"),
        (read_rows, ROW, {"version": 2}, "upgrade parlai-nrq"),
        (read_pairs, PAIR, {"label": "maybe"}, "'label' must be yes or no"),
        (read_pairs, PAIR, {"persona": ""}, "'persona' is empty"),
        (read_pairs, PAIR, {"score": "n/a"}, "'score' must be a number"),
        (read_pairs, PAIR, {"score": 7}, "from 0 to 1"),
        (read_pairs, PAIR, {"version": 2}, "upgrade parlai-nrq"),
    ],
)
def test_a_malformed_record_names_its_file_and_line(read, good, change, cause, jsonl, tmp_path):
    with pytest.raises(InputError, match=f"data.txt, line 2: .*{cause}"):
        list(read(jsonl(tmp_path / "data.txt", [good, good | change])))


@pytest.mark.parametrize(
    ("label", "redundant"), [("Yes ", True), (True, True), (1, True), (0.0, False), ("NO", False)]
)
def test_spellings_of_a_label(label, redundant, jsonl, tmp_path):
    assert next(read_pairs(jsonl(tmp_path / "pairs", [PAIR | {"label": label}]))).redundant is redundant


WORDS = st.lists(
    st.sampled_from(["Do", "you", "i", "I'm", "NYC", "İzmir", "café", "ok ,", "3", " "]), max_size=5
).map(" ".join)


@given(before=WORDS, words=WORDS, mark=st.sampled_from(["?", " ?", "?!"]), after=WORDS)
def test_the_authors_normalised_question_is_found(before, words, mark, after):
    question = f"What {words} now{mark}"
    reply = f"Really? {before}. {question} {after}."
    assert reply[slice(*locate(normalize_reply(question), reply))] == question


@given(previous=WORDS, lead=WORDS)
def test_an_ask_survives_the_pair_format(previous, lead):
    ask = Ask("Any pets?", lead, previous.strip())
    assert parse_ask(marked(ask)) == ask


def test_a_pair_without_the_mark_takes_the_last_question():
    assert parse_ask("Hi.\nReally? Any pets?") == Ask("Any pets?", "Really? ", "Hi.")


@given(ids=st.lists(st.text(max_size=3), max_size=30), share=st.sampled_from([0, 0.1, 0.49]))
def test_splits_ignore_order_and_leave_training_data(ids, share):
    splits = assign_splits(ids, share)
    assert splits == assign_splits(reversed(ids), share) and splits.keys() == set(ids)
    train, valid, test = (list(splits.values()).count(name) for name in ("train", "valid", "test"))
    assert valid == test and bool(train) == bool(ids) and bool(valid) == (share > 0 and len(splits) > 2)
