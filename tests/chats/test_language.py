import pytest

from parlai_nrq.chats import chat_from_messages, read_chats
from parlai_nrq.chats.language import foreign_language

ENGLISH = "I work as a nurse and I have two dogs.|That is great! Where do you live?|"


@pytest.mark.parametrize(
    ("talk", "language"),
    [
        ("Tengo un perro.|¿Tienes mascotas?", "es"),
        ("J'ai un chien.|As-tu des animaux ?", "fr"),
        ("Ich habe einen Hund.|Hast du Haustiere?", "de"),
        ("Ik woon in Utrecht.|Waar woon je?", "nl"),
        ("У меня собака|У тебя есть питомцы?", "ru"),
        ("我有一只狗。|你有宠物吗？", "zh"),
        ("TENGO UN PERRO Y DOS GATOS|TIENES MASCOTAS?", "es"),
        (
            "Soy enfermera y vivo en una ciudad pequeña.|That is great! And what is your job?",
            "es",
        ),
        (ENGLISH + "Je préfère parler en français maintenant.|Bien sûr, où est-ce que tu habites ?", "fr"),
        ("Tengo un perro.|¿Tienes mascotas?|" * 200, "es"),
        ("hey|hi|lol|haha ok|k", None),
        ("yo|sup|nm u|chillin fr fr no cap", None),
        ("hiya m8 wot u up 2|nuffin innit, u?", None),
        ("Maria Gonzalez Fernandez|Thanks! Your city?|Guadalajara, Jalisco|Your name?", None),
        ("order 88123 refund asap|Order number?|88123", None),
        ("I love crème brûlée and jalapeños 😊|Favourite café?", None),
        (ENGLISH * 3 + "Hola amigo|Hello to you too!", None),
        ("👍|🎉", None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_names_the_language(talk, language):
    assert foreign_language(chat_from_messages(talk.split("|"))) == language


def test_real_english_chats_pass(shared_data):
    chats = read_chats([shared_data / "chats/msc.valid.jsonl.gz", shared_data / "nrq_paper/bb2_chats"])
    assert not any(map(foreign_language, chats))
