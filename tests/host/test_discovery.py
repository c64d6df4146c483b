import os
import subprocess
import sys

import pytest
from parlai.core.loader import load_agent_module, load_teacher_module, load_world_module
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.core.script import superscript_main
from parlai.scripts.eval_model import EvalModel
from parlai.scripts.interactive import Interactive
from parlai.scripts.self_chat import SelfChat

from parlai_nrq import zoo
from parlai_nrq.host import presets
from parlai_nrq.host.command import run
from parlai_nrq.scripts.base import command_parser
from parlai_nrq.worlds.nrq import InteractiveWorld, SelfChatWorld


def python(code, folder):
    return subprocess.run(
        [sys.executable, "-c", code], cwd=folder, capture_output=True, text=True, check=True
    )


def test_our_names_resolve_beside_parlais():
    assert load_teacher_module("nrq").__module__.startswith("parlai_nrq.tasks.nrq")
    assert load_agent_module("nrq_detector").__module__ == "parlai_nrq.agents.nrq_detector"
    assert load_agent_module("repeat_label").__module__ == "parlai.agents.repeat_label.repeat_label"


@pytest.mark.parametrize("task", ["nrq", "nrq:chats", "nrq:paper"])
def test_each_variant_has_our_worlds(task):
    assert load_world_module(task, selfchat_task=True) is SelfChatWorld
    assert load_world_module(task, interactive_task=True) is InteractiveWorld
    assert load_world_module(task) is None


def test_python_starts_without_importing_anything_of_ours(tmp_path):
    code = "import sys; print([name for name in sys.modules if name.startswith('parlai')])"
    assert python(code, tmp_path).stdout == "[]\n"


def test_the_api_finds_us_from_any_folder_and_keeps_the_users_projects(tmp_path):
    (tmp_path / "projects").mkdir()
    (tmp_path / "projects" / "mine.py").write_text("")
    code = "import projects.mine, projects.blenderbot2, parlai.tasks.nrq.agents as a; print(a.__name__)"
    assert python(code, tmp_path).stdout == "parlai_nrq.tasks.nrq\n"


@pytest.mark.parametrize("args", [["--help"], ["nrq_audit", "--help"]])
def test_help_is_short_and_loads_neither_torch_nor_parlais_scripts(args, tmp_path):
    code = (
        "import atexit, sys; from parlai_nrq.host.command import main\n"
        "atexit.register(lambda: print({'torch', 'parlai.scripts.train_model'} & set(sys.modules)))\n"
        f"main({args})"
    )
    *text, loaded = python(code, tmp_path).stdout.splitlines()
    assert loaded == "set()"
    assert len(text) < 50
    assert "nrq_audit" in "".join(text)


def test_a_subcommands_help_needs_no_arguments_and_ends_with_its_example(capsys):
    parser = command_parser("Counts.", "parlai count a.txt")
    parser.add_argument("files", nargs="+")
    with pytest.raises(SystemExit) as stop:
        parser.parse_args(["--help"])
    assert stop.value.code == 0
    assert capsys.readouterr().out.endswith("example:\n  parlai count a.txt\n")


def test_parlais_entry_point_and_aliases_still_work():
    report = superscript_main(["em", "-t", "integration_tests", "-m", "repeat_label", "-ne", "3"])
    assert report["accuracy"] == 1


def test_helpall_lists_hidden_commands_and_ours(capsys):
    run(["helpall"])
    assert {"vacuum", "nrq_audit"} <= set(capsys.readouterr().out.split())


def test_data_goes_to_the_cache_unless_told_otherwise(monkeypatch, datapath):
    assert ParlaiParser().parse_args([])["datapath"] == str(datapath)
    monkeypatch.delenv("PARLAI_DATAPATH")
    default = ParlaiParser().parse_args([])["datapath"]
    assert "parlai_nrq" in default
    assert "site-packages" not in default


def test_presets(monkeypatch, tmp_path):
    (tmp_path / "wide.opt").write_text('{"batchsize": 7}')
    monkeypatch.setattr(presets, "PRESETS", tmp_path)
    assert ParlaiParser().parse_args(["-o", "nrq/wide"])["batchsize"] == 7


def test_a_value_after_an_equals_sign_is_kept_and_overrides():
    opt = ParlaiParser(True, True).parse_args(["--model_file=/some_folder/a=b"])
    assert opt["model_file"] == opt["override"]["model_file"] == "/some_folder/a=b"


@pytest.mark.parametrize("words", [["--model_file", "-mf a_b/model"], ["--model_file=-mf a_b/model"]])
def test_a_value_that_looks_like_flags_keeps_its_underscores(words):
    parser = ParlaiParser(False, False)
    parser.add_argument("--model-file")
    assert parser.parse_known_args(words)[0].model_file == "-mf a_b/model"


@pytest.fixture
def built(monkeypatch):
    """The names that the zoo is asked to build. Each gets options that name a stock agent."""
    names = []

    def build(datapath, name):
        names.append(name)
        Opt(model="repeat_label").save(os.path.join(datapath, "models", "nrq", name, "model.opt"))

    monkeypatch.setattr(zoo, "names", lambda: ["chat", "chat_base", "detector", "facts"])
    monkeypatch.setattr(zoo, "build", build)
    return names


@pytest.mark.parametrize("script", [EvalModel, SelfChat, Interactive])
@pytest.mark.parametrize(
    ("args", "shipped"),
    [
        ([], "chat"),
        (["-m", "nrq_bb2"], "chat"),
        (["-m", "nrq_detector"], "detector"),
        (["-m", "nrq_facts"], "facts"),
        (["-m", "nrq_bb2", "--backbone", "google/flan-t5-small"], None),
        (["-m", "nrq_bb2", "--init-model=some/model"], None),
        (["-m", "repeat_label"], None),
    ],
)
def test_bare_commands_default_to_a_shipped_model(script, args, shipped, built, tmp_path):
    opt = script.setup_args().parse_args([*args, "-dp", str(tmp_path)])
    assert opt["task"] == "nrq"
    assert opt["model_file"] == (shipped and str(tmp_path / "models" / "nrq" / shipped / "model"))


def test_keyword_arguments_and_presets_count_as_named(built, tmp_path):
    opt = EvalModel.setup_args().parse_kwargs(model="nrq_bb2", backbone="t5-small", datapath=str(tmp_path))
    assert opt["model_file"] is None
    (tmp_path / "mine.opt").write_text('{"model": "repeat_label", "task": "integration_tests"}')
    opt = EvalModel.setup_args().parse_args(["-o", str(tmp_path / "mine.opt")])
    assert (opt["model_file"], opt["task"]) == (None, "integration_tests")


def test_a_flag_of_the_stock_world_keeps_that_world():
    opt = SelfChat.setup_args().parse_args(["-m", "repeat_label", "--seed-messages-from-file", "a.txt"])
    assert (opt["task"], opt["batchsize"]) == ("self_chat", 1)


def test_the_zoo_is_asked_again_on_each_use(built, tmp_path):
    args = ["-m", "repeat_label", "-mf", "zoo:nrq/chat_base/model", "-dp", str(tmp_path)]
    ParlaiParser(True, True).parse_args(args)
    built.clear()
    ParlaiParser(True, True).parse_args(args)
    assert set(built) == {"chat_base"}
