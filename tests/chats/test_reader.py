import csv
import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from parlai_nrq.chats import Chat, Turn, chat_from_messages, limits, read_chats
from parlai_nrq.chats.log import conversation_record
from parlai_nrq.errors import InputError, NrqError

SAID, ASKED = "I run a café 😊", "Nice; what is your job?"
TALK = [("user", SAID), ("assistant", ASKED)]
MESSAGES = [{"role": role, "content": text} for role, text in TALK]


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
        return list(read_chats(tmp_path / name))

    return read


def talk(chats):
    return [[(turn.speaker, turn.text) for turn in chat.turns] for chat in chats]


SAME_CHAT = {
    "messages.jsonl": {"messages": MESSAGES},
    "array.json": [{"messages": MESSAGES}],
    "bare.json": MESSAGES,
    "nested.json": [MESSAGES],
    "wrapped.json": {"conversations": [{"messages": MESSAGES}]},
    "no-suffix": {"messages": MESSAGES},
    "lines.jsonl": "\n".join(map(json.dumps, MESSAGES)),
    "case.json": {"Messages": [{"Role": "USER", "Content": SAID}, {"ROLE": " Assistant", "content": ASKED}]},
    "sharegpt.json": [{"conversations": [{"from": "human", "value": SAID}, {"from": "gpt", "value": ASKED}]}],
    "call.json": {"messages": MESSAGES[:1], "response": {"choices": [{"message": MESSAGES[1]}]}},
    "named-bot.json": {"turns": [{"speaker": "Customer", "text": SAID}, {"speaker": "Max", "text": ASKED}]},
    "parts.json": [
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": [{"type": "text", "text": SAID}, {"type": "image_url", "image_url": {}}]},
        {"role": "assistant", "content": None, "tool_calls": [{}]},
        {"role": "tool", "content": {"weather": "sun"}},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Why?"}, ASKED]},
    ],
    "plain.csv": f"role,content\nuser,{SAID}\nassistant,{ASKED}\n",
    "excel.csv": f'Chat export;;\n;;\nSpeaker;Message Text;\nCustomer;{SAID};\n;;\nAgent;"{ASKED}";\n',
    "tabs.tsv": f"id\tsender\ttext\n1\thuman\t{SAID}\n2\tbot\t{ASKED}\n",
    "table.txt": f"role\ttext\nuser\t{SAID}\nbot\t{ASKED}\n",
    "exchange.csv": f"user,prompt,response\nana,{SAID},{ASKED}\n",
    "newest-first.csv": f"timestamp,role,text\n2024-05-01 10:01,bot,{ASKED}\n2024-05-01 10:00,user,{SAID}\n",
    "numbered.csv": f"chat,turn,role,text\na,10,bot,{ASKED}\na,9,user,{SAID}\n",
    "named.txt": f"User: {SAID}\nBot: {ASKED}\n",
    "titled.txt": f"Support chat\nDate: 1 May\n\n[10:00] USER: {SAID}\n[10:01] assistant:{ASKED}\n",
    "markdown.md": f"**User:** {SAID}\n\n---\n\n**Assistant**:\n{ASKED}\n",
    "terminal.log": f"\x1b[1mUser:\x1b[0m {SAID}\n\x1b[32mBot: {ASKED}\x1b[0m\n",
    "pasted.csv": f"role,text\nＵｓｅｒ,{SAID.replace(' ', chr(0xA0))}\nBot.,{ASKED}\n",
    "irc.log": f"10:00 <user> {SAID}\n10:01 <bot> {ASKED}\n",
    "parlai.txt": f"text:{SAID}\tlabels:{ASKED}\tepisode_done:True\n",
}


@pytest.mark.parametrize("name", SAME_CHAT)
def test_every_format_gives_the_same_chat_however_it_was_saved(read, name):
    content = SAME_CHAT[name]
    text = content if isinstance(content, str) else json.dumps(content, indent=1, ensure_ascii=False)
    assert talk(read(name, content)) == [TALK]
    assert talk(read(name, "\ufeff\r\n" + text.replace("\n", "\r\n\r\n"))) == [TALK]
    assert talk(read(f"{name}.gz", content)) == [TALK]


def test_unspoken_messages_count_but_are_not_turns(read):
    assert [turn.index for turn in read("a.json", SAME_CHAT["parts.json"])[0].turns] == [1, 4]


