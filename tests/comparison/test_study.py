import json
import math
from dataclasses import replace

import pytest

from parlai_nrq.chats import Chat, Turn, read_chats
from parlai_nrq.comparison.grading import Grader
from parlai_nrq.comparison.report import write_report
from parlai_nrq.comparison.study import Study, commonest_questions
from parlai_nrq.comparison.summary import summarise
from parlai_nrq.comparison.tables import markdown
from parlai_nrq.errors import NrqError
from parlai_nrq.metrics.rates import Mean
from parlai_nrq.rating.chat_items import comparison_study
from parlai_nrq.redundancy.audit import audit_chats
from parlai_nrq.store import Store

PETS, JOB, FOOD, PLAIN = "Do you have any pets?", "What is your job?", "What do you eat?", "That is nice."


def chat_of(*texts, seed_turns=0):
    turns = tuple(Turn("AB"[at % 2], text, at) for at, text in enumerate(texts))
    return Chat("", turns, seed_turns=seed_turns)


SEEDS = [chat_of("I have a dog.", "I teach."), chat_of("I have a dog too.", "I teach maths.")]


class Scripted:
    def __init__(self, name, script, question=FOOD, loss=1.0):
        self.name, self.flags, self.key = name, f"--as {name}", repr((script, question, loss))
        self.script, self.question, self.loss, self.calls = script, question, loss, []

    def chat(self, seeds, turns):
        self.calls.append("chat")
        return [chat_of(*(turn.text for turn in seed.turns), *self.script[:turns]) for seed in seeds]

    def ask(self, chats):
        self.calls.append("ask")
        self.heard = [[line.text for line in moment.lines] for moment in chats[0]]
        return [[self.question] * len(chat) for chat in chats]

    def question_losses(self, rows):
        self.calls.append("losses")
        return Mean((2.0, 4.0), (2, 4)), Mean((2 * self.loss, 4 * self.loss), (2, 4))

    def perplexities(self, context, probes):
        self.calls.append("probes")
        return [2.0, 2.0 * self.loss, 3.0, 4.0, 4.0 * self.loss, 5.0]

    def close(self):
        pass


def systems():
    # A asks at 2 and 4, B at 3 and 5. B has said what its job is, and A that it has a dog.
    baseline = Scripted("Baseline", [JOB, PETS, PLAIN, PETS, FOOD, PLAIN])
    return baseline, Scripted("Job", [FOOD, PLAIN] * 3, JOB, loss=3.0), Scripted("Mute", [PLAIN] * 6, PLAIN)


@pytest.fixture
def run(tmp_path, loaded):
    def run(baseline, *methods, by_context=None, **changes):
        store = Store(tmp_path / "cache")
        study = Study(
            store, Grader(store, "topics", "words"), SEEDS, 6, baseline, None, tmp_path / "rows", None, None
        )
        findings = replace(study, **changes).run(methods, by_context or {})
        summary = summarise(findings, {})
        write_report(tmp_path, findings, summary)
        return summary

    return run


def test_methods_ask_at_the_baselines_questions_with_its_history(run):
    baseline, job, mute = systems()
    first, second, third = (each["regenerated"] for each in run(baseline, job, mute)["systems"])
    whole = ["I have a dog.", "I teach.", *baseline.script]
    assert job.heard == [whole[:at] for at in (2, 3, 5, 6)]
    assert (first["redundant_rate"]["value"], first["redundant_rate"]["count"]) == (0.75, 8)
    # Only A has been told of a job, and two of the four turns are A's.
    assert second["redundant_rate"]["value"] == 0.5
    assert second["redundant_rate"]["ratio_interval"] == pytest.approx([2 / 3, 2 / 3])
    assert second["question_rate"]["value"] == 1
    assert (third["redundant_rate"]["value"], third["redundant_rate"]["ratio"]) == (None, None)
    assert third["question_rate"]["value"] == 0


