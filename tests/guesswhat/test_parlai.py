import json
import re

import pytest
import torch
from parlai.core.agents import create_agent
from parlai.core.params import ParlaiParser
from parlai.core.torch_generator_agent import TorchGeneratorAgent
from parlai.core.worlds import create_task_agent_from_taskname

from parlai_nrq.checkpoints import read_checkpoint
from parlai_nrq.errors import NrqError
from parlai_nrq.guesswhat.datasets import load_split, split_file
from parlai_nrq.guesswhat.games import read_games, write_games
from parlai_nrq.guesswhat.metrics import score
from parlai_nrq.guesswhat.mixing import training_games
from parlai_nrq.guesswhat.play import play
from parlai_nrq.guesswhat.questioner import Questioner
from parlai_nrq.host.command import run

TINY = "--embedding-size 8 --category-size 4 --seed 1 -lr 0.02"
GDSE = f"-m guesswhat_gdse {TINY} --encoder-size 8 --state-size 8 --image-vector-size 100"
ORACLE = f"-t guesswhat:oracle -m guesswhat_oracle {TINY} --hidden-size 8 --first-layer-size 16 -bs 32"


def parlai(command):
    return run(command.split())


def teacher(flags):
    return create_task_agent_from_taskname(ParlaiParser().parse_args(flags.split()))[0]


def dialogues(games):
    return [(game.id, game.exchanges, game.guess, game.status) for game in games]


@pytest.fixture
def players(trained):
    models = f"-mf {trained.gdse_file} --guesswhat-oracle {trained.oracle_file}"
    return f"-t guesswhat --guesswhat-data {trained.data} {models}"


@pytest.fixture
def expected(trained, splits, images):
    return play(Questioner(trained.model, images), trained.oracle, splits["valid"])


def test_the_default_games_are_simulated_and_say_so():
    assert teacher("-t guesswhat -dt valid").act()["text"].startswith("Simulated game")


def test_only_training_is_filtered(trained, splits, games):
    flags = f"-t guesswhat --guesswhat-data {trained.data} -dt"
    assert teacher(f"{flags} train").num_examples() == len(games) < len(splits["train"])
    assert teacher(f"{flags} test").num_examples() == len(splits["test"])


@pytest.mark.parametrize("length", ["fixed", "variable"])
def test_mixed_batches_keep_the_games_and_replace_a_share_of_dialogues(trained, games, length):
    mixed = teacher(
        f"-t guesswhat:mixed --guesswhat-data {trained.data} --guesswhat-share 0.25 "
        f"--guesswhat-length {length} "
        f"--guesswhat-questioner {trained.gdse_file} --guesswhat-oracle {trained.oracle_file}"
    ).examples
    assert [(game.id, game.target) for game in mixed] == [(game.id, game.target) for game in games]
    replaced = [(new, old) for new, old in zip(mixed, games, strict=True) if new.source == "self-play"]
    assert len(replaced) == round(len(games) / 4)
    assert all(
        len(new.exchanges) == (5 if length == "fixed" else len(old.exchanges)) for new, old in replaced
    )


def test_controls_need_no_models_and_leave_evaluation_alone(trained):
    flags = f"-t guesswhat:mixed --guesswhat-data {trained.data} --guesswhat-repeat 0.2"
    assert score(teacher(flags).examples)["grq"] == pytest.approx(20, abs=0.5)
    assert score(teacher(f"{flags} -dt valid").examples)["grq"] == 0


@pytest.mark.parametrize("batch_size", [1, 5])
def test_eval_model_plays_reports_and_logs(players, expected, tmp_path, batch_size):
    report = parlai(f"eval_model {players} -bs {batch_size} --guesswhat-log {tmp_path}/log.jsonl")
    assert dialogues(read_games(tmp_path / "log.jsonl")) == dialogues(expected)
    scores = score(expected)
    assert [report[name].value() for name in ("acc", "grq", "mo")] == pytest.approx(
        [scores[name] for name in ("acc", "grq", "mo")]
    )
    assert report["accuracy"].value() == pytest.approx(scores["acc"] / 100)
    assert report["exs"].value() == len(expected) and report.keys() >= {"nq", "gr", "ppl"}


