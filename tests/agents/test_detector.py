import shutil

import pytest
import tiny_models
import torch

from parlai_nrq.generation import packing
from parlai_nrq.redundancy.classifier import Classifier
from parlai_nrq.redundancy.text import Ask, Statement
from parlai_nrq.weights import read_weights


@pytest.fixture
def pairs(jsonl, tmp_path):
    answers = {"yes": "I have a dog", "no": "It rains"}
    records = [
        {
            "id": n,
            "question": "Hi\n</s></s>Any pets?",
            "persona": f"{persona} {'now ' * (n % 3)}",
            "label": label,
        }
        for n in range(20)
        for label, persona in answers.items()
    ]
    return f"-t nrq:pairs --nrq-pairs {jsonl(tmp_path / 'pairs.jsonl', records)} -m nrq_detector"


@pytest.mark.parametrize(("name", "rank"), list(zip(tiny_models.ENCODERS, (0, 4, 0), strict=True)))
def test_it_learns_and_its_file_stands_alone(train, parlai, pairs, tiny_folder, tmp_path, name, rank):
    folder = shutil.copytree(tiny_folder(name), tmp_path / "base")
    trained = train(
        f"{pairs} --backbone {folder} --lora-rank {rank} -lr 0.01 -bs 8 --max-train-steps 50 "
        "--chat-threshold 0.8"
    )
    assert trained.report["accuracy"] == trained.report["redundant_f1"] == 1
    assert trained.report["exs"] == 4
    shutil.rmtree(folder)
    report = parlai(f"eval_model {pairs} -mf {trained.path} --no-cuda")
    assert (float(report["accuracy"]), float(report["exs"])) == (1, 40)

    weights = read_weights(trained.path, "classifier")
    assert weights.settings == {"threshold": 0.8}
    classifier = Classifier.for_inference(weights, torch.device("cpu"))
    asked = [
        (Ask("Any pets?", "", "Hi"), Statement(text))
        for text in ("It rains now now", "I have a dog", "a " * 900)
    ]
    together = classifier.probabilities(asked)
    assert together[0] < 0.5 < together[1]
    assert together == pytest.approx([classifier.probabilities([pair])[0] for pair in asked], abs=1e-4)


def test_dropout_is_on_from_the_first_step(agent, tiny_folder):
    learner = agent(f"-m nrq_detector --backbone {tiny_folder('roberta')} -dt train", None)
    assert all(module.training for module in learner.model.modules())


def test_a_soft_score_is_the_target(agent, tiny_folder, in_one_batch):
    learner = agent(f"-m nrq_detector --backbone {tiny_folder('roberta')} -dt train -lr 0.01", None)
    row = {"text": "Any pets?\nI hike.", "episode_done": True}
    for _ in range(40):
        in_one_batch(learner, [row | {"labels": ["no"], "score": 0.3}])
    assert in_one_batch(learner, [row])[0]["probability"] == pytest.approx(0.3, abs=0.07)


def test_dynamic_batching(train, pairs, tiny_folder):
    assert train(f"{pairs} --backbone {tiny_folder('roberta')} --dynamic-batching full").report["exs"] == 4


def test_mistakes(refusal, pairs, tiny_folder):
    assert "is not an encoder" in refusal(f"train_model {pairs} --backbone {tiny_folder('t5')}")
    assert "until it is trained" in refusal(f"eval_model {pairs} --backbone {tiny_folder('roberta')}")
    assert "-t nrq:pairs" in refusal(
        f"train_model -t nrq -m nrq_detector --backbone {tiny_folder('roberta')}"
    )


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("name", tiny_models.ENCODERS)
def test_packed_layers_give_the_same_probabilities(train, pairs, tiny_folder, monkeypatch, name):
    trained = train(f"{pairs} --backbone {tiny_folder(name)} -lr 0.01 --max-train-steps 3")
    asked = [(Ask("Any pets?"), Statement(text)) for text in ("It rains now", "I have a dog")]
    found = {}
    for packs in (False, True):
        monkeypatch.setattr(packing, "pays_on_many_rows", lambda packs=packs: packs)
        classifier = Classifier.for_inference(read_weights(trained.path, "classifier"), torch.device("cpu"))
        assert any(isinstance(layer, packing.PackedLinear) for layer in classifier.modules()) == packs
        found[packs] = classifier.probabilities(asked)
    assert found[True] == pytest.approx(found[False], abs=1e-5)
