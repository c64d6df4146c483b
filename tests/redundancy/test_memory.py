import errno
import multiprocessing
import os
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nrq_fixtures import KeywordEmbedder

from parlai_nrq.errors import InputError, NrqError
from parlai_nrq.generation.passages import Line, Situation
from parlai_nrq.redundancy.conversation import Conversation, catch_up, within_budget
from parlai_nrq.redundancy.index import Index
from parlai_nrq.redundancy.memory import Fact, Memory
from parlai_nrq.redundancy.memory_file import StoredMemory
from parlai_nrq.redundancy.text import Statement

FIXTURE = Path(__file__).parents[1] / "fixtures" / "memory_v1.json"


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("I have a dog.", "i have a DOG", True),
        ("I'm a nurse.", "I am a nurse.", True),
        ("I love jazz.", "I really like jazz!", True),
        ("I don't swim.", "I do not swim.", True),
        ("I have two cats.", "I have no cats.", False),
        ("I have two cats.", "I have three cats.", False),
        ("I swim.", "I don't swim.", False),
        ("I use C++.", "I use C#.", False),
        ("My dog likes my cat.", "My cat likes my dog.", False),
    ],
)
def test_near_duplicates_merge_and_different_facts_do_not(first, second, same):
    memory = Memory()
    for speaker, fact in (("partner", first), ("partner", second), ("self", first)):
        memory.record(speaker, "", "", [fact])
    theirs = (
        [Fact(first, "partner", (0, 1))]
        if same
        else [Fact(first, "partner", (0,)), Fact(second, "partner", (1,))]
    )
    assert memory.facts == [*theirs, Fact(first, "self", (2,))]


def test_the_guard_sees_the_partners_words_and_added_facts_but_not_our_own():
    memory = Memory()
    memory.record("self", "I sing. Any pets?", "", ["I sing."])
    memory.record("partner", "Two.", "Any pets?", ["I have two pets."])
    memory.add("I teach.")
    assert memory.statements == [Statement("I teach."), Statement("Two.", "Any pets?", 1)]
    with pytest.raises(NrqError, match="needs some words"):
        memory.add(" ... ")


def test_forgetting_takes_the_words_too_but_not_their_other_facts(tmp_path):
    memory = StoredMemory(tmp_path / "memory.json")
    memory.record("partner", "I teach in Oslo.", "", ["I teach.", "I live in Oslo."])
    memory.record("partner", "Oslo is home.", "", ["I live in Oslo."])
    memory.forget(memory.facts[1])
    assert memory.statements == [Statement("I teach.", "", 0)]
    assert "Oslo" not in memory.path.read_text()


def test_a_version_1_file(tmp_path):
    memory = StoredMemory(shutil.copy(FIXTURE, tmp_path))
    assert memory.facts == [Fact("I have two cats.", "partner", (1,)), Fact("I live in Malmö.", "partner")]
    assert memory.statements == [Statement("I live in Malmö."), Statement("Two cats.", "Any pets?", 1)]
    memory.add("I have two cats")
    assert memory.path.read_bytes() == FIXTURE.read_bytes()
    assert memory.path.stat().st_mode & 0o777 == 0o600


@given(
    st.lists(
        st.tuples(st.booleans(), st.sampled_from(["say", "add", "forget"]), st.integers(0, 3)), max_size=8
    )
)
def test_two_users_of_a_file_equal_one_memory(tmp_path_factory, edits):
    path = tmp_path_factory.mktemp("memory") / "memory.json"
    plain, users = Memory(), (StoredMemory(path), StoredMemory(path))
    for user, edit, number in edits:
        fact = f"I own {number} hats."
        for memory in (plain, users[user]):
            if edit == "say":
                memory.record("partner", fact, "", [fact])
            elif edit == "add":
                memory.add(fact)
            else:
                memory.forget(Fact(fact, "partner"))
    reopened = StoredMemory(path)
    assert (reopened.facts, reopened.statements, reopened.turns) == (
        plain.facts,
        plain.statements,
        plain.turns,
    )


