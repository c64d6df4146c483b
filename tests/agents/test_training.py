import json
import math

import pytest
import torch
from parlai.core.torch_generator_agent import TorchGeneratorAgent
from parlai.scripts.train_model import setup_args
from parlai.utils.logging import logger
from projects.blenderbot2.agents.blenderbot2 import BlenderBot2FidAgent

from parlai_nrq.agents.nrq_bb2 import NrqBb2Agent
from parlai_nrq.agents.nrq_generator import NrqGeneratorAgent
from parlai_nrq.objectives.batch import OBJECTIVES
from parlai_nrq.redundancy.rows import Row
from parlai_nrq.tasks.nrq.rows import row_message

ROW = {
    "text": "Hi.\nHello.\nNice day.",
    "labels": ["Yes. Do you have any pets?"],
    "part_persona": ["I teach."],
    "question_span": (5, 26),
    "part_persona_negative": ["I have a dog."],
    "part_persona_neutral": "I like tea.",
    "hard_negatives": ["My cat is old.", "No pets here."],
    "hard_positives": ["I have a car.", "I like zoos."],
    "episode_done": True,
}


def scored(row):
    return {"eval_labels" if key == "labels" else key: value for key, value in row.items()}


def metrics(reply):
    return {name: float(value) for name, value in reply["metrics"].items() if value is not None}


def test_the_agents_are_parlais_own_kinds():
    assert issubclass(NrqBb2Agent, BlenderBot2FidAgent)
    assert issubclass(NrqGeneratorAgent, TorchGeneratorAgent)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("backbone", ["t5", "llama"])
def test_each_objective_lowers_its_loss(agent, in_one_batch, backbone, objective):
    torch.manual_seed(0)
    learner = agent(f"-dt train --objective {objective} --label-truncate 40 -lr 0.01", backbone)
    ordinary = {"text": "Hello", "labels": ["Good morning."], "episode_done": True}
    redundant = {key: ROW[key] for key in ("text", "labels", "question_span", "episode_done")} | {
        "redundant": True
    }
    steps = [list(map(metrics, in_one_batch(learner, [ROW, ordinary, redundant]))) for _ in range(8)]
    assert steps[-1][0]["loss"] < steps[0][0]["loss"]
    assert ["pos_ppl" in row for row in steps[0]] == [True, False, False]
    assert ["neg_ppl" in row for row in steps[0]] == [objective != "mle", False, True]


def test_unlikelihood_parts_the_two_perplexities_and_likelihood_does_not(agent, in_one_batch):
    ratios = {}
    for objective in ("mle", "unlikelihood"):
        learner = agent(f"-dt train --objective {objective} --label-truncate 40 -lr 0.02", "bart")
        for _ in range(80):
            in_one_batch(learner, [ROW | {"part_persona": []}])
        result = metrics(in_one_batch(learner, [scored(ROW) | {"part_persona": []}])[0])
        ratios[objective] = result["neg_ppl"] / result["pos_ppl"]
    assert ratios["mle"] < 1.2 and ratios["unlikelihood"] > 3


@pytest.mark.parametrize("backbone", ["t5", "bart", "blenderbot", "llama"])
def test_a_batch_gives_each_row_its_solo_result(agent, in_one_batch, keyword_models, backbone):
    model = agent("--label-truncate 20", backbone)
    rows = [
        scored(ROW) | {"part_persona": [f"I own {n} hats." for n in range(count)]} for count in (0, 1, 40)
    ]
    together = in_one_batch(model, rows)
    for row, reply in zip(rows, together, strict=True):
        (alone,) = in_one_batch(model, [row])
        assert alone["text"] == reply["text"]
        assert metrics(alone) == pytest.approx(metrics(reply), rel=1e-4)
    assert len({metrics(reply)["neg_ppl"] for reply in together}) == 3


def test_perplexity_equals_transformers_own(agent, in_one_batch):
    model = agent("-dt train --label-truncate 40")
    (reply,) = in_one_batch(
        model, [scored(row_message(Row("", "Hello.", "Hi there."))) | {"episode_done": True}]
    )
    backbone = model.generator.backbone
    ids, labels = (torch.tensor([[*backbone.encode(text), 2]]) for text in ("partner: Hello.", "Hi there."))
    backbone.model.config.decoder_start_token_id = 0
    assert metrics(reply)["ppl"] == pytest.approx(
        backbone.model(ids, labels=labels).loss.exp().item(), rel=1e-4
    )


def test_the_objective_does_not_change_the_perplexities(agent, in_one_batch):
    row = scored(ROW) | {"part_persona": [f"I own {n} hats." for n in range(20)]}
    flags = "--skip-generation true --label-truncate 40 --objective"
    first, *others = (metrics(in_one_batch(agent(f"{flags} {name}"), [row])[0]) for name in OBJECTIVES)
    for other in others:
        assert (other["pos_ppl"], other["neg_ppl"]) == pytest.approx(
            (first["pos_ppl"], first["neg_ppl"]), rel=1e-5
        )


def test_a_mix_puts_nrq_and_ordinary_rows_in_one_batch(train, corpora, few_rows, tiny_folder, monkeypatch):
    batches, stock = [], NrqBb2Agent.train_step
    monkeypatch.setattr(
        NrqBb2Agent, "train_step", lambda self, batch: (batches.append(batch), stock(self, batch))[1]
    )
    report = train(
        f"-t nrq,blended_skill_talk,msc --nrq-data {few_rows} --datapath {corpora} -m nrq_bb2 -bs 6 "
        f"--backbone {tiny_folder('t5')} --tasks-in-turn true --objective unlikelihood_aug -vme 12 "
        "--short-final-eval true"
    ).report
    assert {bool(each.example.negatives) for each in batches[0].inputs} == {True, False}
    assert {"nrq/neg_ppl", "blended_skill_talk/ppl", "ppl"} <= report.keys()
    assert "blended_skill_talk/neg_ppl" not in report


