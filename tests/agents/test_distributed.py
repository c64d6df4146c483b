import multiprocessing
import shlex

import pytest
import torch
import torch.distributed as dist
from parlai.core.agents import create_agent
from parlai.core.params import ParlaiParser
from stock import act

from parlai_nrq.objectives.batch import OBJECTIVES

CONTRASTED = {
    "text": "Nice day.",
    "labels": ["Yes. Do you have any pets?"],
    "question_span": (5, 26),
    "part_persona_negative": ["I have a dog."],
    "part_persona_neutral": "I like tea.",
    "hard_negatives": ["My cat is old."],
    "hard_positives": ["I have a car."],
}
# The second process gets no negative, and fewer tokens.
ROWS = [CONTRASTED, CONTRASTED | {"text": "Hello."}, {"text": "Hi.", "labels": ["Hello."]}]


def gradients(flags, rows):
    torch.manual_seed(0)
    agent = create_agent(
        ParlaiParser(True, True).parse_args(
            shlex.split(f"{flags} -dt train -lr 0 --no-cuda --gradient-clip -1")
        )
    )
    for _ in range(2):  # DistributedDataParallel reports an idle weight only at the next step
        act(
            [agent, *(type(agent)(agent.opt, agent.share()) for _ in rows[1:])],
            [row | {"episode_done": True} for row in rows],
        )
    return {name: weight.grad for name, weight in agent.module.named_parameters() if weight.grad is not None}


def worker(rank, folder, runs, detector):
    dist.init_process_group("gloo", init_method=f"file://{folder}/meeting", rank=rank, world_size=2)
    found = [gradients(flags, ROWS[2:] if rank else ROWS[:2]) for flags in runs]
    found.append(gradients(detector, [{"text": f"Any pets?\nI have {rank}.", "labels": ["yes"]}]))
    torch.save(found, folder / str(rank))
    dist.destroy_process_group()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_two_processes_give_the_gradients_of_one(tiny_folder, tmp_path):
    runs = [
        f"-m nrq_bb2 --backbone {tiny_folder('t5')} --cringe-topk 1 --objective {name}" for name in OBJECTIVES
    ]
    runs += [
        f"-m nrq_generator --backbone {tiny_folder('llama')} --lora-rank 2",
        f"-m nrq_bb2 --backbone {tiny_folder('bart')}",
        f"-m nrq_bb2 --backbone {tiny_folder('t5')} --objective critic",
    ]
    detector = f"-m nrq_detector --backbone {tiny_folder('xlnet')}"
    expected = [gradients(flags, ROWS) for flags in runs]
    # Forking saves importing everything twice more. The children use one thread, and so no inherited pool.
    context, threads = multiprocessing.get_context("fork"), torch.get_num_threads()
    torch.set_num_threads(1)
    workers = [context.Process(target=worker, args=(rank, tmp_path, runs, detector)) for rank in range(2)]
    try:
        for process in workers:
            process.start()
        for process in workers:
            process.join(120)
    finally:
        torch.set_num_threads(threads)
        for process in workers:
            process.kill()
    first, second = (torch.load(tmp_path / str(rank)) for rank in range(2))
    torch.testing.assert_close(first, second)
    torch.testing.assert_close(first[:-1], expected, atol=1e-5, rtol=1e-3)


def test_multiprocessing_train(train, evaluate, tiny_folder):
    flags = (
        f"-m nrq_bb2 --backbone {tiny_folder('t5')} --objective unlikelihood_aug "
        "--distributed-world-size 2 -vstep 1"
    )
    trained = train(flags, command="multiprocessing_train")
    alone = evaluate(f"-mf {trained.path}")
    for name in ("exs", "pos_ppl", "neg_ppl"):
        assert trained.report[name] == pytest.approx(alone[name], rel=1e-3)