def test_kill_9_during_a_save_leaves_the_last_one_and_no_stray_copy(tmp_path, kill_9):
    kill_9(lambda: add_many(tmp_path / "memory.json", "Ann"), writes=3)
    assert list(tmp_path.glob("*.tmp"))
    memory = StoredMemory(tmp_path / "memory.json")
    assert [fact.text for fact in memory.facts] == ["Ann owns 0 hats.", "Ann owns 1 hats."]
    assert not list(tmp_path.glob("*.tmp"))
    memory.add("The lock was released.")


def add_many(path, who):
    memory = StoredMemory(path)
    for number in range(25):
        memory.record("partner", "", "", [f"{who} owns {number} hats."])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_two_processes_lose_no_fact(tmp_path):
    path, context = tmp_path / "memory.json", multiprocessing.get_context("fork")
    writers = [context.Process(target=add_many, args=(path, who)) for who in ("Ann", "Bo")]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert sorted(fact.turn for fact in StoredMemory(path).facts) == list(range(50))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"Dear diary,\n", "line 1: is not a memory file"),
        (FIXTURE.read_bytes()[:-20], "line 5: is not a memory file"),
        (b'[{"role": "user"}]', "has no version"),
        (b'{"version": 1, "name": "a package"}', "turns: Field required"),
        (FIXTURE.read_bytes().replace(b"partner", b"user"), "facts.0.speaker"),
        (b'{"version": 2}', "upgrade parlai-nrq"),
        (b"\x80\x02torch", "not UTF-8"),
    ],
)
def test_a_foreign_or_damaged_file_is_refused_and_left_whole(tmp_path, content, cause):
    (path := tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        StoredMemory(path)
    assert path.read_bytes() == content and list(tmp_path.iterdir()) == [path]


def test_a_full_disk_loses_neither_the_file_nor_the_turn(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    conversation = Conversation(StoredMemory(path := shutil.copy(FIXTURE, tmp_path)))
    conversation.say(False, "I teach.")
    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space left"):
        patch.setattr(os, "fsync", full)
        catch_up([conversation], None)
    assert Path(path).read_bytes() == FIXTURE.read_bytes()
    catch_up([conversation], None)
    assert StoredMemory(path).statements[-1] == Statement("I teach.", "", 2)


def test_a_history_has_a_turn_a_line_and_a_persons_lines_are_one_turn():
    conversation = Conversation()
    conversation.hear(
        "your persona: I sing. I ski.\npartner's persona: I teach.\n__SILENCE__\nHi.\r\n\nHello.", True
    )
    conversation.hear("One.\nTwo.", False)
    lines = (Line(True, "Hi."), Line(False, "Hello."), Line(False, "One.\nTwo."))
    assert conversation.situation() == Situation(lines, ("I teach.",), ("I sing.", "I ski."))


@pytest.mark.parametrize(
    ("budget", "theirs", "ours"), [(-1, 9, 9), (18, 9, 9), (8, 6, 2), (16, 9, 7), (0, 0, 0)]
)
def test_the_budget_favours_the_partner_and_the_newest(budget, theirs, ours):
    facts = tuple("abcdefghi")
    assert within_budget(Situation((), facts, facts), budget) == Situation(
        (), facts[9 - theirs :], facts[9 - ours :]
    )


def test_with_an_embedder_the_budget_goes_to_the_nearest():
    situation = Situation((Line(False, "Any pets?"),), ("I teach.", "I have a dog.", "I am vegan."))
    assert within_budget(situation, 1, KeywordEmbedder()).partner_facts == ("I have a dog.",)


@given(
    st.lists(st.lists(st.sampled_from(["dog", "job", "vegan"]), min_size=1, max_size=3), max_size=6),
    st.integers(0, 6),
)
def test_an_index_gives_the_embedders_vectors_and_embeds_only_additions(additions, drop_at):
    index, embed, items = Index(), KeywordEmbedder(), []
    for step, added in enumerate(additions):
        items = (["Paris"] if step == drop_at else items) + added
        embed.seen.clear()
        assert torch.equal(index.of(items, embed), KeywordEmbedder()(items))
        assert embed.seen == (items if step == drop_at else added)
