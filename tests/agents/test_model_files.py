import json
import shutil
from pathlib import Path

import pytest
import stock
import tiny_models
import torch
from parlai.core.agents import create_agent, create_agent_from_model_file
from parlai.core.opt import Opt

from parlai_nrq.checkpoints import read_checkpoint
from parlai_nrq.generation import stored
from parlai_nrq.generation.backbone import load_backbone

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def published(tiny_folder, monkeypatch):
    """The name of a tiny T5, as if it were on Hugging Face."""
    monkeypatch.setattr(stored, "load_backbone", lambda name, dtype: load_backbone(tiny_folder("t5"), dtype))
    return "acme/tiny"


def tensors(path):
    return read_checkpoint(path)["model"]


def same_scores(first, second):
    return all(first[name] == pytest.approx(second[name], rel=1e-3) for name in ("ppl", "pos_ppl", "neg_ppl"))


@pytest.mark.parametrize(("backbone", "rank"), [("t5", 2), ("bart", 0), ("blenderbot", 2), ("llama", 2)])
def test_a_model_opens_without_the_folder_that_it_started_from(
    train, evaluate, tiny_folder, tmp_path, backbone, rank
):
    folder = shutil.copytree(tiny_folder(backbone), tmp_path / "base")
    model = "nrq_generator" if backbone == "llama" else "nrq_bb2"
    trained = train(f"-m {model} --backbone {folder} --lora-rank {rank} -lr 0.02")
    assert not same_scores(trained.report, evaluate(f"-m {model} --backbone {folder}"))
    shutil.rmtree(folder)
    assert same_scores(evaluate(f"-mf {trained.path}"), trained.report)


def test_an_adapter_over_a_published_model_is_saved_alone(train, evaluate, published):
    trained = train(f"-m nrq_bb2 --backbone {published} --lora-rank 2 -lr 0.02")
    assert all(".lora_" in name for name in tensors(trained.path))
    assert same_scores(evaluate(f"-mf {trained.path}"), trained.report)
    for rank in (2, 4, 0):
        continued = train(f"-m nrq_bb2 --init-model {trained.path} --lora-rank {rank} -lr 0", f"rank{rank}")
        assert same_scores(continued.report, trained.report)
        assert (read_checkpoint(continued.path)["nrq"]["description"] is None) == (rank == 2)


@pytest.mark.parametrize("rank", [0, 2])
def test_a_resumed_run_equals_an_unbroken_one(train, tiny_folder, rank):
    flags = (
        f"-m nrq_bb2 --backbone {tiny_folder('t5')} --lora-rank {rank} -lr 0.01 --dropout 0.1 "
        "--objective cringe"
    )
    unbroken = train(f"{flags} --max-train-steps 8", "unbroken")
    train(f"{flags} --max-train-steps 3")
    resumed = train(f"{flags} --max-train-steps 8")
    torch.testing.assert_close(tensors(resumed.path), tensors(unbroken.path), rtol=0, atol=0)


def test_the_best_model_is_opened_and_not_the_checkpoint_that_it_resumed_from(train, evaluate, tiny_folder):
    flags = f"-m nrq_bb2 --backbone {tiny_folder('t5')} -vstep 1 -sval true"
    best = train(f"{flags} -lr 0.01")
    worse = train(f"{flags} -lr 30 --max-train-steps 4")
    last = read_checkpoint(f"{best.path}.checkpoint")
    assert last["optimizer"]["param_groups"][0]["lr"] == 30
    assert same_scores(worse.report, best.report)
    assert same_scores(evaluate(f"-mf {best.path}"), best.report)


@pytest.mark.parametrize("datatype", ["train", "valid"])
def test_an_untrained_agent_can_be_saved_again_and_again(agent, evaluate, tiny_folder, tmp_path, datatype):
    folder, path = shutil.copytree(tiny_folder("t5"), tmp_path / "base"), str(tmp_path / "model")
    before = evaluate(f"-m nrq_bb2 --backbone {folder}")
    agent(f"-m nrq_bb2 --backbone {folder} -dt {datatype}", None).save(path)
    shutil.rmtree(folder)
    create_agent_from_model_file(path).save()
    assert same_scores(evaluate(f"-mf {path}"), before)


