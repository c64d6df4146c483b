import json

import pytest
import run


def ratios_of(tmp_path, *arguments):
    run.main([*arguments, "--json", str(tmp_path / "report.json")])
    report = json.loads((tmp_path / "report.json").read_text())
    assert all(ratio > 0 for ratio in report["ratios"].values())
    return report


def test_decode_gives_stock_parlais_reply(tmp_path):
    report = ratios_of(tmp_path, "decode", "--shape", "tiny", "--no-ctranslate2")
    assert set(report["ratios"]) == {"parlai_9", "parlai_30", "transformers_9"}
    assert report["same_tokens_as_parlai"] == {"9": True, "30": True}


def test_an_unknown_benchmark_lists_the_known_ones(capsys):
    with pytest.raises(SystemExit):
        run.main(["timing"])
    assert "decode" in capsys.readouterr().err


def test_train_gives_both_agents_the_same_amount_to_read(tmp_path, monkeypatch):
    monkeypatch.delenv("NRQ_TEST_DATA", raising=False)
    report = ratios_of(tmp_path, "train", "--shape", "tiny", "--batch", "1")
    assert {"mle", "unlikelihood", "unlikelihood_aug"} <= set(report["ratios"])
    for tokens in report["tokens"].values():
        assert tokens["parlai"] == pytest.approx(tokens["ours"], rel=0.2)


def test_selfchat_runs_both_scripts(tmp_path):
    report = ratios_of(tmp_path, "selfchat", "--shape", "tiny", "--chats", "2")
    assert set(report["ratios"]) == {"parlai", "parlai_packed"}


def test_turn_times_both_chats(tmp_path, shared_data):
    report = ratios_of(tmp_path, "turn", "--turns", "2", "6", "--replies", "1")
    early, late = (report["seconds"][length]["mean"] for length in "26")
    assert report["late_over_early"] == pytest.approx(late / early)
