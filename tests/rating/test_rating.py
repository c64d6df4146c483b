import json
from collections import Counter
from pathlib import Path

import pytest
from scipy import stats

from parlai_nrq.chats import chat_from_messages
from parlai_nrq.errors import NrqError
from parlai_nrq.guesswhat.games import Candidate, Exchange, Game, Image, Scene
from parlai_nrq.rating.chat_items import comparison_study, redundancy_study
from parlai_nrq.rating.game_items import guessing_study
from parlai_nrq.scripts.nrq_annotate import NrqAnnotate, name_systems


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def chats(reply, count=40):
    return [chat_from_messages([f"I am {number}.", reply], str(number)) for number in range(count)]


def games(count=20, objects=3):
    things = tuple(Candidate(number, f"thing{number}", 1, (0, 0, 5, 5)) for number in range(objects))
    return [
        Game(n, Scene(Image(n, 9, 9), things), 0, (Exchange("is it?", "Yes"),), "success")
        for n in range(count)
    ]


def test_systems_are_sampled_at_the_same_places_and_shuffled():
    logs = {"a": chats("Why?"), "b": chats("How?")}
    key = redundancy_study(logs, 10).key
    assert set(Counter(item.pair for item in key.items).values()) == {2}
    assert 0 < sum(item.systems == ("a",) for item in key.items[:10]) < 10
    assert key == redundancy_study(logs, 10).key != redundancy_study(logs, 10, seed=1).key


def test_each_system_stands_first_equally_often():
    study = comparison_study({"a": chats("Why?"), "b": chats("How?")[::-1]}, 20)
    sides = Counter((item.hidden.systems[0], item.shown["replies"][0]) for item in study.items)
    assert sides == {("a", "Why?"): 10, ("b", "How?"): 10}


def test_no_page_shows_a_game_twice_or_gives_away_its_target():
    study = guessing_study({"a": games(), "b": games()}, 20)
    assert len({(item.page, item.hidden.pair) for item in study.items}) == 40
    assert set(Counter((item.page, item.hidden.systems) for item in study.items).values()) == {10}
    assert {item.hidden.target for item in study.items} == {"1", "2", "3"}
    assert {item.shown["objects"][int(item.hidden.target) - 1][0] for item in study.items} == {"thing0"}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: redundancy_study({"a": chats("Nice.")}, 5), "no judged turn of 'a' asks"),
        (lambda: comparison_study({"a": chats("Why?")}, 5), "two logs, not 1"),
        (
            lambda: comparison_study({"a": chats("Why?"), "b": chats("Why?")}, 5),
            "never give different replies",
        ),
        (lambda: guessing_study({"a": games(objects=6)}, 5), "2 to 5 objects"),
        (lambda: guessing_study({"a": games()}, 5, photos="."), "holds no photo"),
        (lambda: name_systems(["x/log.jsonl", "y/log.jsonl.gz"]), "two systems are named 'log'"),
    ],
)
def test_says_why_there_is_no_study(build, message):
    with pytest.raises(NrqError, match=message):
        build()


def test_another_studys_key_is_never_overwritten():
    for _ in range(2):
        redundancy_study({"a": chats("Why?")}, 5).write("rate.html")
    with pytest.raises(NrqError, match="key of another study"):
        redundancy_study({"a": chats("How?")}, 5).write("rate.html")
    assert "Why?" in Path("rate.html").read_text(encoding="utf-8")