def test_keeps_ids_facts_and_personas(read):
    messages = [
        {"role": "user", "content": "Hi", "facts": ["I ski."]},
        {"role": "user", "content": "Yo", "facts": []},
    ]
    first, second = read(
        "a.json", [{"id": 7, "messages": messages, "personas": {"User": ["I row."]}}, MESSAGES]
    )
    assert (first.id, first.personas, second.id) == ("7", {"user": ("I row.",)}, "1")
    assert [turn.facts for turn in first.turns + second.turns] == [("I ski.",), (), None, None]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("interleaved.csv", "Conversation ID,role,text\nx,user,a\ny,user,c\nx,bot,b\ny,bot,d\nx,bot,e\n"),
        ("merged-cells.csv", "chat,role,text\nx,user,a\n,bot,b\n,bot,e\ny,user,c\n,bot,d\n"),
        ("shared-id.csv", "id,role,text\n1,user,a\n1,bot,b\n1,bot,e\nid,role,text\n2,user,c\n2,bot,d\n"),
        ("restart.csv", "turn,role,text\n1,user,a\n2,bot,b\n3,bot,e\n1,user,c\n2,bot,d\n"),
        ("divided.txt", "User: a\nBot: b\nBot: e\n=====\nUser: c\nBot: d\n"),
        ("headed.txt", "Chat 1\nUser: a\nBot: b\nBot: e\n\nChat 2\nUser: c\nBot: d\n"),
    ],
)
def test_tells_a_files_chats_apart(read, name, content):
    assert [[turn.text for turn in chat.turns] for chat in read(name, content)] == [
        ["a", "b", "e"],
        ["c", "d"],
    ]


@pytest.mark.parametrize(
    "lines",
    [
        ["I do :) You?", "Here is the thing: I ski.", "Meet at 10:30?", "See http://a.example"],
        ["Fun fact: I ski.", "Question: where?", "In the Alps.", "Note: it is cold.", "Yes.", "Bye."],
        ["Hi.", "My advice: rest.", "Thanks.", "Sure."],
    ],
)
def test_a_colon_in_a_nameless_line_is_not_a_name(read, lines):
    expected = [(f"speaker {number % 2 + 1}", line) for number, line in enumerate(lines)]
    assert talk(read("a.txt", "\n".join(lines))) == [expected]


def test_a_named_turn_may_run_over_lines(read):
    text = "Zoë: Hi\nBo Li: Steps\nFirst: mix.\n---\nThen bake.\nZOË: Thanks\nBo Li: Bye"
    steps = "Steps\nFirst: mix.\n---\nThen bake."
    assert talk(read("a.txt", text)) == [
        [("Zoë", "Hi"), ("Bo Li", steps), ("Zoë", "Thanks"), ("Bo Li", "Bye")]
    ]


@pytest.mark.parametrize("save_format", ["conversations", "parlai"])
def test_reads_the_world_logs_that_parlai_writes(tmp_path, save_format):
    from parlai.scripts.eval_model import EvalModel

    (tmp_path / "task.txt").write_text(
        "text:your persona: i row.\\npartner's persona: i ski.\\n__SILENCE__\tlabels:Hi!\n"
        "text:I have a dog.\tlabels:Nice.\tepisode_done:True\n"
        "text:Hello\\nAny pets?\\nNo.\tlabels:Oh.\tepisode_done:True\n"
    )
    EvalModel.main(
        task="fromfile:parlaiformat",
        fromfile_datapath=str(tmp_path / "task.txt"),
        model="fixed_response",
        fixed_response="Why?",
        world_logs=str(tmp_path / "log.jsonl"),
        save_format=save_format,
    )
    first, second = chats = list(read_chats(tmp_path / "log.jsonl"))
    assert talk(chats) == [
        [("assistant", "Why?"), ("user", "I have a dog."), ("assistant", "Why?")],
        [("user", "Hello"), ("assistant", "Any pets?"), ("user", "No."), ("assistant", "Why?")],
    ]
    assert (first.personas, second.seed_turns) == ({"assistant": ("i row.",), "user": ("i ski.",)}, 2)


@pytest.mark.parametrize(
    ("ids", "speakers"),
    [
        (("Gen_1", "Gen_2"), ("Gen_1", "Gen_2")),
        (("Gen", "Gen"), ("speaker 1", "speaker 2")),
        (("localHuman", "Gen"), ("user", "assistant")),
    ],
)
def test_reads_parlai_conversations(read, ids, speakers):
    context = [{"id": "context", "text": "your persona: i row."}, {"id": "context", "text": "Hi!"}]
    dialog = [[{"id": ids[0], "text": "a"}, {"id": ids[1], "text": "b"}]]
    (chat,) = read("a.jsonl", {"dialog": dialog, "context": context})
    assert talk([chat]) == [list(zip(speakers, "ab", strict=True))]
    assert chat.personas == {speakers[0]: ("i row.",)}


