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
