"""Simulated games: a scripted questioner and a scripted, fallible Oracle."""

import random
from collections.abc import Sequence

from parlai_nrq.guesswhat.categories import CATEGORY_IDS
from parlai_nrq.guesswhat.games import NO, NOT_APPLICABLE, YES, Exchange, Game, Scene, Status
from parlai_nrq.guesswhat.scenes import split_by_image
from parlai_nrq.guesswhat.topics import Topic, category_phrases, scene_topics, word

MISTAKE_RATE = 0.02
_GIVE_UP_RATE = 0.01
_IDLE_RATE = 0.12
_CONFIRM_RATE = 0.5
_COLOURS = ("red", "white", "black", "blue", "green", "brown", "yellow")
# How much the questioner likes each kind of topic, while the category is open and once it is settled.
_WHILE_OPEN = {"category": 10.0, "group": 6.0, "position": 0.3, "size": 0.3, "order": 0.0}
_ONCE_SETTLED = {"category": 0.0, "group": 0.0, "position": 1.0, "size": 0.6, "order": 0.4}


def simulate_games(
    scenes: Sequence[Scene], games_per_scene: int = 4, seed: int = 0, mistake_rate: float = MISTAKE_RATE
) -> list[Game]:
    """Games on each scene, which take its objects as targets in a random order."""
    games = []
    for scene in scenes:
        rng = random.Random(f"{seed} {scene.image.id}")
        topics = scene_topics(scene)
        targets = rng.sample(range(len(scene.objects)), len(scene.objects))
        for number in range(games_per_scene):
            target = targets[number % len(targets)]
            exchanges, guess = _play(scene, topics, target, mistake_rate, rng)
            status: Status = "incomplete" if guess is None else "success" if guess == target else "failure"
            game_id = scene.image.id * games_per_scene + number
            games.append(Game(game_id, scene, target, exchanges, status, guess, "simulated", simulated=True))
    return games


def simulate_splits(
    scenes: Sequence[Scene], games_per_scene: int = 4, seed: int = 0, mistake_rate: float = MISTAKE_RATE
) -> dict[str, list[Game]]:
    """Training, validation and test games that share no image."""
    return {
        split: simulate_games(part, games_per_scene, seed, mistake_rate)
        for split, part in split_by_image(scenes).items()
    }


def _play(
    scene: Scene, topics: list[Topic], target: int, mistake_rate: float, rng: random.Random
) -> tuple[tuple[Exchange, ...], int | None]:
    """The dialogue and the guess, which is None if the questioner gave up."""
    names = [candidate.category.lower() for candidate in scene.objects]
    suspects, unasked = frozenset(range(len(names))), list(topics)
    idle: list[tuple[tuple[str, ...], str]] = [((colour,), NOT_APPLICABLE) for colour in _COLOURS]
    absent = [name for name in CATEGORY_IDS if name not in names]
    idle += [(category_phrases(name), NO) for name in rng.sample(absent, min(len(absent), 14))]
    rng.shuffle(idle)
    exchanges: list[Exchange] = []

    def ask(topic: Topic) -> bool:
        unasked.remove(topic)
        yes = (target in topic.holds) != (rng.random() < mistake_rate)
        exchanges.append(Exchange(word(topic.phrases, rng), YES if yes else NO))
        return yes

    while len(suspects) > 1:
        if exchanges and rng.random() < _GIVE_UP_RATE:
            return tuple(exchanges), None
        if exchanges and idle and rng.random() < _IDLE_RATE:
            # People also ask about colours, and about things that have no box.
            phrases, answer = idle.pop()
            exchanges.append(Exchange(word(phrases, rng), answer))
            continue
        liking = _WHILE_OPEN if len({names[index] for index in suspects}) > 1 else _ONCE_SETTLED
        weights = [liking[topic.kind] * _balance(topic, suspects) for topic in unasked]
        if not any(weights):
            break
        [topic] = rng.choices(unasked, weights)
        suspects = suspects & topic.holds if ask(topic) else suspects - topic.holds
    guess = rng.choice(sorted(suspects))
    while rng.random() < _CONFIRM_RATE and (checks := [topic for topic in unasked if guess in topic.holds]):
        ask(rng.choice(checks))
    return tuple(exchanges), guess


def _balance(topic: Topic, suspects: frozenset[int]) -> float:
    """1 for a question that halves the suspects, 0 for one whose answer is known."""
    share = len(topic.holds & suspects) / len(suspects)
    return (4 * share * (1 - share)) ** 2
