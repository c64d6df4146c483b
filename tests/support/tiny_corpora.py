"""Invented dialogues, laid out as ParlAI's downloads of MSC, BST, ED, WoW and WoI are."""

import json

from parlai.core.build_data import mark_done
from parlai.tasks.blended_skill_talk.build import _create_parlai_format

DIALOGUES = 3
SPLITS = ("train", "valid", "test")
CARD = ["I collect stamps.", "I own a canoe."]
TOPIC = "Gardening"


def turns(dialogue, count=6, session=1):
    """The first speaker says the even turns. Each turn is unlike any other."""
    said = [
        "Hello from room {}, friend.",
        "Welcome to hall {}. Do you have any pets?",
        "I have a dog aged {}.",
        "Lovely, says table {}. Where do you live?",
        "I live in Dublin, at number {}.",
        "Goodbye from door {}.",
    ]
    return [text.format(f"{dialogue}{session}") for text in said[:count]]


def sessions(dialogue, count):
    """The second session has an odd length, so its last speaker also opens the third."""
    return [turns(dialogue, 5 if session == 2 else 6, session) for session in range(1, count + 1)]


def write(root):
    for folder, version, files in (
        ("ConvAI2", "v5.0", _convai2()),
        ("msc", "v0.1", _msc()),
        ("blended_skill_talk", "v1.5", _blended_skill_talk()),
        ("empatheticdialogues", "1.0", _empathetic_dialogues()),
        ("wizard_of_wikipedia", "1.0", _wizard_of_wikipedia()),
        ("wizard_of_interent", "1.0", _wizard_of_internet()),  # ParlAI's spelling
    ):
        for name, content in files.items():
            (root / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (root / folder / name).write_text(content)
        mark_done(str(root / folder), version)
    _create_parlai_format(str(root / "blended_skill_talk"))
    return root


def _lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def _convai2():
    """Lower-cased, with spaces around the marks, and each dialogue from both sides."""
    text = ""
    for dialogue in range(DIALOGUES):
        said = [t.lower().replace(".", " .").replace(",", " ,").replace("?", " ?") for t in turns(dialogue)]
        for side in (said, ["__SILENCE__", *said]):
            lines = [f"your persona: {fact.lower()}" for fact in CARD]
            lines += [f"{a}\t{b}\t\tno .|{b}" for a, b in zip(side[::2], side[1::2], strict=False)]
            text += "".join(f"{number} {line}\n" for number, line in enumerate(lines, 1))
    return {f"{split}_self_original.txt": text for split in SPLITS}


def _msc():
    def record(dialogue, session):
        *earlier, current = ([{"text": text} for text in said] for said in sessions(dialogue, session))
        return {
            "personas": [CARD, CARD],
            "init_personas": [CARD, CARD],
            "dialog": current,
            "previous_dialogs": [{"dialog": said, "time_num": 2, "time_unit": "days"} for said in earlier],
            "metadata": {"initial_data_id": f"train_{dialogue}", "session_id": session - 1},
        }

    return {
        f"msc/msc_dialogue/session_{session}/{split}.txt": _lines(
            record(d, session) for d in range(DIALOGUES)
        )
        for session in (2, 3, 4)
        for split in SPLITS
    }


def _blended_skill_talk():
    sources = ("wizard_of_wikipedia", "convai2", "empathetic_dialogues")
    records = [
        {
            "personas": [CARD, CARD],
            "context_dataset": sources[dialogue % 3],
            "additional_context": TOPIC,
            "free_turker_utterance": turns(dialogue)[0],
            "guided_turker_utterance": turns(dialogue)[1],
            "dialog": [[at % 2, text] for at, text in enumerate(turns(dialogue)[2:])],
            "suggestions": [dict.fromkeys(sources, "")] * 4,
            "chosen_suggestions": [""] * 4,
        }
        for dialogue in range(DIALOGUES)
    ]
    return {f"{split}.json": json.dumps(records) for split in SPLITS}


def _empathetic_dialogues():
    text = "conv_id,utterance_idx,context,prompt,speaker_idx,utterance,selfeval,tags\n"
    for dialogue in range(DIALOGUES):
        for at, said in enumerate(turns(dialogue, 3 + dialogue), 1):
            text += (
                f"hit:{dialogue},{at},proud,Event {dialogue}.,{at % 2},{said.replace(',', '_comma_')},5|5,\n"
            )
    return {f"empatheticdialogues/{split}.csv": text for split in SPLITS}


def _wizard_of_wikipedia():
    def record(dialogue):
        speakers = ("0_Wizard", "1_Apprentice") if dialogue % 2 else ("0_Apprentice", "1_Wizard")
        knowledge = {"retrieved_passages": [{TOPIC: ["Soil matters."]}], "retrieved_topics": [TOPIC]}
        said = turns(dialogue, 5 if dialogue % 2 else 6)
        return {
            "chosen_topic": TOPIC,
            "chosen_topic_passage": ["Gardens hold plants."],
            "persona": CARD[0],
            "wizard_eval": 5,
            "dialog": [{"speaker": speakers[at % 2], "text": t, **knowledge} for at, t in enumerate(said)],
        }

    names = ("data", "train", "valid_random_split", "test_random_split")
    return {f"{name}.json": json.dumps([record(d) for d in range(DIALOGUES)]) for name in names}


def _wizard_of_internet():
    def record(dialogue):
        actions = ["Apprentice => Wizard", "Wizard => Apprentice"][:: -1 if dialogue % 2 else 1]
        context = {"contents": [], "selected_contents": [[True]]}
        said = turns(dialogue, 5 if dialogue % 2 else 6)
        history = [{"action": actions[at % 2], "text": t, "context": context} for at, t in enumerate(said)]
        history[2:2] = [
            {"action": "Wizard => SearchAgent", "text": "dog breeds"},
            {"action": "SearchAgent => Wizard", "text": "", "context": context},
        ]
        if dialogue == 2:  # the wizard speaks twice
            history.append(history[-1] | {"text": "And good luck."})
        return {str(dialogue): {"apprentice_persona": "\n".join(CARD), "dialog_history": history}}

    return {f"{split}.jsonl": _lines(map(record, range(DIALOGUES))) for split in SPLITS}
