import pytest
import stock
import tiny_models
import torch

from parlai_nrq.chats import chat_from_messages
from parlai_nrq.redundancy import facts
from parlai_nrq.redundancy.facts import FactExtractor, sentences_in

MESSAGES = [
    {"role": "user", "content": "Any pets?", "facts": []},
    {"role": "assistant", "content": "Two.", "facts": ["I have two pets", "I like pets."]},
    {"role": "user", "content": "Any kids?", "facts": []},
    {"role": "assistant", "content": "Two.", "facts": ["I have two kids."]},
]


def test_a_trained_extractor_reads_each_turn_once_with_its_question(
    train, jsonl, tiny_folder, tmp_path, monkeypatch
):
    chats = jsonl(tmp_path / "chats.jsonl", [{"id": n, "messages": MESSAGES} for n in range(3)])
    trained = train(
        f"-t nrq:facts --nrq-chats {chats} -m nrq_facts --backbone {tiny_folder('bart')} -bs 4 "
        "-lr 0.02 --max-train-steps 120"
    )
    extractor = FactExtractor(str(trained.path), torch.device("cpu"))
    bare = chat_from_messages([{"role": m["role"], "content": m["content"]} for m in MESSAGES])
    (chat,) = extractor.annotate([bare])
    assert [turn.facts for turn in chat.turns] == [
        (),
        ("I have two pets.", "I like pets."),
        (),
        ("I have two kids.",),
    ]
    monkeypatch.setattr(facts, "search", None)
    assert extractor.extract([("Two.", "Any kids?"), ("", "")]) == [("I have two kids.",), ()]


def test_blenderbot2s_memory_decoder_can_take_its_place(tmp_path, monkeypatch):
    path = stock.save(stock.build_agent(tmp_path, tiny_models.texts(), "bart"), tmp_path / "model")
    extractor = FactExtractor(str(path), torch.device("cpu"))
    assert len(extractor.extract([("I teach.", "What is your job?")])) == 1
    encode = extractor._generator.backbone.encode
    assert extractor._parse(encode("__NO__PERSONA__BEAM__MIN__LEN__20__")) == ()
    assert extractor._parse(encode("I teach. I run.")) == ("I teach.", "I run.")


@pytest.mark.parametrize(
    ("text", "count"),
    [("I run. I swim!", 2), ("I live in St. Louis.", 1), ("I read J. K. Rowling.", 1), (" ", 0)],
)
def test_sentences(text, count):
    assert len(sentences_in(text)) == count
