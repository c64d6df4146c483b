import errno
import json

import pytest
from parlai.core.opt import Opt
from parlai.scripts.self_chat import SelfChat
from parlai.scripts.train_model import TrainModel
from parlai.utils.conversations import Conversations

from parlai_nrq.chats import read_chats
from parlai_nrq.errors import NrqError
from parlai_nrq.redundancy import guard
from parlai_nrq.redundancy.verdict import Verdict
from parlai_nrq.worlds.nrq.logs import sole_writer

SEEDS = {"2.txt": ["a b", "c d", "e f"], "10.txt": ["g h", "i j"], "11.txt": ["k l"]}


@pytest.fixture
def chat(tally, tmp_path):
    """Runs self_chat on three seeds, and gives the log's path."""
    (tmp_path / "seeds").mkdir()
    for name, lines in SEEDS.items():
        (tmp_path / "seeds" / name).write_text("\n".join(lines))

    def run(name="out", **flags):
        usual = {"task": "nrq", "nrq_seeds": [tmp_path / "seeds"], "nrq_turns": 3, "selfchat_judge": False}
        flags = usual | {"model": "tally", "outfile": tmp_path / name} | flags
        SelfChat.main(**{key: value for key, value in flags.items() if value is not None})
        return tmp_path / f"{name}.jsonl"

    return run


def texts(path):
    return [[turn.text for turn in chat.turns] for chat in read_chats(path)]


@pytest.mark.parametrize(
    ("flags", "added"),
    [({}, 3), ({"task": "nrq:chats", "nrq_turns": 1}, 1), ({"nrq_turns": None, "selfchat_max_turns": 2}, 4)],
)
def test_each_seed_gets_exactly_the_turns_asked_for(flags, added, chat):
    log = chat(**flags)
    for made, seed in zip(read_chats(log), SEEDS.values(), strict=True):
        assert [turn.text for turn in made.turns[: made.seed_turns]] == seed
        assert len(made.turns) == len(seed) + added
        assert all(a.speaker != b.speaker for a, b in zip(made.turns, made.turns[1:], strict=False))
    assert len(list(Conversations(str(log)))) == 3


def test_each_side_knows_who_said_what(chat, tally):
    (made,) = texts(chat(num_self_chats=1, nrq_turns=2))
    first, second = (batch[0]["history"] for batch in tally.batches)
    assert first == ["heard a b", "said c d", "heard e f"]
    assert second == ["said a b", "heard c d", "said e f", f"heard {made[3]}"]


def test_side_by_side_equals_one_at_a_time(chat, tally):
    wide = chat("wide", num_self_chats=5)
    assert [len(batch) for batch in tally.batches] == [5, 5, 5]
    assert chat("narrow", num_self_chats=5, batchsize=1).read_bytes() == wide.read_bytes()
    assert texts(wide)[0] != texts(wide)[3]  # one seed file, but two random seeds
    assert texts(chat("other", num_self_chats=5, seed=7)) != texts(wide)


@pytest.mark.parametrize("inference", ["beam", "topk"])
def test_a_stock_generator_says_the_same_at_any_width(inference, chat, tmp_path):
    model = str(tmp_path / "model")
    size = {"n_layers": 1, "embedding_size": 8, "ffn_size": 8, "truncate": 32, "label_truncate": 6}
    TrainModel.main(
        task="integration_tests",
        model="transformer/generator",
        model_file=model,
        max_train_steps=1,
        skip_generation=True,
        eval_batchsize=100,
        seed=0,
        **size,
    )
    flags = {"model": None, "model_file": model, "inference": inference, "beam_min_length": 3}
    wide = texts(chat("wide", **flags))
    assert wide == texts(chat("narrow", batchsize=1, **flags))
    assert all(all(made) for made in wide)


def test_an_agent_without_batches_and_the_bundled_openings(chat):
    made = texts(chat(model="fixed_response", fixed_response="Fine.", nrq_seeds=None))
    assert [turns[4:] for turns in made] == [["Fine."] * 3] * 4


def test_the_partner_is_the_second_speaker(chat, tmp_path):
    (tmp_path / "partner").write_text("")
    Opt(model="tally", tally_word="partner").save(str(tmp_path / "partner.opt"))
    (made,) = texts(chat(num_self_chats=1, partner_model_file=tmp_path / "partner"))
    assert [text.split()[0] for text in made[3:]] == ["partner", "tally", "partner"]