def test_self_chat_plays_in_batches_and_its_log_can_be_scored(players, trained, expected, tmp_path):
    parlai(f"self_chat {players} --num-self-chats 9 -bs 4 --outfile {tmp_path}/plain")
    assert dialogues(read_games(tmp_path / "plain.jsonl")) == dialogues(expected[:9])
    parlai(f"self_chat {players} --num-self-chats 9 -o nrq/guesswhat_best --outfile {tmp_path}/best.jsonl")
    train = split_file(trained.data, "train")
    parlai(
        f"guesswhat_score {tmp_path}/plain.jsonl {tmp_path}/best.jsonl "
        f"--train {train} --json {tmp_path}/s.json"
    )
    scores = json.loads((tmp_path / "s.json").read_text())
    [best] = scores["others"]
    assert (scores["grq"], best["grq"], scores["simulated"]) == (score(expected[:9])["grq"], 0, True)
    assert best["gr"] > scores["gr"] and 0 < best["p"] <= 1 and 0 <= best["summary"] <= 1


def test_a_person_plays_the_oracle(players, tmp_path, monkeypatch, capsys):
    typed = iter(["y", "", "perhaps", "NO", "n/a", "y", "[DONE]", "[EXIT]"])
    monkeypatch.setattr("builtins.input", lambda prompt: next(typed))
    parlai(f"interactive {players} --guesswhat-questions 3 --outfile {tmp_path}/mine")
    [game] = read_games(tmp_path / "mine.jsonl")
    assert [exchange.answer for exchange in game.exchanges] == ["Yes", "No", "N/A"]
    shown = capsys.readouterr().out
    assert f"[{game.target + 1}]" in shown and f"Your object is {game.target + 1} (" in shown
    assert shown.count("Please answer") == 2


def test_the_oracle_learns_under_train_model(trained, tmp_path):
    flags = f"train_model {ORACLE} --guesswhat-data {trained.data} -dt train:ordered"
    untrained, _ = parlai(f"{flags} -eps 0.01 -mf {tmp_path}/before")
    parlai(f"{flags} -eps 6 -veps 6 -mf {tmp_path}/after")
    report = parlai(
        f"eval_model -t guesswhat:oracle --guesswhat-data {trained.data} "
        f"-mf {tmp_path}/after -dt train:evalmode"
    )
    assert report["loss"].value() < untrained["loss"].value() - 0.2


def test_gdse_trains_on_the_modulo_schedule_and_keeps_its_vocabulary(trained, vocabulary, games, tmp_path):
    flags = f"train_model -t guesswhat --guesswhat-data {trained.data} {GDSE} -bs {len(games)} --modulo 3"
    guessers = []
    for epochs in (1, 3, 4):
        parlai(f"{flags} -eps {epochs} -veps 99 -mf {tmp_path}/{epochs}")
        guessers.append(read_checkpoint(tmp_path / str(epochs))["model"]["guesser.category.weight"])
    assert torch.equal(guessers[0], guessers[1]) and not torch.equal(guessers[1], guessers[2])
    parlai(f"{flags} -eps 4 -veps 99 -mf {tmp_path}/3 --validation-metric loss")
    assert read_checkpoint(tmp_path / "3")["examples_seen"] == 4 * len(games)
    agent = create_agent(ParlaiParser(True, True).parse_args(["-mf", f"{tmp_path}/4", "-dt", "valid"]))
    assert isinstance(agent, TorchGeneratorAgent)
    assert set(agent.model.vocabulary.words) >= set(vocabulary.words)