@pytest.mark.parametrize(
    "flags", ["--num-workers 1", "--dynamic-batching full", "--dynamic-batching batchsort"]
)
def test_parlais_other_ways_of_batching(train, evaluate, tiny_folder, flags, monkeypatch):
    trained = train(f"-m nrq_bb2 --backbone {tiny_folder('t5')} -lr 0.02 {flags}")
    assert trained.report["exs"] == 3
    assert trained.report["ppl"] < evaluate(f"-m nrq_bb2 --backbone {tiny_folder('t5')}")["ppl"]


def test_update_freq_sums_the_gradients_of_its_batches(agent, in_one_batch):
    flags = "-dt train --optimizer sgd -lr 0.1 --label-truncate 40"
    whole, halves = agent(flags), agent(f"{flags} --update-freq 2")
    rows = [ROW | {"text": text, "part_persona": []} for text in ("Hello.", "Good day to you.")]
    for learner, batches in ((whole, [rows]), (halves, [rows[:1], rows[1:]])):
        for batch in batches:
            clones = [type(learner)(learner.opt, learner.share()) for _ in batch]
            learner.batch_act([clone.observe(row) for clone, row in zip(clones, batch, strict=True)])
    torch.testing.assert_close(whole.model.state_dict(), halves.model.state_dict())
    assert halves._number_training_updates == 1


def test_validation_seeds_report_the_combined_score(
    train, tiny_folder, tmp_path, keyword_models, monkeypatch
):
    from parlai_nrq.redundancy.responder import Responder

    replies = iter(["Do you have any pets?", "What do you eat?"] * 2)
    monkeypatch.setattr(Responder, "_search", lambda self, drafts, *_: [[(next(replies), 0)] for _ in drafts])
    (tmp_path / "seed.txt").write_text("Hello.\nI have a dog.\n")
    path = train(
        f"-m nrq_bb2 --backbone {tiny_folder('t5')} --validation-seeds {tmp_path / 'seed.txt'} "
        "--validation-turns 2 -vstep 1 -vmt combined -vmm min"
    ).path
    stats = json.loads(path.with_suffix(".trainstats").read_text())
    assert stats["best_valid"] == pytest.approx(1.5 * min(report["ppl"] for report in stats["valid_reports"]))


def test_dropout_is_on_in_training_and_off_in_validation(agent, in_one_batch):
    learner = agent("-dt train -lr 0 --dropout 0.3")
    row = ROW | {"part_persona": []}
    losses = [metrics(in_one_batch(learner, [each])[0])["loss"] for each in (row, scored(row)) * 2]
    assert losses[0] != losses[2] and losses[1] == losses[3] and math.isfinite(sum(losses))


def test_the_log_says_nothing_of_dictionaries(train, tiny_folder, monkeypatch):
    said = []
    monkeypatch.setattr(logger, "callHandlers", lambda record: said.append(record.getMessage()))
    train(f"-m nrq_bb2 --backbone {tiny_folder('t5')} --judge none", name="quiet")
    assert said and [line for line in said if " dictionary " in line] == []


def test_training_is_batched_by_default():
    sizes = [setup_args().parse_args(["-m", model])["batchsize"] for model in ("nrq_bb2", "nrq_detector")]
    assert sizes == [8, 32]


def test_one_epoch_is_the_default_only_where_nothing_else_stops_the_run(tmp_path):
    (tmp_path / "preset.opt").write_text('{"max_train_steps": 9}')
    epochs = [
        setup_args().parse_args(["-t", "nrq", "-m", "nrq_bb2", *flags])["num_epochs"]
        for flags in ([], ["--max-train-time", "5"], ["-o", str(tmp_path / "preset.opt")])
    ]
    assert epochs == [1, -1, -1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--backbone ./nowhere", "./nowhere: no such"),
        ("--init-model nowhere", "nowhere: no such file"),
        ("--init-model zoo:nrq/chta/model", "zoo:nrq/chta/model: no such model"),
        ("--backbone {llama}", "use -m nrq_generator"),
        ("--backbone {t5} --init-model {rows}/train.txt", "give one"),
        ("--init-model {rows}/train.txt", "train.txt: is not a model file"),
        ("--backbone {t5} --nrq-data nowhere", "nowhere: no such folder"),
        ("--backbone {t5} --lora-rank -1", "--lora-rank must be"),
        ("--backbone {t5} --precision int8", "not for training"),
        ("--backbone {t5} --validation-seeds nowhere", "nowhere: no such file"),
        ("--backbone {t5} --validation-seeds {rows} -vmt combined", "needs -vmm min"),
        ("--backbone {t5} --judge zoo:nrq/jugde/model", "there is no zoo:nrq/jugde/model"),
        ("--backbone {t5} --guard-model nowhere", "nowhere: no such model file"),
        ("--backbone {t5} --beam-block-list-filename nowhere", "nowhere: cannot be read"),
    ],
)
def test_a_mistake_gets_one_line(refusal, tiny_folder, few_rows, flags, message):
    flags = flags.format(t5=tiny_folder("t5"), llama=tiny_folder("llama"), rows=few_rows)
    assert message in refusal(f"train_model -t nrq -m nrq_bb2 --no-cuda {flags}")
