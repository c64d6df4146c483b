import gzip
import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from parlai_nrq.errors import InputError, NrqError
from parlai_nrq.guesswhat import datasets
from parlai_nrq.guesswhat.display import draw_scene
from parlai_nrq.guesswhat.games import Exchange, game_record, read_dialogues, read_games, write_games
from parlai_nrq.guesswhat.vocabulary import QUESTION_MARK, SPECIALS, UNKNOWN, Vocabulary


def test_the_target_is_found_by_id_not_by_place(record, write):
    [game] = read_games(write(record))
    assert game.scene.objects[game.target].category == "dog"
    assert game.exchanges == (Exchange("Is it a car?", "No"), Exchange("is it red?", "N/A"))
    assert (game.won, game.source, game.simulated) == (True, "human", False)


def test_stray_spaces_change_nothing(record, write, vocabulary):
    record["objects"][1]["category"], record["qas"][0]["question"] = " dog ", " Is\u00a0it a  car ? "
    [game] = read_games(write(record))
    assert game.scene.objects[game.target].category == "dog"
    assert vocabulary.encode(game.exchanges[0].question) == vocabulary.encode("is it a car?")


def test_spatial_vector_has_y_pointing_up(record, write):
    [game] = read_games(write(record))
    assert game.scene.spatial(1) == pytest.approx((0.5, -0.5, 0.7, 0, 0.6, -0.25, 0.2, 0.5))


def test_a_box_with_a_zero_side_is_a_line(record, write):
    record["objects"][1]["bbox"] = [150, 50, 20, 0]
    [game] = read_games(write(record))
    assert game.scene.spatial(1) == pytest.approx((0.5, 0, 0.7, 0, 0.6, 0, 0.2, 0))
    assert "[2]" in draw_scene(game.scene, game.target)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda game: game.update(object_id=99), "the target of game 7, object 99, is missing"),
        (lambda game: game["objects"][0].update(id=0), "object 0, is there twice"),
        (lambda game: game.pop("object_id"), "`object_id` is missing"),
        (lambda game: game.pop("objects"), "`objects` is missing"),
        (lambda game: game["image"].update(width=0), "`image.width` is wrong"),
        (lambda game: game["objects"][2].update(bbox=[0, 0, -1, 4]), "`objects.2.bbox.2` is wrong"),
        (lambda game: game["objects"][2].update(bbox=[float("nan"), 0, 1, 4]), "finite number"),
        (lambda game: game["qas"][1].update(answer="maybe"), "Yes, No or N/A, not 'maybe'"),
        (lambda game: game["qas"][1].update(question="a" * 2001), "at most 2000 characters"),
        (lambda game: game.update(version=2), "`version` is wrong"),
    ],
)
def test_a_faulty_game_is_named_by_line_and_cause(record, write, spoil, message):
    good = json.loads(json.dumps(record))
    spoil(record)
    with pytest.raises(InputError, match=message) as caught:
        read_games(write(good, record))
    assert caught.value.line == 2


@pytest.mark.parametrize("read", [read_games, read_dialogues])
def test_cut_off_and_empty_files_are_refused(tmp_path, games, write, read):
    path = tmp_path / "games.jsonl.gz"
    write_games(path, games)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="ended before"):
        read(path)
    with pytest.raises(InputError, match="holds no games"):
        read(write())


@pytest.mark.parametrize("name", ["games.jsonl", "games.jsonl.gz"])
def test_written_games_read_back_the_same_and_share_scenes(tmp_path, games, name):
    write_games(tmp_path / name, games)
    back = read_games(tmp_path / name)
    assert list(map(game_record, back)) == list(map(game_record, games))
    assert len({game.scene for game in back}) == len({game.scene for game in games}) < len(games)


def test_written_games_have_every_official_field(record, write):
    written = game_record(read_games(write(record))[0])
    assert written.keys() >= record.keys()
    assert written["objects"][0].keys() == record["objects"][0].keys()
    assert written["version"] == 1


def test_dialogues_need_no_candidates_and_may_spell_answers_freely(write):
    qas = [{"question": "a dog ?", "answer": answer} for answer in ("<yes>", "no", " N/a ")]
    first, second = read_dialogues(write({"qas": qas, "success": False}, {"qas": []}))
    assert [exchange.answer for exchange in first.exchanges] == ["Yes", "No", "N/A"]
    assert (first.won, second.won) == (False, None)


def test_vocabulary_keeps_words_seen_three_times_with_at_most_one_full_stop(write):
    texts = ["Is it a DOG ... <yes>?"] * 3 + ["is it a cat?"] * 2
    vocabulary = Vocabulary.from_games(
        read_dialogues(write({"qas": [{"question": q, "answer": "no"} for q in texts]}))
    )
    assert vocabulary.words == [*SPECIALS, "?", "is", "it", "a", "dog"]
    assert vocabulary.encode("a cat? <yes>") == (11, UNKNOWN, UNKNOWN, QUESTION_MARK)
    assert vocabulary.encode("dog " * 40) == (12,) * 29 + (QUESTION_MARK,)


@pytest.fixture
def served(tmp_path, monkeypatch):
    folder = tmp_path / "served"
    folder.mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(datasets, "OFFICIAL_URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    yield folder
    server.shutdown()
    server.server_close()


def test_official_games_are_downloaded_once(tmp_path, served, record):
    file = served / "guesswhat.valid.jsonl.gz"
    file.write_bytes(gzip.compress(json.dumps(record).encode()))
    assert datasets.load_split("official", "valid", tmp_path)[0].id == 7
    file.unlink()
    assert datasets.load_split("official", "valid", tmp_path)[0].id == 7


@pytest.mark.parametrize(("content", "message"), [(None, "HTTP 404"), (b"<html>moved", "not a games file")])
def test_a_failed_download_leaves_nothing(tmp_path, served, content, message):
    if content:
        (served / "guesswhat.test.jsonl.gz").write_bytes(content)
    with pytest.raises(NrqError, match=message):
        datasets.load_split("official", "test", tmp_path)
    assert not list((tmp_path / "guesswhat").iterdir())


def test_a_folder_may_hold_unpacked_files(tmp_path, record, write):
    write(record, name="guesswhat.train.jsonl")
    assert datasets.describe_games(datasets.load_split(tmp_path, "train")) == "1 human game"
    with pytest.raises(InputError, match=r"holds neither guesswhat\.test\.jsonl\.gz"):
        datasets.load_split(tmp_path, "test")
