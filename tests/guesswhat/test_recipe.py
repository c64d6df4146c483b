import json
import runpy
from pathlib import Path

import pytest

from parlai_nrq.errors import NrqError
from parlai_nrq.guesswhat.datasets import write_splits
from parlai_nrq.guesswhat.games import read_dialogues
from parlai_nrq.guesswhat.metrics import score
from parlai_nrq.host.command import run

RECIPE = Path(__file__).parents[2] / "projects/guesswhat"


def test_the_recipe_makes_its_tables_and_resumes(splits, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(RECIPE)
    main = runpy.run_path(str(RECIPE / "recipe.py"))["main"]
    write_splits(
        tmp_path / "games",
        {"train": splits["train"], "valid": splits["valid"][:4], "test": splits["test"][:4]},
    )
    out = tmp_path / "out"
    flags = ["--data", str(tmp_path / "games"), "--out", str(out), "--seeds", "2", "--scale", "trial"]
    main(flags)
    report, tables = (out / "tables.md").read_text(), json.loads((out / "results.json").read_text())["tables"]
    assert "simulated games" in report
    assert [len(rows) for title, rows in tables.items() if title.startswith("Table")] == [7, 5, 6]
    baseline = read_dialogues(out / "played/test/gdse-greedy1-likeliest-state-seed2.jsonl.gz")
    assert tables["The main comparison"][0]["by_seed"][1]["acc"] == score(baseline)["acc"]

    players = f"-mf {out}/models/best/model --guesswhat-oracle {out}/models/oracle/model"
    assert (
        run(f"eval_model -t guesswhat --guesswhat-data {tmp_path}/games {players}".split())["grq"].value()
        == 0
    )

    (out / "models/swap5-seed1/model").unlink()
    (out / "played/test/swap5-greedy1-likeliest-state-seed1.jsonl.gz").unlink()
    capsys.readouterr()
    main(flags)
    assert [line for line in capsys.readouterr().err.splitlines() if "Training" in line] == [
        "Training swap5-seed1"
    ]
    assert (out / "tables.md").read_text() == report
    with pytest.raises(NrqError, match="another scale"):
        main([*flags, "--scale", "small"])
