import pytest
from hypothesis import given
from hypothesis import strategies as st

from parlai_nrq.chats import find_questions, read_chats

ASKS = [
    ("I ski. Do you? Where do you live?", ["Do you?", "Where do you live?"]),
    ("i am a vet . what do you do ?", ["what do you do ?"]),
    ("what ' s your job", ["what ' s your job"]),
    ("so what do you do for work", ["what do you do for work"]),
    ("Nice. Are you married.", ["Are you married."]),
    ("what kind of music do you like, i like jazz", ["what kind of music do you like"]),
    ("i am fine how are you ?", ["how are you ?"]),
    ("I'm fine, and you?", ["and you?"]),
    ("I am well, and you", ["and you"]),
    ("How was work today.", ["How was work today."]),
    ("I teach. You?", ["You?"]),
    ("Seeing a band, how about you", ["Seeing a band, how about you"]),
    ("If you could fly, where would you go?", ["If you could fly, where would you go?"]),
    ("In which city do you live?", ["In which city do you live?"]),
    ("You live in Rome, right?", ["You live in Rome, right?"]),
    ("What a day, how was yours?", ["What a day, how was yours?"]),
    ("Cool. Tell me about your job.", ["Tell me about your job."]),
    ("Sorry! Please provide your order number.", ["Please provide your order number."]),
    ("I'd love to know where you live.", ["I'd love to know where you live."]),
    ("I’m curious what you do for work.", ["I’m curious what you do for work."]),
    ("Let me know your date of birth.", ["Let me know your date of birth."]),
    ("I'll need your account number.", ["I'll need your account number."]),
    ("Remind me where you grew up.", ["Remind me where you grew up."]),
    ("Is Dr. Lee in St. Louis, i.e. near you?", ["Is Dr. Lee in St. Louis, i.e. near you?"]),
    ("I live in the U.S. Do you?", ["Do you?"]),
    ("Did you pay $3.50 at 9 a.m. today?", ["Did you pay $3.50 at 9 a.m. today?"]),
    ("Do you read J. K. Rowling?", ["Do you read J. K. Rowling?"]),
    ("Have you seen https://a.example/b?c=1?", ["Have you seen https://a.example/b?c=1?"]),
    ('Have you seen "Who Framed Roger Rabbit?"', ['Have you seen "Who Framed Roger Rabbit?"']),
    ('Did you like "Mamma Mia!" at all?', ['Did you like "Mamma Mia!" at all?']),
    ('"What is your name?"', ["What is your name?"]),
    ("A few things:\n1. Where do you live?\n- **Any pets?**", ["Where do you live?", "Any pets?"]),
    ("Please provide:\n- your name\n- your city\n\nThanks.", ["Please provide:\n- your name\n- your city"]),
    ("Hm... what do you do?", ["what do you do?"]),
    ("You did what?! Wow.", ["You did what?!"]),
    ("I love it 😊 do you like 🍕? 🎉", ["do you like 🍕?"]),
    ("Nice.Do you ski?Or skate?", ["Do you ski?", "Or skate?"]),
    ("Where do you\nlive?", ["Where do you\nlive?"]),
    ("WHERE DO YOU LIVE", ["WHERE DO YOU LIVE"]),
    ("Where do you live？", ["Where do you live？"]),
]
ASKS_NOTHING = [
    "",
    "???",
    "What a day!",
    "How nice.",
    "How cool is that!",
    "What I like is your hat.",
    "What is funny is that I ski.",
    "When I was young I skied.",
    "Have a good day.",
    "Do your best!",
    "Please give me a moment.",
    "So are you.",
    "I'd love to have you over.",
    "I live in Rome, which is the capital.",
    "My hope, though, is that it rains.",
    "Tell me about it!",
    "Let me know if you need anything else.",
    "Let me know how it goes.",
    "Please let me know if you have any questions.",
    "I wonder how bees fly.",
    "I'd love to learn how to paint.",
    'She asked me, "Where do you live?" and left.',
    '"Where do you live?" she asked.',
    "My mom always asks, when are you coming home?",
    "See https://a.example/search?q=dogs for more.",
    "Use `a ? b : c` here.",
    "```\nx = ready ? 1 : 0\n```\nDone.",
    "## What is Python?\nA language.",
]


@pytest.mark.parametrize(("text", "expected"), ASKS)
def test_finds_each_question(text, expected):
    assert [question.text for question in find_questions(text)] == expected


@pytest.mark.parametrize("text", ASKS_NOTHING)
def test_leaves_other_sentences(text):
    assert find_questions(text) == []


def test_a_repeated_question_has_its_own_offsets():
    assert [(q.start, q.end) for q in find_questions("Why? 😊 I see. Why?")] == [(0, 4), (14, 18)]


PIECES = [
    "what",
    "do you",
    "tell me",
    " ",
    "?",
    "!",
    ".",
    ",",
    '"',
    "'",
    "\n",
    "`",
    "```",
    "- ",
    "😊",
    "İ",
    "Dr.",
    ":",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=30).map("".join))
def test_spans_are_exact_ordered_and_trimmed(text):
    end = 0
    for question in find_questions(text):
        assert end <= question.start < question.end
        assert question.text == text[question.start : question.end] == question.text.strip()
        end = question.end


def test_finds_nearly_every_marked_question_of_real_chats(shared_data):
    chats = read_chats(shared_data / "chats/msc.valid.jsonl.gz")
    marked = [turn.text for chat in chats for turn in chat.turns if "?" in turn.text]
    assert sum(bool(find_questions(text)) for text in marked) / len(marked) > 0.995
