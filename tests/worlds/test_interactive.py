import io
import json
import time

import pytest

from parlai_nrq.chats import read_chats
from parlai_nrq.chats.limits import MAX_TURN_CHARS
from parlai_nrq.errors import NrqError
from parlai_nrq.host.command import run


@pytest.fixture
def talk(tally, monkeypatch, capsys):
    """Pipes bytes into `parlai interactive`, and gives what it prints."""

    def pipe(typed, *flags):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(typed), encoding="utf-8"))
        run(["interactive", "-m", "tally", *map(str, flags)])
        return capsys.readouterr().out

    return pipe


def heard(tally):
    return [batch[0]["history"][-1].removeprefix("heard ") for batch in tally.batches]


def speakers(path):
    return ["".join(turn.speaker[0] for turn in chat.turns) for chat in read_chats(path)]


@pytest.mark.parametrize("task", ["nrq", "interactive"])
def test_only_a_whole_line_ends_the_chat(task, talk, tally):
    talk(
        b"\xef\xbb\xbfhi\r\n\n  \nI am [DONE] with the [EXIT] sign\n[DONE]\nagain\n[EXIT]\nunread\n",
        "-t",
        task,
    )
    assert heard(tally) == ["hi", "I am [DONE] with the [EXIT] sign", "again"]
    assert tally.batches[-1][0]["history"] == ["heard again"]


def test_long_and_broken_lines(talk, tally):
    printed = talk(b"word " * 5000 + b"\n" + b"x" * (MAX_TURN_CHARS + 1) + b"\ncaf\xe9")
    assert [len(text) for text in heard(tally)] == [24_999, 4]
    assert "Not sent" in printed


def test_memory_commands(talk, tally):
    lines = [
        "/facts",
        "/remember I swim.",
        "/remember I ski.",
        "/forget 9",
        "/forget one",
        "/forget 1",
        "/facts",
    ]
    printed = talk("\n".join([*lines, "/remember", "/help", "/r/dogs is fun"]).encode())
    for answer in ["No facts yet.", "Forgotten: I swim.", "1. (you) I ski.", "Say what to", "/forget N"]:
        assert answer in printed
    assert printed.count("from 1 to 2") == 2
    assert heard(tally) == ["/r/dogs is fun"]


def test_the_other_models_are_loaded_before_the_first_line_reaches_the_agent(talk, tally):
    def load(agent):
        time.sleep(0.1)
        agent.history.append("loaded")

    tally.prepare_to_chat = load
    talk(b"hi\n")
    assert tally.batches[0][0]["history"] == ["loaded", "heard hi"]


def test_a_model_without_memory_says_so(talk):
    assert "keeps no facts" in talk(b"/facts\n", "-m", "repeat_query")


def test_the_log_grows_across_chats_and_runs(talk, tmp_path):
    talk(b"one\n/facts\ntwo\n[DONE]\n[DONE]\nthree\n", "--outfile", tmp_path / "log")
    talk(b"four\n", "--outfile", tmp_path / "log.jsonl")
    assert speakers(tmp_path / "log.jsonl") == ["uaua", "ua", "ua"]
    assert [chat.id for chat in read_chats(tmp_path / "log.jsonl")] == ["0", "1", "2"]


def test_ctrl_c_during_a_reply_leaves_cleanly_with_all_saved(talk, tally, tmp_path, monkeypatch):
    def interrupted(agent):
        raise KeyboardInterrupt

    monkeypatch.setattr(tally, "act", interrupted)
    talk(b"one\n", "--outfile", tmp_path / "log")
    assert speakers(tmp_path / "log.jsonl") == ["u"]


def test_a_file_that_is_no_log_is_left_alone(talk, tmp_path):
    (tmp_path / "notes.jsonl").write_text("my notes")
    with pytest.raises(NrqError, match="notes"):
        talk(b"one\n", "--outfile", tmp_path / "notes")
    assert (tmp_path / "notes.jsonl").read_text() == "my notes"


def test_the_model_plays_the_seeds_last_speaker(talk, tally, tmp_path):
    (tmp_path / "seed.txt").write_text("one\ntwo\nthree\n")
    printed = talk(b"four\n", "--nrq-seeds", tmp_path / "seed.txt", "--outfile", tmp_path / "log")
    assert "[You]: two" in printed
    assert tally.batches[0][0]["history"] == ["said one", "heard two", "said three", "heard four"]
    assert speakers(tmp_path / "log.jsonl") == ["auaua"]
    assert next(read_chats(tmp_path / "log.jsonl")).seed_turns == 3


def test_a_seed_that_ends_with_the_user_is_answered_first(talk, tally, tmp_path):
    (tmp_path / "seed.jsonl").write_text(json.dumps({"messages": [{"role": "user", "content": "one"}]}))
    talk(b"", "--nrq-seeds", tmp_path / "seed.jsonl")
    assert heard(tally) == ["one"]
