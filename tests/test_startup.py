import gc
import os
import subprocess
import sys

import pytest

from parlai_nrq.host.lazy_sklearn import TfidfVectorizer, auc, murmurhash3_32
from parlai_nrq.startup import FROZEN_BY_PYTHON, collection_paused

CHAT = """
import sys
from parlai_nrq.host.command import main
main(sys.argv[1:])
print("loaded:", *{"nltk", "pandas", "peft", "sklearn"} & set(sys.modules))
"""


def test_a_chat_loads_no_needless_library_and_prints_on_an_ascii_terminal(tiny_folder, tmp_path):
    (tmp_path / "seed.txt").write_text("I live in Malmö 🙂\nNice.", encoding="utf-8")
    flags = ["-m", "nrq_bb2", "--backbone", tiny_folder("t5"), "--nrq-seeds", tmp_path / "seed.txt"]
    flags += ["--guard", "false", "--fact-extractor", "none", "--label-truncate", "4", "--no-cuda"]
    printed = subprocess.check_output(
        [sys.executable, "-c", CHAT, "interactive", *flags],
        input=b"Hello.\n",
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    assert rb"I live in Malm\xf6 \U0001f642" in printed
    assert printed.splitlines()[-1] == b"loaded:"


def test_parlai_still_gets_what_it_takes_from_sklearn():
    assert auc([0, 1], [0, 1]) == 0.5
    assert murmurhash3_32("foo", positive=True) == 4138058784
    assert TfidfVectorizer().fit_transform(["two words"]).shape == (1, 2)


def test_the_collector_is_left_as_it_was():
    with pytest.raises(KeyError), collection_paused():
        with collection_paused():
            pass
        assert not gc.isenabled()
        raise KeyError
    assert gc.isenabled() and gc.get_freeze_count() < FROZEN_BY_PYTHON
