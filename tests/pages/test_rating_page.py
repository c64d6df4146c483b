import json
from dataclasses import replace
from pathlib import Path

import PIL.Image
import pytest

from parlai_nrq.guesswhat.games import Candidate, Exchange, Game, Image, Scene, write_games
from parlai_nrq.scripts.nrq_annotate import NrqAnnotate


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_logs(said):
    for system, question in (("alphabot", "Any pets?"), ("betabot", "Do you ski?")):
        dialogs = [
            [[{"id": "P", "text": f"{said} {n}"}, {"id": system, "text": f"😊 Oh. {question}"}]]
            for n in range(3)
        ]
        Path(f"{system}.json").write_text(
            json.dumps([{"id": system, "dialog": dialog} for dialog in dialogs])
        )
    return "alphabot.json", "betabot.json"


def start(page, name, path="rate.html"):
    assert "alphabot" not in Path(path).read_text(encoding="utf-8")
    page.goto(Path(path).resolve().as_uri())
    page.fill("#name", name)
    page.keyboard.press("Enter")


def save(page):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(download.value.suggested_filename)
    return download.value.suggested_filename


def score(*files):
    NrqAnnotate.main("score", *files, "--json", "scores.json")
    return json.loads(Path("scores.json").read_text())


def test_rating_redundancy_survives_a_reload(page, markup):
    NrqAnnotate.main("redundant", *write_logs(markup), "--skip-turns", "1")
    start(page, "Zoë")
    for done in range(6):
        assert page.inner_text("#done") == f"{done} of 6 done"
        assert page.inner_text(".history p").startswith(markup)
        page.keyboard.press({"Any pets?": "1", "Do you ski?": "2"}[page.inner_text("mark")])
        page.reload()
    assert page.is_visible("#finished")
    assert (page.locator("img, .turn b").count(), page.title()) == (0, "Rating")
    scores = score(save(page))
    assert [system["redundant_rate"]["value"] for system in scores["systems"].values()] == [1, 0]
    assert (scores["raters"], scores["tests"][0]["p"]) == (["Zoë"], 0.25)


def test_two_raters_compare_replies_in_one_browser(page):
    NrqAnnotate.main("compare", *write_logs("I have a dog."))
    start(page, "Ann")
    for _ in range(3):
        page.click(f"button[value='{1 if 'ski' in page.inner_text('.replies p') else 2}']")
    first = save(page)
    page.click("#leave")
    page.fill("#name", "Bo")
    page.click("text=Start")
    page.dblclick("button[value=tie]")
    assert page.inner_text("#done") == "1 of 3 done"
    page.keyboard.press("ArrowLeft")
    assert page.get_attribute("button[value=tie]", "aria-pressed") == "true"
    scores = score(first, save(page))
    assert (scores["systems"]["betabot"]["wins"], scores["systems"]["betabot"]["win_rate"]["value"]) == (2, 1)
    assert [item["item"] for item in scores["disputed"]] == [1]


def test_a_browser_without_storage_warns_and_still_saves(page):
    NrqAnnotate.main("compare", *write_logs("Hello."))
    page.add_init_script("Storage.prototype.setItem = () => { throw new Error('full'); }")
    start(page, "Ann")
    page.keyboard.type("12")
    assert page.is_visible("#unstored")
    assert score(save(page))["rated"] == 2


def test_guessing_objects_on_photos_and_bare_boxes(page):
    objects = (Candidate(1, "dog", 18, (10, 10, 40, 40)), Candidate(2, "bed", 65, (0, 0, 200, 100)))
    games = [
        Game(n, Scene(Image(n, 200, 100), objects), 0, (Exchange("a pet?", "Yes"),), "success")
        for n in (1, 2)
    ]
    write_games("alphabot.jsonl", games)
    write_games("betabot.jsonl", [replace(game, exchanges=(Exchange("is is it?", "No"),)) for game in games])
    PIL.Image.new("RGB", (200, 100)).save("000000000001.jpg")
    NrqAnnotate.main("guesswhat", "alphabot.jsonl", "betabot.jsonl", "--images", ".")
    files = []
    for number in (1, 2):
        start(page, f"Rater {number}", f"rate-{number}.html")
        photos = 0
        for _ in games:
            photos += page.locator("svg image").count()
            helpful = "pet" in page.inner_text("ol")
            page.click(f".object:has-text('{'dog' if helpful else 'bed'}') rect")
            page.keyboard.type("54" if helpful else "12")
        assert photos == 1
        files.append(save(page))
    found = [
        [measure["value"] for measure in system.values()] for system in score(*files)["systems"].values()
    ]
    assert found == [[1, 5, 4], [0, 1, 2]]
