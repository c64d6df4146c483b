import pytest

from parlai_nrq.host.command import main


@pytest.fixture
def fails(capsys):
    """Runs a command that must fail, and gives its exit status and its one line."""

    def run(*args):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(arg) for arg in args])
        code = stop.value.code
        status, message = (1, code) if isinstance(code, str) else (code, capsys.readouterr().err)
        assert len(message.splitlines()) == 1
        return status, message

    return run


@pytest.fixture
def tiny(tmp_path):
    """The flags that train a tiny stock generator on twelve rows."""
    rows = "".join(f"text:say {n} {n + 1}\tlabels:{n + 1} {n}\tepisode_done:True\n" for n in range(12))
    (tmp_path / "rows.txt").write_text(rows)
    return [
        *[
            "-t",
            "fromfile",
            "--fromfile-datapath",
            str(tmp_path / "rows.txt"),
            "-mf",
            str(tmp_path / "model"),
        ],
        *["-m", "transformer/generator", "--n-layers", "1", "--embedding-size", "8", "--ffn-size", "8"],
        *["--truncate", "16", "--dropout", "0.1", "--optimizer", "adam", "-lr", "0.01", "-bs", "2"],
        *["--skip-generation", "true", "--no-cuda", "--seed", "1"],
    ]