@pytest.mark.parametrize(
    ("variant", "flag"), [("LIKE_3B", "--init-model"), ("LIKE_400M", "--init-model"), ("LIKE_3B", "-mf")]
)
def test_a_stock_blenderbot2_file_chats_and_trains(
    agent, train, evaluate, say, keyword_models, tmp_path, variant, flag
):
    folder = tmp_path / "stock"
    folder.mkdir()
    path = stock.save(
        stock.build_agent(folder, tiny_models.texts(), **getattr(stock, variant)), folder / "model"
    )
    flags = f"-m nrq_bb2 --datapath {folder} {flag} {path}"
    chatting = agent(f"{flags} --label-truncate 8 --beam-min-length 3", None)
    assert say(chatting, "I have a dog.") and chatting.formatter.layout.passage_layout == "paper"
    before = evaluate(flags)
    trained = train(f"{flags} -lr 0.01 --optimizer adamw --lr-scheduler none")
    kept = shutil.copytree(
        path.parent if flag == "-mf" else tmp_path,
        tmp_path.parent / f"{tmp_path.name}-kept",
        ignore=shutil.ignore_patterns("stock", "gpt2"),
    )
    shutil.rmtree(tmp_path)
    assert trained.report["ppl"] < before["ppl"]
    assert same_scores(evaluate(f"-mf {kept / 'model'} --datapath {kept}"), trained.report)


def test_a_runs_own_options_do_not_reach_the_next_user(agent, train, tiny_folder, tmp_path, keyword_models):
    (seeds := tmp_path / "seed.txt").write_text("Hi.\n")
    path = train(
        f"-m nrq_bb2 --backbone {tiny_folder('t5')} --lora-rank 2 "
        f"--memory-file {tmp_path / 'memory'} --guard false "
        f"--skip-generation true --validation-seeds {seeds} --beam-block-list-filename {seeds} -rc true "
        "--force-question true --beam-size 2 --objective cringe --passage-layout paper --text-truncate 30"
    ).path
    seeds.unlink()
    for user in (agent(f"-mf {path}", None), create_agent_from_model_file(str(path))):
        assert not (user.trains or user.skip_generation or user.rank_candidates or user.opt["force_question"])
        assert user.opt["guard"] is user.opt["memory_file"] is user.self_chat_score is None
        assert (user.opt["beam_size"], user.opt["objective"]) == (2, "cringe")
    assert create_agent_from_model_file(str(path), {"guard": True}).opt["guard"] is True
    assert agent(f"-mf {path} --guard true", None).opt["guard"] is True
    in_full = agent(f"-mf {path} -dt train --lora-rank 0", None)
    assert in_full.optimizer.param_groups[0]["lr"] == 5e-5
    heir = agent(f"-m nrq_bb2 --init-model {path}", None)
    assert heir.settings() == {"passage_layout": "paper", "facts_per_passage": 1, "context_tokens": 30}
    repacked = agent(f"-mf {path} --passage-layout packed", None)
    assert repacked.settings()["facts_per_passage"] == 6


def test_a_version_1_file_opens_with_no_other_options(in_one_batch):
    model = create_agent(
        Opt(model_file=str(FIXTURES / "chat_v1" / "model"), datapath="", override={"no_cuda": True})
    )
    row = {
        "text": "Hello.",
        "eval_labels": ["Do you have any pets?"],
        "part_persona": ["I teach."],
        "episode_done": True,
    }
    model.skip_generation = True
    model.eval_step(model.batchify([model.observe(row)]))
    expected = json.loads((FIXTURES / "chat_v1" / "expected.json").read_text())
    assert float(model._local_metrics["ppl"][0]) == pytest.approx(expected["ppl"], rel=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda states: states["nrq"].update(version=2), "has format version 2"),
        (lambda states: states["nrq"].update(kind="facts"), "is a facts model, but a chat model is needed"),
        (lambda states: states["model"].popitem(), "do not fit"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(refusal, tmp_path, change, message):
    states = read_checkpoint(FIXTURES / "chat_v1" / "model")
    change(states)
    torch.save(states, tmp_path / "model")
    assert message in refusal(f"eval_model -t nrq -m nrq_bb2 -mf {tmp_path / 'model'}")