def write_key(kind, items):
    """Version 1 of the key."""
    items = [
        {"pair": str(n // 2), "chat": str(n // 2), "text": f"q{n + 1}", **item}
        for n, item in enumerate(items)
    ]
    key = {"version": 1, "study": "s", "kind": kind, "systems": ["a", "b"], "items": items}
    Path("rate.key.json").write_text(json.dumps(key))


def write_ratings(name, answers, **changes):
    """Version 1 of a rater's file."""
    ratings = {"version": 1, "study": "s", "rater": name, "sitting": "1", "saved": "2025-01-01T10:00:00.000Z"}
    Path(name).write_text(json.dumps({**ratings, "answers": dict(enumerate(answers, 1)), **changes}))
    return name


def score(*arguments):
    NrqAnnotate.main("score", *arguments, "--json", "scores.json")
    return json.loads(Path("scores.json").read_text())


def redundant(labels):
    return [{"redundant": label} for label in labels.split()]


def test_the_majority_decides_and_the_referee_settles_disputes(capsys):
    write_key("redundant", [{"systems": [system]} for system in "ababab"])
    files = [
        write_ratings("ann", redundant("yes no yes no yes unsure")),
        write_ratings("bo", redundant("yes no no no unsure unsure")),
    ]
    scores = score(*files)
    assert [
        (s["redundant_rate"]["value"], s["redundant_rate"]["items"]) for s in scores["systems"].values()
    ] == [(1, 2), (0, 2)]
    assert scores["disputed"] == [
        {"item": 3, "text": "q3", "answers": {"ann": "yes", "bo": "no"}, "verdict": None}
    ]
    assert (scores["undecided"], scores["agreement"]["observed"], scores["tests"][0]["pairs"]) == (2, 0.75, 1)
    assert "item 3: yes v no -> undecided  q3" in capsys.readouterr().out
    scores = score(*files, "cy", "--referee", write_ratings("cy", redundant("no no no")))
    assert (scores["systems"]["a"]["redundant_rate"]["value"], scores["raters"]) == (2 / 3, ["ann", "bo"])


def test_the_win_rate_leaves_out_ties():
    write_key("compare", [{"systems": list(order)} for order in ("ab", "ba", "ab", "ba", "ab")])
    scores = score(write_ratings("ann", [{"better": better} for better in ("2", "1", "2", "2", "tie")]))
    assert [(s["win_rate"]["value"], s["wins"], s["ties"]) for s in scores["systems"].values()] == [
        (0.25, 1, 1),
        (0.75, 3, 1),
    ]
    assert scores["tests"][0]["p"] == pytest.approx(10 / 16)


def test_games_get_mcnemars_test_and_the_paired_t_test():
    write_key("guesswhat", [{"systems": [system], "objects": 3, "target": "2"} for system in "abababab"])
    answers = [
        {"target": t, "confidence": c, "grammar": "5"} for t, c in zip("1222322", "2534155", strict=True)
    ]
    scores = score(write_ratings("ann", [*answers, {"target": "1"}]))
    assert (scores["rated"], scores["systems"]["a"]["accuracy"]["value"]) == (7, 0.5)
    t_test = stats.ttest_rel([2, 3, 1], [5, 4, 5]).pvalue
    assert [test["p"] for test in scores["tests"]] == pytest.approx([0.5, t_test, 1])


def test_a_later_save_replaces_an_earlier_one():
    write_key("redundant", [{"systems": ["a"]}])
    later = write_ratings("later", redundant("no"), rater="ann", saved="2025-01-02T10:00:00Z")
    scores = score(later, write_ratings("ann", redundant("yes")))
    assert [system["redundant_rate"]["value"] for system in scores["systems"].values()] == [0, None]
    assert scores["agreement"]["items"] == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"study": "t"}, "belongs to study t"),
        ({"version": 2}, "has format version 2"),
        ({"answers": {"2": {}}}, "has no item 2"),
        ({"answers": {"1": {"redundant": "maybe"}}}, "must be one of yes, no, unsure"),
        ({"answers": []}, "`answers` is wrong"),
        ({"rater": "ann", "sitting": "2"}, "'ann' also rated item 1 in another browser"),
    ],
)
def test_a_file_that_does_not_fit_is_named(changes, message):
    write_key("redundant", [{"systems": ["a"]}])
    files = write_ratings("ann", redundant("no")), write_ratings("bo", redundant("no"))
    Path("bo").write_text(json.dumps({**json.loads(Path("bo").read_text()), **changes}))
    with pytest.raises(NrqError, match=f"bo.*{message}"):
        score(*files)
