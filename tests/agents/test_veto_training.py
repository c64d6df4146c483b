import pytest
import torch

from parlai_nrq.checkpoints import read_checkpoint

ROW = {
    "text": "Nice day.",
    "question_span": (5, 26),
    "part_persona": [],
    "part_persona_negative": ["I have a dog."],
    "part_persona_neutral": "I like tea.",
    "hard_negatives": [],
    "hard_positives": [],
    "episode_done": True,
}
REPLY = ["Yes. Do you have any pets?"]


@pytest.mark.parametrize("backbone", ["bart", "llama"])
def test_a_veto_parts_the_perplexities_and_a_threshold_of_1_turns_it_off(agent, in_one_batch, backbone):
    torch.manual_seed(0)
    learner = agent("-dt train --objective mle --veto true --label-truncate 40 -lr 0.01", backbone)

    def ratio():
        found = in_one_batch(learner, [ROW | {"eval_labels": REPLY}])[0]["metrics"]
        return float(found["neg_ppl"]) / float(found["pos_ppl"])

    for _ in range(80):
        in_one_batch(learner, [ROW | {"labels": REPLY}])
    with_veto = ratio()
    learner.generator.veto.threshold = 1
    assert with_veto > 10 * ratio()


@pytest.mark.parametrize("rank", [0, 2])
def test_a_veto_is_saved_and_goes_on_learning_unasked(train, evaluate, tiny_folder, rank):
    first = train(f"-m nrq_bb2 --backbone {tiny_folder('t5')} --lora-rank {rank} --veto true -lr 0.02")
    low, off = (evaluate(f"-mf {first.path} --veto-threshold {at}") for at in (0.1, 1))
    assert low["neg_ppl"] > 2 * off["neg_ppl"]
    assert evaluate(f"-mf {first.path}")["neg_ppl"] == pytest.approx(first.report["neg_ppl"], rel=1e-3)
    second = train(f"-m nrq_bb2 --init-model {first.path} --lora-rank 3 -lr 0.02", "second")
    before, after = (read_checkpoint(each.path)["model"]["veto.direction"] for each in (first, second))
    assert 0 < (after - before).abs().max() < 0.05


def test_a_frozen_encoder_stays_as_it_was(agent, in_one_batch):
    learner = agent("-dt train --freeze-encoder true -lr 0.01 --label-truncate 40")
    before = {name: weight.clone() for name, weight in learner.model.named_parameters()}
    in_one_batch(learner, [ROW | {"labels": REPLY}])
    changed = [name for name, weight in learner.model.named_parameters() if not weight.equal(before[name])]
    assert any(".decoder.block" in name for name in changed)
    assert not any(".encoder.block" in name for name in changed)


@pytest.mark.parametrize("flag", ["--veto-threshold 0", "--veto-threshold 1.5", "--veto-weight -1"])
def test_impossible_settings_are_refused(refusal, tiny_folder, flag):
    command = f"train_model -t nrq -m nrq_bb2 --backbone {tiny_folder('t5')} --veto true {flag}"
    assert flag.split()[0] in refusal(command)