def test_a_self_chat_log_keeps_its_format(read):
    turns = (Turn("A", "a", 0, ("I ski.",)), Turn("B", "b", 1), Turn("B", "c", 2))
    version_1 = {
        "version": 1,
        "id": "s",
        "seed_turns": 2,
        "context": [],
        "dialog": [
            [{"id": "A", "text": "a", "facts": ["I ski."]}, {"id": "B", "text": "b"}],
            [{"id": "B", "text": "c"}],
        ],
    }
    assert conversation_record(Chat("s", turns, seed_turns=2)) == version_1
    (chat,) = read("a.jsonl", version_1)
    assert (chat.id, chat.turns, chat.seed_turns) == ("s", turns, 2)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "\n\n", "holds no chats"),
        ("a.csv", "role,text\n", "holds no chats"),
        ("a.xlsx", "x", "save it as CSV"),
        ("a.txt", "U\0s\0", "save it as UTF-8"),
        ("a.txt", "User: hi\nHello\nUser: bye\nBye", "line 1: only some lines start with a name"),
        ("a.csv", "a,b\n1,2\n", "no header row"),
        ("a.csv", "role,text\nuser,hi\nbot,well, hello\n", "line 3: 3 cells under 2 headings"),
        ("a.csv", 'role,text\nuser,"hi\nbot,hello\n', "line 2: a quotation mark"),
        ("a.csv", "role,text\n,hi\n", "line 2: 'role' is empty"),
        ("a.csv", "role,text,Text\nuser,a,b\n", "two columns are named 'text'"),
        ("a.csv", "role,text,message\nuser,a,b\n", "both 'text' and 'message'"),
        ("a.csv", "chat,role,text\n1,user,a\n2,user,b\n1,bot,c\n,bot,d\n", "line 5: 'chat' is empty"),
        ("a.json", {"title": "x"}, "no list of 'messages'.*title"),
        ("a.json", {"messages": [{"content": "x"}]}, "message 0 has no 'role'"),
        ("a.json", {"messages": [{"role": "user", "contents": "x"}]}, "message 0 has no 'content'"),
        ("a.json", {"messages": [{"role": "user", "content": "x", "facts": [1]}]}, "'facts' must be a list"),
        ("a.json", {"messages": MESSAGES, "seed_turns": "2"}, "whole number"),
        ("a.json", {"dialog": [[]], "seed_turns": 0, "version": 2}, "version 2"),
    ],
)
def test_a_faulty_or_ambiguous_file_gets_its_cause(read, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(name, content)


def test_a_folder_gives_its_logs_in_natural_order(tmp_path):
    for name in ("10.txt", "2.txt", ".hidden.txt", "log.metadata"):
        (tmp_path / name).write_text(name)
    assert [chat.turns[0].text for chat in read_chats([tmp_path])] == ["2.txt", "10.txt"]
    with pytest.raises(InputError, match="gone: no such file"):
        next(read_chats([tmp_path, tmp_path / "gone"]))


def test_limits_lie_well_above_real_use(read, monkeypatch):
    assert len(read("a.csv", "role,text\nuser," + "word " * 30_000)[0].turns[0].text) == 149_999
    assert len(read("a.txt", "User: a\nBot: b\n" * 2_500)[0].turns) == 5_000
    with pytest.raises(InputError, match="line 2: a turn may hold 200,000 characters"):
        read("a.txt", "Hi\n" + "x" * 200_001)
    monkeypatch.setattr(limits, "MAX_CHAT_TURNS", 3)
    with pytest.raises(InputError, match="line 4: a chat may hold 3 messages"):
        read("a.txt", "a\nb\nc\nd")
    monkeypatch.setattr(limits, "MAX_RECORD_CHARS", 10)
    with pytest.raises(InputError, match="line 1: a line may hold 10"):
        read("a.txt", "x" * 11)


def test_messages_from_a_program():
    assert chat_from_messages([{"role": "user", "content": "cut \ud83d"}]).turns[0].text == "cut \ufffd"
    with pytest.raises(NrqError, match="must be a list, not text"):
        chat_from_messages("Hello")


TEXTS = st.text(
    st.characters(exclude_categories=["Cs", "Cc", "Cf", "Zs"]) | st.sampled_from(' \n",;\t'), min_size=1
)
TURNS = st.lists(
    st.tuples(st.sampled_from(["user", "assistant"]), TEXTS.map(str.strip).filter(bool)),
    min_size=1,
    max_size=4,
)


@given(st.lists(TURNS, min_size=1, max_size=3), st.sampled_from(",;\t"))
def test_any_text_survives_a_table_and_json(tmp_path_factory, chats, delimiter):
    table = io.StringIO()
    rows = [(number, *turn) for number, chat in enumerate(chats) for turn in chat]
    csv.writer(table, delimiter=delimiter).writerows([("chat", "role", "text"), *rows])
    lines = [
        json.dumps([{"role": role, "content": text} for role, text in chat], ensure_ascii=False)
        for chat in chats
    ]
    for name, content in (("any.csv", table.getvalue()), ("any.jsonl", "\n".join(lines))):
        path = tmp_path_factory.getbasetemp() / name
        path.write_bytes(content.encode())
        assert talk(read_chats(path)) == chats


KEYS = st.sampled_from(
    ["messages", "dialog", "role", "content", "text", "id", "personas", "facts", "context", "turn"]
)
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["user", "", "x"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
)


@given(ANY_JSON)
def test_any_json_gives_chats_or_a_message(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "odd.json"
    path.write_text(json.dumps(value))
    try:
        assert all(turn.text for chat in read_chats(path) for turn in chat.turns)
    except InputError as error:
        assert "\n" not in str(error)


def test_reads_the_papers_chats_a_turn_a_line(shared_data):
    for chat in read_chats(shared_data / "nrq_paper/bb2_chats"):
        with open(chat.source, encoding="utf-8") as file:
            assert [turn.text for turn in chat.turns] == [line.strip() for line in file]
