import re

import pytest
import tiny_corpora
from tiny_corpora import DIALOGUES, sessions, turns

from parlai_nrq.chats import read_chats
from parlai_nrq.redundancy import mining
from parlai_nrq.redundancy.rows import SPLITS, read_rows
from parlai_nrq.scripts import nrq_build

pytestmark = pytest.mark.usefixtures("keyword_models")


def messages(texts):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


@pytest.fixture
def log(jsonl, tmp_path):
    """Ten chats without facts. Each has two answered questions, and a last one that was answered before."""
    chats = [{"messages": messages([*turns(n, 5), "Do you have a cat?"])} for n in range(10)]
    return jsonl(tmp_path / "chats.jsonl", chats)


def rows_in(folder):
    return {split: list(read_rows(folder / f"{split}.txt")) for split in SPLITS}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_chats_without_facts_become_rows_split_by_dialogue(parlai, log, tmp_path, capsys):
    result = parlai(f"nrq_build --nrq-chats {log} --out {tmp_path / 'out'} --held-out 0.1")
    assert result == {"kept": {"train": 16, "valid": 2, "test": 2}, "dropped": {mining.NO_ANSWER: 10}}
    assert re.search(
        f"30 replies ask.*Kept 20 rows.*10  {mining.NO_ANSWER}", capsys.readouterr().out, re.DOTALL
    )
    rows = rows_in(tmp_path / "out")
    assert sum(len({row.dialogue for row in split}) for split in rows.values()) == 10
    pets, home = rows["test"]
    assert pets.reply[slice(*pets.span)] == "Do you have any pets?" and pets.negatives == home.partner_facts
    held_out = {fact for row in rows["valid"] + rows["test"] for fact in row.negatives}
    for row in rows["train"]:
        assert len(row.hard_negatives) + len(row.hard_positives) >= 4
        assert held_out.isdisjoint([*row.hard_negatives, *row.hard_positives, row.neutral])


def test_given_facts_are_not_extracted_again(parlai, log, tmp_path, keyword_models):
    parlai(f"nrq_build --nrq-chats {log} --out {tmp_path / 'a'} --split train")
    keyword_models.extracted.clear()
    parlai(
        f"nrq_build --nrq-chats {tmp_path / 'a' / 'chats.train.jsonl'} --out {tmp_path / 'b'} --split train"
    )
    assert not keyword_models.extracted
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert contents(tmp_path / "a").keys() == {"train.txt", "chats.train.jsonl"}


def test_self_play_rows_train(parlai, log, tmp_path, tiny_folder):
    parlai(f"nrq_build --nrq-chats {log} --out {tmp_path} --self-play true --siblings 0")
    assert [row.reply for row in rows_in(tmp_path)["test"] if row.redundant] == ["Do you have a cat?"]
    flags = f"-m nrq_bb2 --backbone {tiny_folder('t5')} --max-train-steps 2 --no-cuda"
    assert "neg_ppl" in parlai(f"train_model -t nrq --nrq-data {tmp_path} {flags}")[1]


@pytest.mark.parametrize("calls", [2, 24])
def test_an_interrupted_build_resumes(parlai, log, tmp_path, keyword_models, monkeypatch, calls):
    monkeypatch.setitem(nrq_build._TURNS_PER_PIECE, "cpu", 6)
    classifier, command = (
        keyword_models.classifier,
        f"nrq_build --nrq-chats {log} --screen none --out {tmp_path}",
    )
    parlai(f"{command}/unbroken")
    work, stock, left = len(classifier.seen), classifier.probabilities, iter(range(calls, -1, -1))

    def interrupted(pairs):
        if not next(left):
            raise KeyboardInterrupt
        return stock(pairs)

    classifier.seen.clear()
    keyword_models.extracted.clear()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(classifier, "probabilities", interrupted)
        parlai(f"{command}/resumed")
    parlai(f"{command}/resumed")
    assert contents(tmp_path / "resumed") == contents(tmp_path / "unbroken")
    assert (len(classifier.seen), len(keyword_models.extracted)) == (work, 60)


@pytest.mark.parametrize("writes", [1, 13, 23])  # while reading facts, mining, and writing the splits
def test_a_build_resumes_after_kill_9(parlai, log, tmp_path, monkeypatch, kill_9, writes):
    monkeypatch.setitem(nrq_build._TURNS_PER_PIECE, "cpu", 6)
    command = f"nrq_build --nrq-chats {log} --screen none --siblings 0 --out {tmp_path}"
    kill_9(lambda: parlai(f"{command}/resumed"), writes)
    parlai(f"{command}/resumed")
    parlai(f"{command}/unbroken")
    assert contents(tmp_path / "resumed") == contents(tmp_path / "unbroken")


def plain(text):
    return re.sub(r"\W", "", text.lower())


def alternating(*parts):
    return [(at % 2, plain(text)) for part in parts for at, text in enumerate(part)]


WIZARD = [alternating(turns(0)), alternating(turns(1, 5)), alternating(turns(2))]


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("msc", [alternating(*sessions(n, 4)) for n in range(DIALOGUES)]),
        ("blended_skill_talk", [alternating(turns(n)) for n in range(DIALOGUES)]),
        ("empathetic_dialogues", [alternating(turns(n, 3 + n)) for n in range(DIALOGUES)]),
        ("wizard_of_wikipedia", WIZARD),
        ("wizard_of_internet", [*WIZARD[:2], [*WIZARD[2], (1, "andgoodluck")]]),
    ],
)
def test_a_tasks_dialogues_come_out_once_each_and_as_they_were_said(
    parlai, corpora, tmp_path, task, expected
):
    result = parlai(f"nrq_build --task {task} --datapath {corpora} --out {tmp_path} --siblings 0")
    assert all(result["kept"][split] for split in SPLITS)
    chats = list(read_chats([tmp_path / f"chats.{split}.jsonl" for split in SPLITS]))
    found = [[(int(t.speaker != chat.turns[0].speaker), plain(t.text)) for t in chat.turns] for chat in chats]
    assert sorted(found) == sorted(expected)
    if task == "blended_skill_talk":
        assert list(chats[0].personas["assistant"]) == tiny_corpora.CARD


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--out {out}", "either --nrq-chats FILE or --task"),
        ("--nrq-chats nowhere --out {out}", "nowhere: no such file"),
        ("--task mcs --out {out}", "there is no task mcs"),
        ("--nrq-chats {log} --out {log}", "cannot be written"),
        ("--nrq-chats {log} --out {out} --judge nowhere", "nowhere: no such model file"),
        ("--nrq-chats {log} --out {out} --judge none", "cannot do without a --judge"),
        ("--nrq-chats {log} --out {out} --held-out 5", "under 0.5"),
        ("--nrq-chats {out}/train.txt --out {out}", "would be overwritten"),
        ("--nrq-chats {out}/train.txt --out {out}/new", "gave no row (1: nobody answers it)"),
    ],
)
def test_a_mistake_gets_one_line(refusal, log, tmp_path, flags, message):
    (tmp_path / "train.txt").write_text("Hello.\nDo you have any pets?\n")
    assert message in refusal(f"nrq_build {flags.format(log=log, out=tmp_path)}")