@pytest.mark.parametrize("torn_bytes", [0, 5, 100, -1])
def test_a_cut_off_run_resumes(torn_bytes, chat, tally):
    log = chat()
    whole = log.read_bytes()
    first, second, _ = whole.splitlines(keepends=True)
    log.write_bytes(first + second[:torn_bytes])
    tally.batches.clear()
    assert chat().read_bytes() == whole
    assert len(tally.batches[0]) == 2


def test_a_run_resumes_after_kill_9(chat, tally, kill_9):
    kill_9(lambda: chat(batchsize=1), writes=2)
    resumed = chat().read_bytes()
    assert len(tally.batches[0]) == 1
    assert resumed == chat("unbroken").read_bytes()


def test_a_full_disk_keeps_the_saved_chats(chat, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    saved = chat(num_self_chats=1).read_bytes()
    with monkeypatch.context() as patch, pytest.raises(NrqError, match="No space left"):
        patch.setattr("os.fsync", full)
        chat()
    assert chat().read_bytes().startswith(saved) and texts(chat()) == texts(chat("unbroken"))


def test_chats_are_saved_as_they_end(chat, tally, tmp_path, monkeypatch):
    stock = tally.batch_act

    def interrupted(agent, observations):
        if len(tally.batches) == 4:
            raise KeyboardInterrupt
        return stock(agent, observations)

    monkeypatch.setattr(tally, "batch_act", interrupted)
    with pytest.raises(KeyboardInterrupt):
        chat(batchsize=2)
    assert len(texts(tmp_path / "out.jsonl")) == 2


@pytest.mark.parametrize("flags", [{"nrq_turns": 4}, {"seed": 1}, {"tally_word": "x"}, {"nrq_seeds": None}])
def test_a_run_with_other_settings_leaves_the_file_alone(flags, chat):
    log = chat(num_self_chats=2)
    before = log.read_bytes()
    with pytest.raises(NrqError, match="name another --outfile"):
        chat(**flags)
    assert log.read_bytes() == before


def test_retrained_weights_are_other_settings(chat, tmp_path):
    (tmp_path / "model").write_text("old")
    chat(model_file=tmp_path / "model")
    (tmp_path / "model").write_text("new")
    with pytest.raises(NrqError, match="name another --outfile"):
        chat(model_file=tmp_path / "model")


def test_another_programs_file_is_left_alone(chat, tmp_path):
    (tmp_path / "out.jsonl").write_text('{"notes": "mine"}')
    with pytest.raises(NrqError, match="line 1"):
        chat()
    assert (tmp_path / "out.jsonl").read_text() == '{"notes": "mine"}'


def test_two_runs_cannot_share_a_file(chat, tmp_path):
    with sole_writer(tmp_path / "out.jsonl"), pytest.raises(NrqError, match="another run"):
        chat()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"nrq_turns": 0}, "--nrq-turns must be at least 1"),
        ({"selfchat_max_turns": 3}, "give only one"),
        ({"nrq_seeds": ["missing"]}, "missing"),
        ({"name": "seeds/2.txt/out"}, "cannot be written"),
    ],
)
def test_mistakes_stop_before_any_chat(flags, words, chat, tally):
    with pytest.raises(NrqError, match=words):
        chat(**flags)
    assert not tally.batches


def test_a_seed_with_three_speakers_is_refused(chat, tmp_path):
    crowd = tmp_path / "crowd.jsonl"
    crowd.write_text(json.dumps({"dialog": [[{"id": name, "text": "Hi."} for name in ("Al", "Bo", "Cy")]]}))
    with pytest.raises(NrqError, match="has 3"):
        chat(nrq_seeds=[crowd])


def test_the_report_judges_only_generated_turns(chat, monkeypatch, capsys):
    class LastTurnIsRedundant:
        name, threshold = "judge", 0.5

        def review(self, chat, positions):
            return [Verdict(p == 7, "Why?" if p >= 6 else None, float(p == 7), ()) for p in positions]

    monkeypatch.setattr(guard, "Guard", {"judge": LastTurnIsRedundant()}.get)
    said = "I think that this is what I would like to do."
    chat(model="fixed_response", fixed_response=said, nrq_seeds=None, nrq_turns=4, selfchat_judge=True)
    names, values = capsys.readouterr().out.splitlines()[-2:]
    assert dict(zip(names.split(), values.split(), strict=True)) == {
        "question_rate": ".5000",
        "redundant_rate": ".5000",
    }


def test_stock_self_chat_is_unchanged(tmp_path):
    flags = {"task": "self_chat", "model": "fixed_response", "fixed_response": "Fine."}
    episode, *_ = SelfChat.main(**flags, selfchat_max_turns=3, outfile=tmp_path / "out")
    assert len(episode) == 3
    assert (tmp_path / "out.metadata").exists()
