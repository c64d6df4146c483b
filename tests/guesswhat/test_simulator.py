from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from parlai_nrq.errors import InputError
from parlai_nrq.guesswhat.categories import CATEGORY_IDS
from parlai_nrq.guesswhat.games import Candidate, Image, Scene, game_record, read_games
from parlai_nrq.guesswhat.metrics import score
from parlai_nrq.guesswhat.mixing import inject_repeats, mix, swap_answers, training_games
from parlai_nrq.guesswhat.scenes import invent_scenes, read_scenes, split_by_image
from parlai_nrq.guesswhat.simulator import simulate_games
from parlai_nrq.guesswhat.topics import scene_topics

sides = st.integers(0, 60)
objects = st.tuples(
    st.sampled_from(["person", "dog", "orange", "Widget"]), st.tuples(sides, sides, sides, sides)
)
scenes = st.lists(objects, min_size=3, max_size=20).map(
    lambda found: Scene(
        Image(1, 100, 100), tuple(Candidate(n, name, 1, box) for n, (name, box) in enumerate(found))
    )
)


@given(scenes, st.integers(0, 99))
def test_on_any_scene_games_end_and_never_repeat(scene, seed):
    games = simulate_games([scene], 3, seed)
    assert score(games)["grq"] == 0
    assert len({game.target for game in games}) == 3
    assert all(game.won == (game.guess == game.target) and game.simulated for game in games)


def test_topics_hold_of_the_right_objects(record, write):
    topics = {topic.phrases[0]: topic.holds for topic in scene_topics(read_games(write(record))[0].scene)}
    expected = {
        "a car": {0, 2},
        "an animal": {1},
        "on the left": {0},
        "in the top half": {0, 2},
        "big": {0, 2},
    }
    assert {name: topics[name] for name in expected} == expected
    assert (topics["the leftmost one"], topics["the rightmost one"]) == ({0}, {2})


def test_only_mistakes_lose_games():
    scenes = invent_scenes(150)
    assert not any(game.status == "failure" for game in simulate_games(scenes, mistake_rate=0))
    games = simulate_games(scenes)
    statuses = Counter(game.status for game in games)
    assert statuses["success"] > 0.8 * len(games) and statuses["failure"] and statuses["incomplete"]
    assert len({len(game.exchanges) for game in games}) > 8
    assert {exchange.answer for game in games for exchange in game.exchanges} == {"Yes", "No", "N/A"}


def test_a_scenes_games_and_split_depend_on_nothing_else():
    scenes = invent_scenes(40)
    assert game_record(simulate_games(scenes)[-1]) == game_record(simulate_games(scenes[-1:])[-1])
    whole, part = split_by_image(scenes), split_by_image(scenes[::3])
    assert sum(map(len, whole.values())) == 40
    assert all(set(part[split]) <= set(whole[split]) for split in whole)


def test_coco_annotations_give_scenes_of_three_objects_or_more_without_crowds(write):
    boxes = [
        {"id": n, "image_id": 1 + n // 4, "category_id": 0, "bbox": [n, 0, 5, 0], "iscrowd": n % 4 == 3}
        for n in range(6)
    ]
    coco = {
        "images": [{"id": n, "width": 9, "height": 9} for n in (1, 2, 3)],
        "annotations": boxes,
        "categories": [{"id": 0, "name": "bolt"}],
    }
    [scene] = read_scenes(write(coco))
    assert [(candidate.id, candidate.category) for candidate in scene.objects] == [
        (0, "bolt"),
        (1, "bolt"),
        (2, "bolt"),
    ]
    with pytest.raises(InputError, match="category 0 is used"):
        read_scenes(write(coco | {"categories": []}))
    with pytest.raises(InputError, match="no image with 3 to 20 objects"):
        read_scenes(write(coco | {"annotations": boxes[:2]}))


def test_real_coco_scenes(shared_data):
    scenes = read_scenes(shared_data / "guesswhat/coco_boxes/val2017_scenes.jsonl.gz")
    assert len(scenes) == 3101
    assert {found.category: found.category_id for scene in scenes for found in scene.objects} == CATEGORY_IDS


def test_training_keeps_won_games_of_under_twenty_questions(record, write):
    lengths = [record | {"id": n, "qas": record["qas"][:1] * n} for n in (0, 1, 19, 20)]
    games = read_games(write(*lengths, record | {"status": "failure"}, record | {"status": "incomplete"}))
    assert [game.id for game in training_games(games)] == [1, 19]


@given(st.floats(0, 1), st.integers(0, 9))
def test_mixing_replaces_exactly_its_share_in_place(games, share, seed):
    mixed = mix(games, share, lambda chosen: [("played", game) for game in chosen], seed)
    assert all(new in (old, ("played", old)) for old, new in zip(games, mixed, strict=True))
    assert sum(isinstance(game, tuple) for game in mixed) == round(share * len(games))


def test_swapping_turns_a_share_of_yes_and_no_around(games):
    pairs = [
        (old.answer, new.answer)
        for before, after in zip(games, swap_answers(games, 0.2), strict=True)
        for old, new in zip(before.exchanges, after.exchanges, strict=True)
    ]
    changed = [pair for pair in pairs if pair[0] != pair[1]]
    assert set(changed) == {("Yes", "No"), ("No", "Yes")}
    assert len(changed) == round(0.2 * sum(old != "N/A" for old, _ in pairs))


def test_injected_repeats_set_the_training_grq(games):
    repeated = inject_repeats(games[:100], 0.2)
    assert score(repeated)["grq"] == 20
    assert all(
        tuple(dict.fromkeys(new.exchanges)) == old.exchanges
        for old, new in zip(games, repeated, strict=False)
    )
