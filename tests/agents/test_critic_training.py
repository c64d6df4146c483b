import pytest
import torch

from parlai_nrq.checkpoints import read_checkpoint
from parlai_nrq.generation.options import Hypothesis
from parlai_nrq.generation.passages import Line, Situation
from parlai_nrq.redundancy import responder

TOPICS = {"Do you have any pets?": "I have a dog.", "Where do you live?": "My home is in Rome."}


def rows(labels):
    return [
        {
            "text": "Nice day.",
            labels: [question],
            "question_span": (0, len(question)),
            "part_persona": [],
            "part_persona_negative": [answer],
            "part_persona_neutral": other,
            "hard_negatives": [],
            "hard_positives": [],
            "episode_done": True,
        }
        for (question, answer), other in zip(TOPICS.items(), reversed(TOPICS.values()), strict=True)
    ]


def parts(model):
    tensors = read_checkpoint(model.path)["model"]
    critic = {name: tensors.pop(name) for name in list(tensors) if name.startswith("critic.")}
    return tensors, critic


@pytest.mark.parametrize("backbone", ["bart", "llama"])
def test_a_critic_learns_which_fact_answers_which_question(agent, in_one_batch, backbone):
    torch.manual_seed(0)
    learner = agent("-dt train --objective critic --label-truncate 40", backbone)

    def ratios():
        found = [reply["metrics"] for reply in in_one_batch(learner, rows("eval_labels"))]
        return [float(each["neg_ppl"]) / float(each["pos_ppl"]) for each in found]

    before = ratios()
    for _ in range(40):
        in_one_batch(learner, rows("labels"))
    assert all(after > 10 * earlier for after, earlier in zip(ratios(), before, strict=True))


@pytest.mark.parametrize("rank", [0, 2])
def test_a_critic_and_its_generator_each_outlast_the_others_training(train, evaluate, tiny_folder, rank):
    plain = train(f"-m nrq_bb2 --backbone {tiny_folder('t5')} --lora-rank {rank} -lr 0.02", "plain")
    criticised = train(f"-m nrq_bb2 --init-model {plain.path} --objective critic", "criticised")
    generator, critic = parts(criticised)
    torch.testing.assert_close(generator, parts(plain)[0], rtol=0, atol=0)
    report = evaluate(f"-mf {criticised.path}")
    for name in ("loss", "neg_ppl"):
        assert report[name] == pytest.approx(criticised.report[name], rel=1e-3)

    later = parts(train(f"-m nrq_bb2 --init-model {criticised.path} --lora-rank 3 -lr 0.02", "later"))
    torch.testing.assert_close(later[1], critic, rtol=0, atol=0)
    again = parts(train(f"-m nrq_bb2 --init-model {criticised.path} --objective critic", "again"))[1]
    assert 0 < (again["critic.mix.weight"] - critic["critic.mix.weight"]).abs().max() < 0.05


@pytest.mark.parametrize(
    ("flags", "weight"),
    [
        ("--objective mle", 0),
        ("--objective mle --topic-weight 3", 3),
        ("--objective critic", 4),
        ("--objective critic --critic-weight 0", 0),
        ("--objective critic --topic-weight 0", 0),
    ],
)
def test_only_a_critic_brings_the_pull_to_the_topic(agent, flags, weight):
    assert agent(f"-dt train {flags}", "bart").responder.topic_weight == weight


@pytest.mark.parametrize(
    ("flags", "asks"),
    [
        ("--objective mle", False),
        ("--objective mle --question-bonus 0.2", True),
        ("--objective critic", True),
        ("--objective critic --question-bonus 0", False),
    ],
)
def test_a_critic_brings_a_bonus_for_asking(agent, monkeypatch, flags, asks):
    writer = agent(f"-dt train {flags}", "bart").responder
    encode = writer.formatter.encode
    found = [Hypothesis(encode("I like dogs."), -1.0), Hypothesis(encode("Do you like dogs?"), -1.1)]
    monkeypatch.setattr(responder, "search", lambda *_: [found])
    writer.write([draft := responder.Draft(Situation((Line(False, "Hello."),)))])
    assert ("?" in draft.text) == asks


@pytest.mark.parametrize(
    ("flag", "named"),
    [
        ("--critic-weight -1", "critic_weight"),
        ("--question-bonus -1", "--question-bonus"),
        ("--topic-weight nan", "--topic-weight"),
        ("--veto true", "--veto"),
    ],
)
def test_impossible_settings_are_refused(refusal, tiny_folder, flag, named):
    assert named in refusal(
        f"train_model -t nrq -m nrq_bb2 --backbone {tiny_folder('t5')} --objective critic {flag}"
    )
