from dataclasses import replace

import pytest

from parlai_nrq.chats import chat_from_messages
from parlai_nrq.redundancy.audit import Audit, ChatAudit, ForeignChat
from parlai_nrq.redundancy.report import report_html
from parlai_nrq.redundancy.verdict import Evidence, Verdict


def audited(name, said="I have a dog.", question="Any pets?", redundant=True, filler=0):
    chat = chat_from_messages(
        [said, "How are you?", *["Fine.", "Good."] * filler, "Well.", f"Oh. {question}"], name
    )
    last = Verdict(redundant, question, 0.9, (Evidence(0, said),) if redundant else ())
    return ChatAudit(chat, len(chat.turns), {1: Verdict(question="How are you?"), len(chat.turns) - 1: last})


@pytest.fixture
def show(page, tmp_path):
    def show(chats, foreign=(), fragment=""):
        (tmp_path / "audit.html").write_text(
            report_html(Audit(tuple(chats), foreign, "sig")), encoding="utf-8"
        )
        page.goto((tmp_path / "audit.html").as_uri() + fragment)

    return show


def test_a_redundant_question_links_to_its_answer(page, show):
    show([audited("clean", redundant=False), audited("bad", filler=40)])
    assert page.inner_text("#redundant-rate") == "25.0%"
    assert page.locator("svg circle").last.text_content().startswith("84 turns: 25.0%")
    assert page.locator("mark").all_inner_texts() == ["Any pets?"]
    page.click(".evidence")
    assert page.inner_text(":target p") == "I have a dog."
    assert 0 <= page.locator(":target").bounding_box()["y"] < page.viewport_size["height"]


def test_markup_stays_text(page, show, markup):
    chat = audited(markup, said=markup, question=f"{markup}?")
    turns = tuple(replace(turn, speaker=markup) for turn in chat.chat.turns)
    chat = replace(chat, chat=replace(chat.chat, turns=turns, source=markup))
    show([chat], foreign=(ForeignChat(chat.chat, "es"),))
    assert (page.inner_text(".turn p"), page.inner_text("mark")) == (markup, f"{markup}?")
    assert markup in page.inner_text("[role=alert]")
    assert (page.locator("img, .turn b").count(), page.title()) == (0, "Redundant questions")


def test_thousands_of_chats_can_be_searched_and_linked(page, show):
    chats = [audited(str(number), redundant=number % 2 == 0) for number in range(2_000)]
    show([*chats, audited("last", question="Do you ski?")], fragment="#c1999t0")
    assert page.locator(":target").is_visible()
    page.click("#more")
    assert page.locator("details:not([hidden])").count() == 600
    page.click(".offender:has-text('ski')")
    assert page.inner_text("#shown").startswith("1 of 2,001")
    page.click("details:not([hidden]) summary")
    assert page.locator("details:not([hidden]) .turn p:visible").all_inner_texts() == [
        "I have a dog.",
        "Oh. Do you ski?",
    ]


def test_follows_the_colour_scheme_and_fits_a_phone(page, show):
    page.set_viewport_size({"width": 360, "height": 700})
    show([audited("x" * 200, said="y" * 500)])
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    colours = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2
