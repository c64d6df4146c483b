import io
import json
import shlex
import shutil
import threading
import zipfile
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from parlai.core.teachers import create_task_agent_from_taskname
from parlai.scripts import eval_model, train_model

from parlai_nrq.chats import find_questions
from parlai_nrq.errors import NrqError
from parlai_nrq.redundancy.rows import SPLITS, read_rows
from parlai_nrq.tasks.nrq import release
from parlai_nrq.tasks.nrq.rows import STARTER

MESSAGES = [
    {"role": "user", "content": "Hi,\nI teach.", "facts": ["I teach"]},
    {"role": "assistant", "content": "Any pets?", "facts": []},
    {"role": "user", "content": "Two.", "facts": ["I have two pets."]},
]
PAIR = {"question": "Hi.\n</s></s>Any pets?", "persona": "I teach.", "label": "no"}


def served(flags, script=eval_model, epochs=1):
    flags = f"-m repeat_label {flags}"
    (teacher,) = create_task_agent_from_taskname(script.setup_args().parse_args(shlex.split(flags)))
    return [teacher.act() for _ in range(epochs * teacher.num_examples())]


def test_the_starter_set_is_large_varied_and_valid():
    records = [
        json.loads(line) for split in SPLITS for line in (STARTER / f"{split}.txt").read_bytes().splitlines()
    ]
    rows = {split: list(read_rows(STARTER / f"{split}.txt")) for split in SPLITS}
    assert len({(record["text"], record["labels"]) for record in records}) >= 1000
    assert len({record["topic"] for record in records}) >= 60
    assert Counter(record["kind"] for record in records)["indirect"] >= 200
    assert {record["source"] for record in records} == {"model-written"}
    assert {row.dialogue for row in rows["train"]}.isdisjoint(
        row.dialogue for row in rows["valid"] + rows["test"]
    )
    for row in (row for split in rows.values() for row in split):
        assert row.negatives and row.hard_negatives and row.hard_positives
        assert find_questions(row.reply[slice(*row.span)])
        assert {*row.negatives, *row.hard_negatives}.isdisjoint({*row.partner_facts, *row.hard_positives})


def test_a_rows_neutral_fact_is_another_rows_answer_and_fixed_in_evaluation():
    first, second = served("-t nrq"), served("-t nrq")
    assert first == second
    answers = {message["part_persona_negative"][0] for message in first}
    assert all(m["part_persona_neutral"] in answers - {*m["part_persona_negative"]} for m in first)


def test_each_epoch_serves_each_row_once_in_a_new_order(few_rows):
    replies = [
        m["labels"][0] for m in served(f"-t nrq --nrq-data {few_rows} --seed 1", train_model, epochs=2)
    ]
    assert len(set(replies[:12])) == len(set(replies[12:])) == 12 and replies[:12] != replies[12:]


def test_one_file_is_split_by_dialogue_in_training_and_whole_elsewhere(jsonl, tmp_path):
    path = jsonl(tmp_path / "chats.jsonl", [{"id": f"c{n}", "messages": MESSAGES} for n in range(10)])
    flags = f"-t nrq:chats --nrq-chats {path} -m nrq_bb2 --backbone unused"
    ids = [{m["initial_data_id"] for m in served(f"{flags} -dt {split}", train_model)} for split in SPLITS]
    assert [len(each) for each in ids] == [8, 1, 1] and len(set.union(*ids)) == 10
    assert len(served(flags)) == 20


def test_chats_and_facts(jsonl, tmp_path):
    flags = f"--nrq-chats {jsonl(tmp_path / 'chats.jsonl', [{'messages': MESSAGES}])}"
    assert [
        (m["text"], *m["eval_labels"], m["part_persona"], m["self_persona"])
        for m in served(f"-t nrq:chats {flags}")
    ] == [
        ("Hi, I teach.", "Any pets?", ("I teach",), ()),
        ("Hi, I teach.\nAny pets?", "Two.", (), ("I teach",)),
    ]
    first, second, third = ((m["text"], *m["eval_labels"]) for m in served(f"-t nrq:facts {flags}"))
    assert (first, second[1], third) == (
        ("Hi, I teach.", "I teach."),
        "none",
        ("Any pets?\nTwo.", "I have two pets."),
    )


def test_a_fault_in_the_test_rows_stops_training_before_it_starts(few_rows, tmp_path):
    folder = shutil.copytree(few_rows, tmp_path / "rows")
    with open(folder / "test.txt", "a") as file:
        file.write('{"text": "Hi."}\n')
    with pytest.raises(NrqError, match=r"test\.txt, line 3: the row has no 'labels'"):
        served(f"-t nrq --nrq-data {folder}", train_model)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-t nrq:chats", "needs --nrq-chats FILE"),
        ("-t nrq --nrq-data {}", "holds no train.txt"),
        ("-t nrq:pairs --nrq-pairs {}/pairs.jsonl", "pairs.jsonl: cannot be read"),
        ("-t nrq:pairs --nrq-pairs {}", "holds nothing"),
    ],
)
def test_missing_data_gets_one_line(refusal, tmp_path, flags, message):
    assert message in refusal(f"display_data {flags.format(tmp_path)}")


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.fixture
def site(monkeypatch):
    """A loopback server in place of the authors'. Maps a path to its content and its announced length."""
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content, length = files.get(self.path, (b"", 0))
            self.send_response(200 if content else 404)
            self.send_header("Content-Length", length)
            self.end_headers()
            self.wfile.write(content)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(release, "RELEASE_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield files
        server.shutdown()


def test_the_release_is_downloaded_whole_or_not_at_all(site, few_rows, tmp_path):
    flags = f"-t nrq:paper --datapath {tmp_path}"
    whole, other = (
        zipped({f"nrq/{path.name}": path.read_bytes() for path in few_rows.iterdir()}),
        zipped({"a": "b"}),
    )
    for answer, cause in (
        ((b"", 0), "HTTP 404"),
        ((whole[:100], len(whole)), "cut-off"),
        ((whole[:100], 100), "not a whole zip"),
        ((other, len(other)), "holds no train.txt"),
    ):
        site["/nrq.zip"] = answer
        with pytest.raises(NrqError, match=cause):
            served(flags)
        assert {path.suffix for path in (tmp_path / "nrq").iterdir()} <= {".lock"}
    site["/nrq.zip"] = whole, len(whole)
    assert len(served(flags)) == 3
    site.clear()
    assert len(served(f"{flags} -dt test")) == 2


def test_the_authors_pairs_get_a_valid_split_by_id(site, tmp_path):
    train = "\n".join(json.dumps(PAIR | {"id": n // 2, "persona": f"I own {n // 2}."}) for n in range(100))
    content = zipped({"train.json": train, "test.json": json.dumps(PAIR)})
    site["/RC_data.zip"] = content, len(content)
    texts = [
        [m["text"] for m in served(f"-t nrq:pairs --datapath {tmp_path} -dt {split}")] for split in SPLITS
    ]
    assert [len(each) for each in texts] == [98, 2, 1] and set(texts[0]).isdisjoint(texts[1])
    assert texts[2] == ["Hi.\n</s></s>Any pets?\nI teach."]
