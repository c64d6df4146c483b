import json
from dataclasses import replace

import pytest

from parlai_nrq.chats import chat_from_messages, find_questions
from parlai_nrq.errors import NrqError
from parlai_nrq.redundancy.audit import audit_chats
from parlai_nrq.redundancy.report import report_text
from parlai_nrq.redundancy.verdict import Evidence, Verdict
from parlai_nrq.scripts import nrq_audit


class DogGuard:
    """Finds a question about dogs redundant once the other side has spoken of one."""

    name, threshold = "dogs", 0.5

    def __init__(self):
        self.calls = 0

    def review(self, chat, positions):
        self.calls += 1
        first = next((turn for turn in chat.turns if "a dog" in turn.text), None)
        return [self._verdict(chat.turns[position], first) for position in positions]

    def _verdict(self, turn, said):
        if not (questions := find_questions(turn.text)):
            return Verdict()
        if said and said.index < turn.index and said.speaker != turn.speaker and "dog" in turn.text:
            return Verdict(True, questions[0].text, 0.9, (Evidence(said.index, said.text),))
        return Verdict(False, questions[0].text, 0.1)


TALK = ["I have a dog. You?", "No. What is your job?", "I teach.", "Nice.", "Yes.", "Any dogs?"]
MESSAGES = [{"role": "system", "content": "Be kind."}] + [
    {"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(TALK)
]
SPANISH = [
    {"role": "user", "content": "Tengo un perro."},
    {"role": "assistant", "content": "¿Tienes mascotas?"},
]


def test_judges_both_speakers_without_an_assistant():
    audit = audit_chats([chat_from_messages(TALK)], DogGuard())
    assert (list(audit.chats[0].questions), audit.redundant_rate, audit.question_rate) == (
        [0, 1, 5],
        1 / 3,
        0.5,
    )


@pytest.mark.parametrize(("skip_turns", "seed_turns"), [(2, 0), (0, 2), (1, 2)])
def test_skipped_turns_are_still_evidence(skip_turns, seed_turns):
    chat = replace(chat_from_messages(MESSAGES), seed_turns=seed_turns)
    audit = audit_chats([chat], DogGuard(), skip_turns)
    assert (audit.redundant_rate, audit.question_rate) == (1, 0.5)


def test_rate_by_length_is_that_of_the_chats_cut_short():
    audit = audit_chats([chat_from_messages(TALK), chat_from_messages([TALK[0], "any  dogs ?"])], DogGuard())
    curve = [(length, rate.hits, rate.count) for length, rate in audit.rate_by_length()]
    assert curve == [(1, 0, 2), (2, 1, 4), (3, 1, 4), (4, 1, 4), (5, 1, 4), (6, 2, 5)]
    assert audit.offenders() == [("Any dogs?", 2)]


def test_a_long_chat_is_reviewed_in_a_few_parts():
    guard = DogGuard()
    audit = audit_chats([chat_from_messages(["I have a dog.", "Any dogs?"] * 5_000)], guard)
    assert (audit.redundancy.hits, guard.calls) == (5_000, 8)


def test_a_log_without_questions_says_so():
    audit = audit_chats([chat_from_messages(["Hello.", "Hi."])], DogGuard())
    assert audit.redundant_rate == 0
    assert "n/a: 0 of 0" in report_text(audit)


def test_control_characters_do_not_reach_the_terminal():
    audit = audit_chats([chat_from_messages(["I have a dog.", "Any \x07dogs?"])], DogGuard())
    assert report_text(audit).endswith("1  Any dogs?")


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(chats, *flags):
        (tmp_path / "log.jsonl").write_text("\n".join(json.dumps({"messages": chat}) for chat in chats))
        return nrq_audit.NrqAudit.main("log.jsonl", *flags)

    command.loaded = []
    monkeypatch.setattr(nrq_audit, "load_judge", lambda model: command.loaded.append(model) or DogGuard())
    return command


def test_the_command_prints_and_writes_the_audit(command, tmp_path, capsys):
    command([MESSAGES], "--json", "out/a.json", "--html", "a.html", "--fail-above", "0.5")
    assert "50.0% (95% interval 9.5% to 90.5%): 1 of 2" in capsys.readouterr().out
    assert command.loaded == ["judge"]
    assert "<mark>Any dogs?</mark>" in (tmp_path / "a.html").read_text()
    place = {"file": "log.jsonl", "chat": "0"}
    evidence = [{"turn": 1, "text": TALK[0]}]
    assert json.loads((tmp_path / "out/a.json").read_text()) == {
        "version": 1,
        "redundant_rate": 0.5,
        "question_rate": 2 / 3,
        "question_turns": 2,
        "judged_turns": 3,
        "redundant_interval": pytest.approx([0.0945, 0.9055], abs=1e-4),
        "signature": "judge:dogs|threshold:0.5|unit:turn|chats:1",
        "foreign_chats": [],
        "turns": [
            {
                **place,
                "turn": 2,
                "question": "What is your job?",
                "redundant": False,
                "score": 0.1,
                "evidence": [],
            },
            {
                **place,
                "turn": 6,
                "question": "Any dogs?",
                "redundant": True,
                "score": 0.9,
                "evidence": evidence,
            },
        ],
    }


def test_the_gate_fails_after_the_reports_are_written(command, tmp_path):
    with pytest.raises(NrqError, match=r"50\.00%, is above the limit of 49\.00%"):
        command([MESSAGES], "--fail-above", "49%", "--json", "a.json")
    assert (tmp_path / "a.json").exists()


def test_a_gate_that_could_never_fail_is_refused(command):
    with pytest.raises((SystemExit, NrqError)):
        command([MESSAGES], "--fail-above", "10")
    assert not command.loaded


def test_one_foreign_chat_fails_the_gate_unless_accepted(command, capsys):
    with pytest.raises(NrqError, match=r"chat 1 of log\.jsonl is not in English"):
        command([MESSAGES, SPANISH], "--fail-above", "1")
    audit = command([MESSAGES, SPANISH], "--fail-above", "1", "--foreign", "skip")
    assert (audit.redundancy.count, audit.to_json()["foreign_chats"][0]["language"]) == (2, "es")
    assert "not in English" in capsys.readouterr().err
    assert command([MESSAGES, SPANISH], "--foreign", "judge").redundancy.count == 3


@pytest.mark.parametrize(
    ("chats", "flags", "message"),
    [
        ([SPANISH], [], "nothing to judge: .*not in English"),
        ([MESSAGES[:2]], [], "nothing to judge: no chat has turns from two speakers"),
        ([MESSAGES], ["--skip-turns", "6"], "nothing to judge: .*first 6 turns"),
        ([MESSAGES], ["--skip-turns", "-1"], "cannot be negative"),
        ([MESSAGES, [{"role": "user"}]], [], "line 2: message 0 has no 'content'"),
        ([MESSAGES], ["--json", "log.jsonl"], "is also an input"),
        ([MESSAGES], ["--json", "a", "--html", "a"], "is also another output"),
        ([MESSAGES], ["--html", "log.jsonl/a.html"], "cannot be written"),
    ],
)
def test_mistakes_stop_it_before_the_model_loads(command, chats, flags, message):
    with pytest.raises(NrqError, match=message):
        command(chats, *flags)
    assert not command.loaded
