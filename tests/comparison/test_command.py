import json
import math
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers
from parlai.core.opt import Opt
from parlai.scripts import eval_model, train_model
from tokenizers import ByteLevelBPETokenizer, Tokenizer

from parlai_nrq.chats import Chat, Turn
from parlai_nrq.comparison.replay import moments
from parlai_nrq.errors import NrqError
from parlai_nrq.scripts import compared
from parlai_nrq.scripts.compared import ComparedAgent
from parlai_nrq.scripts.nrq_compare import NrqCompare
from parlai_nrq.tasks.nrq.rows import STARTER
from parlai_nrq.weights import Weights
from parlai_nrq.worlds.nrq.side_by_side import remind

TEXTS = [
    "I have a dog.",
    "Yes. What do you do?",
    "I teach.",
    "Yes. Where do you live?",
    "I live here.",
    "Why?",
]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A random chat model's file, and its flags."""
    folder, trained = tmp_path_factory.mktemp("backbone"), ByteLevelBPETokenizer()
    trained.train_from_iterator(TEXTS * 2, 330, special_tokens=["<pad>", "</s>"], show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(trained.to_str()), pad_token="<pad>", eos_token="</s>"
    )
    torch.manual_seed(0)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "initializer_factor": 2.0}
    config = transformers.T5Config(vocab_size=len(tokenizer), decoder_start_token_id=0, **sizes)
    transformers.T5ForConditionalGeneration(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    search = "--label-truncate 10 --beam-size 2 --beam-min-length 3 --topk 3"
    model_file = tmp_path_factory.mktemp("tiny") / "model"
    ComparedAgent("tiny", f"-m nrq_bb2 --backbone {folder}").agent.save(str(model_file))
    return f"{model_file} --fact-extractor none --no-cuda {search}"


def reply_in_a_live_chat(agent, chat, position):
    agent.reset()
    for turn in chat.turns[:position]:
        if turn.speaker == chat.turns[position].speaker:
            remind(agent, turn.text)
        else:
            agent.observe({"text": turn.text, "episode_done": False})
    return agent.act()["text"]


@pytest.mark.parametrize("inference", ["beam", "nucleus", "contrastive"])
def test_batched_questions_equal_those_of_a_live_chat(tiny, inference):
    def facts_of(text):
        return (f"Yes. {text}",) if text.startswith("I ") else ()

    chats = [
        Chat("", tuple(Turn("AB"[at % 2], text, at, facts_of(text)) for at, text in enumerate(texts)))
        for texts in (TEXTS, TEXTS[::-1])
    ]
    flags, positions = f"{tiny} --inference {inference}", [1, 2, 5]
    live = ComparedAgent("live", f"{flags} --force-question true").agent
    live.helpers.extractor = SimpleNamespace(extract=lambda turns: [facts_of(text) for text, _ in turns])
    expected = [[reply_in_a_live_chat(live, chat, at) for at in positions] for chat in chats]
    system = ComparedAgent("batched", flags, batch_size=4)
    assert system.ask([moments(chat, positions) for chat in chats]) == expected
    assert len({text for chat in expected for text in chat}) > 1
    assert not system.agent.responder.options.force_question


def test_perplexities_are_those_of_eval_model(tiny):
    flags = f"{tiny} --label-truncate 200"
    arguments = f"-mf {flags} -t nrq -dt test --skip-generation true".split()
    report = eval_model.eval_model(eval_model.setup_args().parse_args(arguments))
    losses = ComparedAgent("tiny", flags).question_losses(STARTER / "test.txt")
    expected = [report[name].value() for name in ("pos_ppl", "neg_ppl")]
    assert [math.exp(loss.value) for loss in losses] == pytest.approx(expected, rel=1e-3)


def test_the_key_follows_weights_and_settings_but_not_places(tmp_path):
    def key(name, flags="", weights="old"):
        (tmp_path / name).write_text(weights)
        (tmp_path / f"{name}.opt").write_text('{"model": "nrq_bb2", "guard": true, "guard_model": "gone"}')
        system = ComparedAgent(name, f"{tmp_path / name} {flags}")
        assert (system.guard_model is not None) == ("--guard true" in flags)
        return system.key

    assert key("a") == key("b") == key("a", "-bs 3") == key("a", "--guard false")
    assert len({key("a"), key("a", weights="new"), key("a", "--guard true"), key("a", "--beam-size 2")}) == 4


def compare(out, *arguments):
    return NrqCompare._run_args(["--out", str(out), *map(str, arguments)])


def test_a_second_run_loads_no_model(tiny, tmp_path, loaded, monkeypatch):
    common = ["--baseline", f"{tiny} --force-question true", "--context-lengths", 8]
    common += ["--method", f"Contrastive={tiny} --inference contrastive"]
    first = compare(tmp_path, *common, "--nrq-turns", 2)
    assert first["systems"][1]["regenerated"]["question_rate"]["count"] == 8
    assert len(first["training_questions"]) == 5
    loaded.clear()
    monkeypatch.setattr(compared, "create_agent", lambda *_, **__: pytest.fail("loaded a model"))
    assert compare(tmp_path, *common, "--nrq-turns", 2) == first
    assert not loaded


def test_a_given_log_is_checked_and_used(tiny, tmp_path, loaded):
    log = tmp_path / "log.jsonl"
    log.write_text(json.dumps({"messages": TEXTS}))
    given = ["--baseline", tiny, "--baseline-chats", log, "--context-lengths", "--method", f"Same={tiny}"]
    for more, cause in [
        ([], "marks no seeds"),
        (["--skip-turns", 2, "--nrq-turns", 40], "adds 4 turns"),
        (["--skip-turns", 2, "--nrq-seeds", log], "starts from none of"),
        (["--skip-turns", 6], "no turn after its seeds"),
    ]:
        with pytest.raises(NrqError, match=cause):
            compare(tmp_path, *given, *more)
    method = compare(tmp_path, *given, "--skip-turns", 2)["systems"][1]
    assert method["regenerated"]["question_rate"]["count"] == 2
    assert method["free"]["question_rate"]["count"] == 4


def test_a_guard_is_never_its_own_judge(tiny, tmp_path):
    def save(name, tensor):
        weights = replace(Weights("classifier", "base"), tensors={"direction": tensor})
        torch.save(weights.to_checkpoint(), tmp_path / name)
        return str(tmp_path / name)

    tensor = torch.linspace(-1, 1, 50)
    guard, rounded, other = save("guard", tensor), save("rounded", tensor.half()), save("other", -tensor)
    flags = f"{tiny} --guard-model {guard} --guard true"
    with pytest.raises(NrqError, match="Mine is guarded by the judge itself"):
        compare(tmp_path, "--baseline", tiny, "--judge", rounded, "--method", f"Mine={flags}")
    assert not ComparedAgent("Mine", flags).is_guarded_by(other)


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ("runs/model", "needs a name and flags"),
        ("baseline!={tiny}", "share the name"),
        ("Mine=runs/missing --guard true", "Mine: runs/missing: no such model file"),
        ("Mine={tiny} --gaurd true", "Mine: unrecognized arguments: --gaurd"),
        ("Mine={tiny} 'open", "Mine: No closing quotation"),
        ("Mine=-m repeat_query", "needs a model of -m nrq_bb2"),
    ],
)
def test_a_bad_method_is_refused_before_any_work(tiny, tmp_path, method, cause):
    with pytest.raises(NrqError, match=cause):
        compare(tmp_path, "--baseline", tiny, "--method", method.format(tiny=tiny))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["bb2_3b_train", "bb2_3b_decode", "authors_eval"])
def test_each_preset_value_is_one_that_its_flag_takes(name, tmp_path):
    preset = Opt.load_init(f"nrq/{name}")
    # Naming BlenderBot 2 would download it.
    (tmp_path / "model").touch()
    local = {"init_model": str(tmp_path / "model"), "model": "nrq_bb2"}
    flags = [word for key, value in local.items() for word in (f"--{key.replace('_', '-')}", value)]
    parser = train_model.setup_args()
    opt = parser.parse_args(["-o", f"nrq/{name}", *flags])
    actions = {action.dest: action for action in parser._actions}
    for key in preset.keys() - local.keys():
        action = actions[key]
        assert opt[key] == preset[key] == parser._get_value(action, str(preset[key]))
        assert action.choices is None or preset[key] in action.choices
    assert not Path(opt["datapath"], "models", "blenderbot2").exists()