@pytest.mark.parametrize("no_cuda", [True, pytest.param(False, marks=pytest.mark.cuda)])
def test_a_trained_gdse_can_go_on_to_become_the_best_questioner(trained, tmp_path, no_cuda):
    flags = f"train_model -t guesswhat --guesswhat-data {trained.data} -eps 1 {'--no-cuda' * no_cuda}"
    parlai(f"{flags} {GDSE} -mf {tmp_path}/gdse")
    valid, _ = parlai(
        f"{flags} -m guesswhat_gdse -o nrq/guesswhat_best --init-model {tmp_path}/gdse -mf {tmp_path}/best "
        f"--objective unlikelihood --guesswhat-oracle {trained.oracle_file}"
    )
    assert valid["grq"].value() == 0 and "answer_loss" in valid
    assert read_checkpoint(tmp_path / "best")["guesswhat"]["sizes"]["encoder_size"] == 8


def test_the_real_human_games_go_through_every_teacher_agent_and_world(shared_data, tmp_path):
    folder = shared_data / "guesswhat/human_games"
    data, oracle = f"--guesswhat-data {folder}", f"--guesswhat-oracle {tmp_path}/oracle"
    valid, _ = parlai(f"train_model {ORACLE} {data} -eps 1 -mf {tmp_path}/oracle")
    assert valid["exs"].value() == sum(len(game.exchanges) for game in load_split(folder, "valid"))
    parlai(f"train_model -t guesswhat {GDSE} {data} -eps 2 -mf {tmp_path}/gdse")
    mixed = f"-t guesswhat:mixed --guesswhat-questioner {tmp_path}/gdse --guesswhat-swap 0.2"
    parlai(f"train_model {mixed} {GDSE} {data} {oracle} -eps 1 -mf {tmp_path}/mixed")
    played = []
    for split in ("train", "valid", "test"):
        played += parlai(
            f"self_chat -t guesswhat {data} {oracle} -mf {tmp_path}/mixed -dt {split} --num-self-chats -1"
        )
    assert len({game.id for game in played}) == 18
    assert not any(game.simulated for game in played)


def test_simulate_writes_splits_that_share_no_image_and_spares_human_games(tmp_path, record, write):
    parlai(f"guesswhat_simulate --num-scenes 30 --games-per-scene 2 --out {tmp_path}")
    splits = [load_split(tmp_path, split) for split in ("train", "valid", "test")]
    assert sum(map(len, splits)) == 60
    assert sum(len({game.scene.image.id for game in games}) for games in splits) == 30
    assert training_games(splits[0])
    write_games(split_file(tmp_path, "test"), read_games(write(record)))
    with pytest.raises(NrqError, match="holds human games"):
        parlai(f"guesswhat_simulate --out {tmp_path}")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("self_chat -t guesswhat {data} -mf {gdse}", "playing needs an Oracle"),
        ("self_chat -t guesswhat {data} -mf {oracle}", "must be a guesswhat_gdse model"),
        (
            "eval_model -t guesswhat {data} -mf {gdse} --guesswhat-oracle {gdse}",
            "not a guesswhat_oracle model",
        ),
        ("eval_model -t guesswhat {data} -mf {oracle}", "use it with -t guesswhat:oracle"),
        ("eval_model -t guesswhat:oracle {data} -mf {gdse}", "use it with -t guesswhat"),
        ("eval_model -t guesswhat {data} -m guesswhat_gdse", "untrained weights"),
        ("eval_model -t guesswhat --guesswhat-data nowhere -mf {gdse}", "nowhere: no such folder"),
        ("display_data -t guesswhat:mixed {data}", "self-play needs two trained players"),
        ("display_data -t guesswhat:mixed {data} --guesswhat-swap 20", "between 0 and 1"),
        ("self_chat -t guesswhat {data} -mf {gdse} --outfile {train}", "would be overwritten"),
        ("guesswhat_score {train} --json {train}", "would be overwritten"),
    ],
)
def test_mistakes_get_one_line(trained, command, message):
    names = {
        "gdse": trained.gdse_file,
        "oracle": trained.oracle_file,
        "train": split_file(trained.data, "train"),
    }
    with pytest.raises(NrqError, match=re.escape(message)):
        parlai(command.format(data=f"--guesswhat-data {trained.data}", **names))
