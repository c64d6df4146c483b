"""Runs every command and Python block of the README and the manual, on tiny stand-in models."""

import glob
import io
import json
import re
import shlex
import shutil
from pathlib import Path

import nrq_fixtures
import pytest
from tiny_corpora import turns

from parlai_nrq import zoo
from parlai_nrq.comparison import grading
from parlai_nrq.generation import backbone
from parlai_nrq.guesswhat import datasets
from parlai_nrq.host.command import parse, run
from parlai_nrq.tasks.nrq import rows
from parlai_nrq.weights import Weights

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
DATA_LANGUAGES = {"csv", "json", "text"}

# Commands that match one of these are only parsed. Any other that is not `parlai ...` fails the test.
NOT_RUN = {
    r"^python3 -m venv ": "installs packages, as .ci/run does",
    r"zoo:blenderbot2/|-o nrq/bb2_3b_|runs/bb2/": "needs BlenderBot 2's weights",
    r"^python projects/nrq/recipe.py ": "needs the public corpora and a GPU, and replaces the shipped models",
    r"^parlai multiprocessing_train ": "its processes would lack the stand-ins; tests/agents runs it",
}

SHRINK = {
    "train_model": "--max-train-steps 2",
    "eval_model": "--num-examples 2",
    "nrq_compare": "--nrq-turns 2 --context-lengths 16",
}
SHORT_REPLIES = {"label_truncate": 8, "beam_min_length": 2, "beam_size": 2}


def blocks(page, *languages):
    return [body for language, body in FENCE.findall(PAGES[page].read_text("utf-8")) if language in languages]


def commands(page):
    lines = "".join(blocks(page, "sh", "bash")).replace("\\\n", " ").splitlines()
    return [shlex.join(words) for line in lines if (words := shlex.split(line, comments=True))]


def is_run(command):
    return not any(re.search(pattern, command) for pattern in NOT_RUN)


@pytest.fixture
def stand_ins(keyword_models, tiny_folder, few_rows, monkeypatch):
    """The zoo's chat models and every Hugging Face name become one tiny T5, and the data sets shrink."""
    t5, classifiers, load = str(tiny_folder("t5")), zoo.weights, backbone.load_backbone
    manifest = json.loads(json.dumps(zoo.manifest()))
    chat_models = {name for name, entry in manifest.items() if entry["kind"] == "chat"}
    for name in chat_models:
        manifest[name]["opt"] |= SHORT_REPLIES
    monkeypatch.setattr(zoo, "manifest", lambda: manifest)
    monkeypatch.setattr(
        zoo, "weights", lambda name: Weights("chat", t5) if name in chat_models else classifiers(name)
    )
    monkeypatch.setattr(backbone, "load_backbone", lambda name: load(t5))
    monkeypatch.setattr(grading, "Embedder", lambda name: keyword_models.embed)
    monkeypatch.setattr(rows, "STARTER", few_rows)
    monkeypatch.setattr(datasets, "BUILT_IN_SCENES", 40)
    monkeypatch.setattr(datasets, "_built_in", datasets._built_in.__wrapped__)
    monkeypatch.setitem(nrq_fixtures.TOPICS, "work", {"work", "bus"})
    monkeypatch.setitem(nrq_fixtures.TOPICS, "pets", {"pets", "dog", "spaniel"})


@pytest.fixture
def scratch(stand_ins, few_rows, jsonl, tmp_path, monkeypatch):
    """A working folder with the files that the pages take for granted."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PARLAI_DATAPATH", str(tmp_path / "datapath"))
    roles = ("user", "assistant") * 3
    chats = [
        {"messages": [{"role": r, "content": t} for r, t in zip(roles, turns(n), strict=True)]}
        for n in range(6)
    ]
    for name in ("chats.jsonl", "base.jsonl", "tuned.jsonl", "logs/week.jsonl"):
        jsonl(tmp_path / name, chats)
    jsonl(tmp_path / "seeds" / "one.jsonl", chats[:1])
    shutil.copytree(few_rows, "data/nrq")
    for objective in ("mle", "ul"):
        shutil.copytree(zoo.build("datapath", "chat").parent, f"runs/{objective}")


def send_ratings():
    key = json.loads(Path("rate.key.json").read_text("utf-8"))
    ratings = {"version": 1, "study": key["study"], "rater": "Ann", "sitting": "1"}
    ratings |= {"saved": "2025-01-01T10:00:00Z", "answers": {"1": {"redundant": "yes"}}}
    Path("ratings-ann.json").write_text(json.dumps(ratings))


@pytest.mark.parametrize("page", [page for page in PAGES if any(map(is_run, commands(page)))])
def test_the_commands_run_in_order(page, scratch, monkeypatch, capsys):
    for command in filter(is_run, commands(page)):
        program, name, *words = shlex.split(command)
        assert program == "parlai", f"{command} is neither run nor listed in NOT_RUN"
        if words[:1] == ["score"]:
            send_ratings()
        words = [found for word in words for found in (glob.glob(word) if "*" in word else [word])]
        if name == "nrq_compare":  # A random model asks only when it must.
            baseline = (
                words[words.index("--baseline") + 1] if "--baseline" in words else "zoo:nrq/chat_base/model"
            )
            words += ["--baseline", f"{baseline} --force-question true"]
        monkeypatch.setattr("sys.stdin", io.StringIO("yes\n/facts\n"))
        run([name, *words, *shlex.split(SHRINK.get(name, ""))])
        for flag in {"--html", "--json", "--out", "-mf", "--guesswhat-log"} & set(words):
            assert Path(words[words.index(flag) + 1]).exists(), command


@pytest.mark.parametrize(
    "command", [c for page in PAGES for c in commands(page) if c.startswith("parlai ") and not is_run(c)]
)
def test_the_other_commands_parse(command, stand_ins, tmp_path, monkeypatch):
    # The model files that they name bring flags of their own. A shipped model's will do, and is no download.
    model_file = str(zoo.build(tmp_path, "chat"))
    monkeypatch.setattr("parlai.core.params.modelzoo_path", lambda datapath, path: path and model_file)
    _, name, *words = shlex.split(command)
    parse(name, words)


def test_each_excuse_is_needed():
    written = [command for page in PAGES for command in commands(page)]
    assert [pattern for pattern in NOT_RUN if not any(re.search(pattern, c) for c in written)] == []


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_the_python_runs(page, scratch):
    for block in blocks(page, "python"):
        exec(compile(block, page, "exec"), {})


@pytest.mark.parametrize("page", PAGES)
def test_no_block_escapes_under_another_language(page):
    languages = {language for language, _ in FENCE.findall(PAGES[page].read_text("utf-8"))}
    assert languages <= {"sh", "bash", "python", *DATA_LANGUAGES}


def prose(path):
    return FENCE.sub("", path.read_text("utf-8"))


def anchors(path):
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(PAGES[page])):
        file, _, anchor = link.partition("#")
        target = PAGES[page].parent / (file or page)
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
