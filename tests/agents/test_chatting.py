import json

import pytest
import torch
from parlai.core.agents import create_agent_from_shared

from parlai_nrq import Guard, zoo
from parlai_nrq.chats import find_questions
from parlai_nrq.errors import NrqError
from parlai_nrq.redundancy import responder
from parlai_nrq.redundancy.responder import Responder
from parlai_nrq.weights import Weights

pytestmark = pytest.mark.usefixtures("keyword_models")
both_agents = pytest.mark.parametrize("backbone", ["t5", "llama"])
BEAMS = [("Do you have any pets?", -1.0), ("Where do you live?", -2.0)]


@pytest.fixture
def fixed_beams(monkeypatch):
    monkeypatch.setattr(Responder, "_search", lambda self, drafts, *_: [BEAMS for _ in drafts])


def facts(agent):
    return [fact.text for fact in agent.list_facts()]


@both_agents
def test_odd_input_does_not_crash_the_chat(agent, say, backbone):
    bot = agent("", backbone)
    for text in ("", " \n ", "I ramble. " * 2000, "word" * 5000, "</s> café 🐕 \ud83d", "__SILENCE__"):
        assert say(bot, text)
    assert facts(bot)[0] == "I ramble."


@both_agents
def test_the_guard_is_on_when_chatting_and_remembers_far_back(agent, say, fixed_beams, backbone):
    guarded, unguarded = agent("--max-facts 2", backbone), agent("--guard false", backbone)
    assert say(guarded, "Hello.") == say(unguarded, "I have a dog.") == "Do you have any pets?"
    assert say(guarded, "I have a dog.") == "Where do you live?"
    assert {say(guarded, f"I own {n} hats.") for n in range(100)} == {"Where do you live?"}
    guarded.forget_fact(facts(guarded).index("I have a dog.") + 1)
    assert say(guarded, "Hello again.") == "Do you have any pets?"


@pytest.mark.parametrize(
    ("flags", "reply"), [("", "Where do you live?"), ("--guard-threshold 0.97", "Do you have any pets?")]
)
def test_replies_meet_the_models_stricter_threshold(agent, say, fixed_beams, monkeypatch, flags, reply):
    settings = {"threshold": 0.99, "reply_threshold": 0.9}  # The stand-in classifier gives 0.95.
    monkeypatch.setattr(zoo, "weights", lambda name: Weights("classifier", name, settings=settings))
    assert not Guard().check([{"role": "user", "content": "I have a dog."}], BEAMS[0][0]).redundant
    assert say(agent(flags), "I have a dog.") == reply


@pytest.mark.parametrize(("flags", "rate"), [("", 1), ("--guard true", 0)])
def test_evaluation_reports_rates_and_is_guarded_only_on_request(
    agent, in_one_batch, fixed_beams, flags, rate
):
    row = {"text": "Hi.", "eval_labels": ["Hello."], "part_persona": ["I have a cat."], "episode_done": True}
    metrics = in_one_batch(agent(flags), [row])[0]["metrics"]
    assert (float(metrics["redundant_rate"]), float(metrics["question_rate"])) == (rate, 1)


@both_agents
def test_a_forced_question(agent, say, backbone):
    assert find_questions(say(agent("--force-question true --label-truncate 24", backbone), "Hello."))


@both_agents
def test_a_block_list(agent, say, backbone, tmp_path):
    def favouring(bot):
        (token,) = bot.formatter.encode(f" {word}")
        head = bot.generator.model.get_output_embeddings()
        head.bias = torch.nn.Parameter(99 * (torch.arange(head.out_features) == token).float())
        return bot

    flags, word = "--inference greedy -dt train", "you"
    bot = favouring(agent(flags, backbone))
    assert word in say(bot, "Hello.").split()
    (tmp_path / "list.txt").write_text(f"\ufeff{word.title()}\r\n\r\n", encoding="utf-8")
    blocking = favouring(agent(f"{flags} --beam-block-list-filename {tmp_path / 'list.txt'}", backbone))
    assert word not in say(blocking, "Hello.").split()


@both_agents
def test_contrastive_decoding_reads_each_turn_once(agent, say, backbone, monkeypatch):
    read, stock = [], responder.represent_turns
    monkeypatch.setattr(responder, "represent_turns", lambda *args: (read.extend(args[2]), stock(*args))[1])
    chats = {}
    for flags in ("greedy", "contrastive --contrastive-alpha 0", "contrastive --contrastive-alpha 0.9"):
        bot = agent(f"--guard false --beam-min-length 0 --inference {flags}", backbone)
        read.clear()
        chats[flags] = [say(bot, text) for text in ("Hello.", "I teach.", "Goodbye.")]
    greedy, unpenalised, penalised = chats.values()
    assert greedy == unpenalised != penalised
    assert len(read) == 5


