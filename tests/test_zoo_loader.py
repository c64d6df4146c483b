import hashlib

import pytest
import torch
from safetensors.torch import save

from parlai_nrq import zoo
from parlai_nrq.errors import NrqError
from parlai_nrq.generation.backbone import load_backbone
from parlai_nrq.generation.lora import add_lora
from parlai_nrq.weights import Weights, read_weights, snapshot


@pytest.fixture
def adapter(tiny_folder, tmp_path, monkeypatch):
    """The tensors of a zoo whose only model, `chat`, is an adapter over a tiny T5."""
    model = load_backbone(tiny_folder("t5")).model
    add_lora(model, 2)
    tensors = {
        name: torch.randn_like(t).half() for name, t in snapshot(model, Weights("", "")).tensors.items()
    }
    (tmp_path / "chat.safetensors").write_bytes(content := save(tensors))
    entry = {
        "kind": "chat",
        "base_model": str(tiny_folder("t5")),
        "lora_rank": 2,
        "settings": {},
        "opt": {"model": "nrq_bb2"},
    }
    entry |= {"adapter": "chat.safetensors", "sha256": hashlib.sha256(content).hexdigest()}
    monkeypatch.setattr(zoo, "FOLDER", tmp_path)
    monkeypatch.setattr(zoo, "manifest", lambda: {"chat": entry})
    return tensors


def test_a_model_is_laid_out_once_for_parlai(adapter, tmp_path):
    path = zoo.build(tmp_path, "chat")
    torch.testing.assert_close(read_weights(path, "chat").tensors, adapter)
    written = path.stat().st_ino
    assert zoo.build(tmp_path, "chat").stat().st_ino == written


def test_every_install_lays_out_the_same_bytes_so_that_runs_resume_elsewhere(adapter, tmp_path):
    assert len({zoo.build(tmp_path / name, "chat").read_bytes() for name in "abc"}) == 1


def test_bare_evaluation_opens_the_zoos_chat_model(adapter, parlai, few_rows, tiny_folder, tmp_path):
    command = (
        f"eval_model --nrq-data {few_rows} --skip-generation true --judge none "
        f"--guard-model chat --fact-extractor none --datapath {tmp_path} --no-cuda"
    )
    bare, named, base = (
        float(parlai(f"{command} {flags}")["pos_ppl"])
        for flags in (
            "",
            "-m nrq_bb2 --init-model zoo:nrq/chat/model",
            f"-m nrq_bb2 --backbone {tiny_folder('t5')}",
        )
    )
    assert bare == named != base


def test_a_changed_adapter_is_refused(adapter, tmp_path):
    with open(tmp_path / "chat.safetensors", "ab") as file:
        file.write(b" ")
    with pytest.raises(NrqError, match="does not match its sha256"):
        zoo.weights("chat")


@pytest.mark.parametrize(
    ("name", "cause"), [("zoo:nrq/chta/model", "the zoo has chat"), ("chat", "a facts model is needed")]
)
def test_the_wrong_model_is_refused(adapter, name, cause):
    with pytest.raises(NrqError, match=cause):
        zoo.find_weights(name, "facts")


def test_an_adapter_may_leave_layers_out_but_not_name_unknown_ones(adapter, tiny_folder):
    name, tensor = adapter.popitem()
    Weights("chat", "tiny", 2, adapter).load_into(load_backbone(tiny_folder("t5")).model)
    with pytest.raises(NrqError, match="which has no other"):
        Weights("chat", "tiny", 2, {f"other.{name}": tensor}).load_into(
            load_backbone(tiny_folder("t5")).model
        )
