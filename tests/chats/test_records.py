import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from parlai_nrq.chats import limits, records
from parlai_nrq.chats.records import read_records
from parlai_nrq.errors import InputError

LAYOUTS = [
    lambda rows: "\n".join(map(json.dumps, rows)),
    lambda rows: "\ufeff" + "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in rows),
    lambda rows: json.dumps(rows),
    lambda rows: json.dumps(rows, indent=2),
    lambda rows: "\n".join(json.dumps(row, indent=1) for row in rows),
]
VALUES = st.text() | st.integers() | st.booleans() | st.none() | st.lists(st.floats(-9, 9), max_size=3)


@given(
    st.lists(st.dictionaries(st.text(max_size=4), VALUES, max_size=3), max_size=5),
    st.sampled_from(LAYOUTS),
    st.integers(1, 9),
)
def test_every_layout_reads_alike_wherever_the_window_ends(tmp_path_factory, rows, layout, window):
    path = tmp_path_factory.getbasetemp() / "rows.json"
    path.write_bytes(layout(rows).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "_CHUNK_CHARS", window)
        assert [record for _, record in read_records(path)] == rows


def test_gives_the_line_on_which_each_record_starts(tmp_path):
    path = tmp_path / "rows.json.gz"
    path.write_bytes(gzip.compress(b'[\n{"a":\n1},\n\n{"a": 2}]'))
    assert list(read_records(path)) == [(2, {"a": 1}), (5, {"a": 2})]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"a": 1}\n{"a": [1\n{"a": 3}\n', "line 2: not valid JSON"),
        (b'{"a": 1}\n{"a": "cut', "line 2: not valid JSON: Unterminated string"),
        (b'{"a": 1}\n"text"\n', "line 2: expected a JSON object, found text"),
        (b'[{"a": 1},\n', "ends inside a JSON array"),
        (b'[{"a": 1} {"a": 2}]', "expected ','"),
        (b"[" * 100_000, "nested too deeply"),
        ('{"a": "é"}'.encode("latin-1"), "save it as UTF-8"),
    ],
    ids=range(7),
)
def test_a_fault_is_named_with_its_line(tmp_path, content, message):
    (tmp_path / "rows.jsonl").write_bytes(content)
    with pytest.raises(InputError, match=f"rows.jsonl.*{message}"):
        list(read_records(tmp_path / "rows.jsonl"))


def test_a_cut_off_archive_is_an_error(tmp_path):
    (tmp_path / "rows.jsonl.gz").write_bytes(gzip.compress(b'{"a": 1}\n' * 99)[:-12])
    with pytest.raises(InputError, match="cannot be read"):
        list(read_records(tmp_path / "rows.jsonl.gz"))


def test_the_limit_is_on_a_record_not_on_the_array(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORD_CHARS", 100)
    path = tmp_path / "rows.json"
    path.write_text(json.dumps([{"a": "x" * 50}] * 40))
    assert len(list(read_records(path))) == 40
    path.write_text(json.dumps([{"a": "x" * 500}]))
    with pytest.raises(InputError, match="100 characters at most"):
        list(read_records(path))