def test_the_other_tables(run):
    summary = run(*systems(), by_context={512: Scripted("Long", [FOOD, PETS] * 3)})
    baseline, job, _ = summary["systems"]
    assert summary["redundant_questions"] == [[PETS, 4], [JOB, 2]]
    assert job["free"]["redundant_rate"]["value"] == 0
    assert job["free"]["question_rate"]["ratio"] == pytest.approx(3 / 4)
    assert job["pos_ppl"]["ratio"] == 1
    assert (job["neg_ppl"]["value"], job["neg_ppl"]["ratio"]) == pytest.approx((math.e**3, math.e**2))
    assert [probe["ratio"] for probe in job["probes"]] == [1, 3, 1.5, 1, 3, 1.25]
    curve = [(at["turns"], at["redundant_rate"]["value"]) for at in baseline["free"]["by_length"]]
    assert curve == [(3, 1), (8, 0.75)]
    assert summary["context_lengths"][0]["redundant_rate"]["value"] == 0.5
    page = markdown(summary)
    assert "| 33% [33%, 33%] | 100.0% of 8 |" in page
    assert "| Question | Partner's fact | Baseline | Job |\n" in page


def test_separate_runs_are_gathered_without_a_model(run, loaded):
    baseline, job, mute = systems()
    alone = [run(baseline, job)["systems"][1], run(baseline, mute)["systems"][1]]
    assert baseline.calls == ["chat", "losses", "probes"]
    loaded.clear()
    fresh = systems()
    assert run(*fresh)["systems"][1:] == alone
    assert not loaded and not any(system.calls for system in fresh)


def test_another_baseline_repeats_only_what_depends_on_it(run):
    baseline, job, _ = systems()
    run(baseline, job)
    job.calls.clear()
    run(Scripted("Baseline", [PETS] * 6), job)
    assert job.calls == ["ask"]


def test_a_log_alone_can_be_the_baseline(run):
    log = [chat_of("I have a dog.", "Oh.", PLAIN, PETS, seed_turns=2)]
    _, job, _ = systems()
    baseline, method = run(None, job, log=log, self_chats=False)["systems"]
    assert baseline["pos_ppl"] is None and baseline["regenerated"]["redundant_rate"]["value"] == 1
    assert method["free"] is None and "chat" not in job.calls


def test_a_baseline_that_asks_nothing_is_refused(run):
    with pytest.raises(NrqError, match="asks no question"):
        run(systems()[2])


def test_the_logs_give_an_audit_and_a_rating_the_same_turns(run, tmp_path, topic_guard):
    summary = run(*systems()[:2])
    assert json.loads((tmp_path / "comparison.json").read_text()) == summary
    assert (tmp_path / "figure4.png").read_bytes().startswith(b"\x89PNG")
    for system in summary["systems"]:
        for kind, suffix in (("regenerated", "replies"), ("free", "chats")):
            path = tmp_path / "logs" / f"{system['name'].lower()}.{suffix}.jsonl"
            audit = audit_chats(read_chats(path), topic_guard, assume_english=True)
            assert audit.redundant_rate == system[kind]["redundant_rate"]["value"]
            assert audit.question_rate == system[kind]["question_rate"]["value"]
            saved = [row for line in path.read_text().splitlines() for row in json.loads(line)["verdicts"]]
            assert saved == [{name: row[name] for name in saved[0]} for row in audit.to_json()["turns"]]
    logs = {name: read_chats(tmp_path / "logs" / f"{name}.replies.jsonl") for name in ("baseline", "job")}
    assert len(comparison_study(logs, 100).items) == 6  # At the other two, both ask about the job.


def test_names_stay_text(run):
    page = markdown(run(systems()[0], Scripted("a|<b>$\\x$", [FOOD] * 6)))
    assert r"| a\|\<b\>\$\\x\$ |" in page


def test_commonest_questions_ignore_case_and_penalised_rows(tmp_path):
    replies = ["Hi. where do you live?", *["Where do you live?"] * 2, *[PETS] * 2, PLAIN]
    rows = [{"text": "Hi", "labels": reply} for reply in replies]
    rows += [{"text": "Hi", "labels": JOB, "redundant": True}] * 5
    (tmp_path / "train.txt").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert commonest_questions(tmp_path / "train.txt") == [("Where do you live?", 3), (PETS, 2)]