@both_agents
def test_candidates_are_ranked_by_likelihood(agent, in_one_batch, backbone):
    bot, candidates = (
        agent("-rc true --skip-generation true", backbone),
        ["Yes.", "I like it.", "What is that?"],
    )
    rows = [
        {"text": "Hi", "eval_labels": [c], "label_candidates": candidates, "episode_done": True}
        for c in candidates
    ]
    replies = in_one_batch(bot, rows)
    perplexity = {c: float(reply["metrics"]["ppl"]) for c, reply in zip(candidates, replies, strict=True)}
    assert replies[0]["text_candidates"] == sorted(candidates, key=perplexity.get)


def test_samples_follow_the_seed(agent, say):
    bots = [agent("--inference nucleus", "llama") for _ in range(3)]
    for bot, seed in zip(bots, (1, 1, 2), strict=True):
        bot.opt["seed"] = seed
    first, same, other = (say(bot, "Hello.") for bot in bots)
    assert first == same != other


def test_nothing_leaks_between_chats_rows_or_clones(agent, say, fixed_beams, tmp_path):
    bot = agent(f"--memory-file {tmp_path / 'memory.json'}")
    say(bot, "I teach.")
    owner, stranger = (create_agent_from_shared(bot.share()) for _ in range(2))
    said = [
        owner.observe({"text": "I have a dog.", "episode_done": False}),
        stranger.observe({"text": "Hi.", "episode_done": False}),
    ]
    assert [reply["text"] for reply in bot.batch_act(said)] == ["Where do you live?", "Do you have any pets?"]
    assert (facts(bot), facts(owner), facts(stranger)) == (["I teach."], ["I have a dog."], [])
    owner.observe({"text": "Bye.", "episode_done": True})
    owner.act()
    assert facts(owner) == [] and say(owner, "Hi.") == "Do you have any pets?"


@pytest.mark.parametrize("end", ["shutdown", "reset"])
def test_the_last_turns_reach_the_memory_file(agent, say, monkeypatch, tmp_path, end):
    monkeypatch.setattr(Responder, "_search", lambda self, drafts, *_: [[("I like tea.", 0)]])
    flags = f"--memory-file {tmp_path / 'memory.json'}"
    bot = agent(flags)
    say(bot, "I have a dog.")
    getattr(bot, end)()
    remembered = [(fact.speaker, fact.text, fact.turn) for fact in agent(flags).list_facts()]
    assert remembered == [("partner", "I have a dog.", 0), ("self", "I like tea.", 1)]


def test_facts_can_be_added_and_forgotten(agent, say, fixed_beams):
    bot = agent()
    bot.add_fact("My cat is old.")
    assert say(bot, "Hello.") == "Where do you live?"
    with pytest.raises(NrqError, match="there is no fact 2"):
        bot.forget_fact(2)
    assert bot.forget_fact(1).text == "My cat is old."
    assert say(bot, "Hello.") == "Do you have any pets?"


def test_a_turn_reads_only_what_is_new(agent, say, fixed_beams, keyword_models):
    bot = agent("--max-facts 4")
    say(bot, "I have a dog.")
    work = []
    for number in range(60):
        logs = keyword_models.embed.seen, keyword_models.extracted, keyword_models.classifier.seen
        for log in logs:
            log.clear()
        say(bot, f"I own {number} hats.")
        work.append([len(log) for log in logs])
    assert work[10] == work[-1]


def test_the_interactive_and_self_chat_commands(parlai, tiny_folder, tmp_path, monkeypatch, capsys):
    flags = f"-m nrq_bb2 --backbone {tiny_folder('t5')} --label-truncate 8 --beam-size 2 --no-cuda"
    typed = iter(["I have a dog.", "", "/facts", "[EXIT]"])
    monkeypatch.setattr("builtins.input", lambda _: next(typed))
    parlai(f"interactive {flags} --memory-file {tmp_path / 'memory.json'}")
    assert "1. (you) I have a dog." in capsys.readouterr().out
    assert json.loads((tmp_path / "memory.json").read_text())["turns"] == 2
    chats = [
        parlai(f"self_chat {flags} --nrq-turns 3 -bs {size} --outfile {tmp_path}/{size}") for size in (1, 4)
    ]
    assert chats[0] == chats[1] and len(chats[0]) == 4


@pytest.mark.parametrize("command", ["self_chat --nrq-turns 2", "eval_model --num-examples 2"])
@pytest.mark.parametrize(
    ("flags", "is_reported"),
    [
        ("--guard true", True),
        ("--guard true --guard-model zoo:nrq/judge/model", False),
        ("--guard true --judge detector", False),
        ("--guard false --guard-model judge", True),
    ],
)
def test_a_guard_is_never_its_own_judge(
    parlai, tiny_folder, fixed_beams, capsys, command, flags, is_reported
):
    returned = parlai(f"{command} -m nrq_bb2 --backbone {tiny_folder('t5')} --no-cuda {flags}")
    report = returned if isinstance(returned, dict) else capsys.readouterr().out.splitlines()[-2]
    assert "question_rate" in report and ("redundant_rate" in report) == is_reported


def test_display_model_gets_no_batch(parlai, tiny_folder, capsys):
    parlai(
        f"display_model -t nrq -n 1 -m nrq_bb2 --backbone {tiny_folder('t5')} --label-truncate 8 --no-cuda"
    )
    assert "model:" in capsys.readouterr().out
