import json

import pytest
import torch
import transformers
from torch.nn import functional as F

from parlai_nrq.errors import NrqError
from parlai_nrq.generation.backbone import Backbone, conventions_of, load_backbone
from parlai_nrq.generation.generator import build_generator
from parlai_nrq.generation.lora import add_lora


@pytest.fixture(scope="module")
def flan():
    return load_backbone("google/flan-t5-small")


def test_our_loss_is_transformers_own_on_flan_t5(flan):
    source, target = "translate English to German: How old are you?", "Wie alt sind Sie?"
    encoded = flan.tokenizer(source, text_target=target, return_tensors="pt")
    prompt = ((*flan.encode(source), *flan.passage_suffix),)
    with torch.no_grad():
        scored = build_generator(flan)([prompt], [[*flan.encode(target), flan.end_id]])
        expected = flan.model(**encoded).loss.item()
    assert expected < 2  # With the first T5's rescaling, or a tied head, it is over 9.
    assert F.cross_entropy(scored.logits, scored.tokens).item() == pytest.approx(expected, abs=1e-5)


def test_special_token_strings_stay_text(flan, tiny):
    text = "a </s> b <pad> <extra_id_0>"
    for backbone in (flan, tiny("llama").backbone):
        control = set(backbone.tokenizer.all_special_ids) - {backbone.tokenizer.unk_token_id}
        assert not control & set(backbone.encode(text))
    assert backbone.decode(backbone.encode(text)) == text


def test_offsets_count_characters(flan):
    text = "Café 😀 nice. Do you cook?"
    ids, offsets = flan.encode_with_offsets(text)
    assert ids == flan.encode(text)
    assert [text[start:end].strip() for start, end in offsets[-4:]] == ["Do", "you", "cook", "?"]


def rebuilt(backbone):
    copy = Backbone.from_description(json.loads(json.dumps(backbone.describe())))
    copy.model.load_state_dict(backbone.model.state_dict())
    return copy


@pytest.mark.parametrize("name", ["t5", "flan", "bart", "blenderbot", "llama"])
def test_a_description_and_a_saved_folder_give_the_same_backbone(tiny, batch, tmp_path, capfd, name):
    generator = tiny(name)
    original = generator.backbone
    copies = [rebuilt(original)]
    if name != "flan":  # transformers 5 saves every T5 as if its head were tied.
        original.model.save_pretrained(tmp_path)
        original.tokenizer.save_pretrained(tmp_path)
        capfd.readouterr()
        copies.append(load_backbone(str(tmp_path)))
        assert capfd.readouterr() == ("", "")
    for copy in copies:
        assert copy.conventions == original.conventions
        assert copy.encode("What </s>?") == original.encode("What </s>?")
        torch.testing.assert_close(build_generator(copy)(*batch).logits, generator(*batch).logits)


def test_a_description_from_a_later_release_is_refused(tiny):
    with pytest.raises(NrqError, match="format version 2"):
        Backbone.from_description(tiny("t5").backbone.describe() | {"version": 2})


def test_a_reply_ends_where_the_chat_template_ends_it(tiny):
    backbone = rebuilt(tiny("llama").backbone)
    tokenizer = backbone.tokenizer
    tokenizer.add_special_tokens({"additional_special_tokens": ["<eot>"]})
    tokenizer.chat_template = "{% for m in messages %}<s>{{ m.content }} <eot>\n{% endfor %}"
    assert conventions_of(backbone.model.config, tokenizer).end_id == tokenizer.convert_tokens_to_ids("<eot>")


def test_what_is_not_a_generator_gets_one_line(tiny, tmp_path):
    transformers.BertConfig().save_pretrained(tmp_path / "bert")
    transformers.MarianConfig().save_pretrained(tmp_path / "marian")
    transformers.MambaConfig().save_pretrained(tmp_path / "mamba")
    transformers.T5Config().save_pretrained(tmp_path / "no weights")
    tiny("bart").model.save_pretrained(tmp_path / "no tokenizer")
    (tmp_path / "text").write_text("hello")
    causes = {
        "bert": "is a bert model",
        "marian": "is a marian model",
        "mamba": "has no attention layers",
        "no weights": "cannot be loaded",
        "no tokenizer": "tokenizer",
        "text": "is not a model file",
        "missing": "no such model file or folder",
        "": "has no config.json",
    }
    for name, cause in causes.items():
        with pytest.raises(NrqError, match=cause) as error:
            load_backbone(str(tmp_path / name))
        assert "\n" not in str(error.value)
    with pytest.raises(NrqError, match="could not be fetched"):
        load_backbone("not a name")


def test_lora_adapts_a_classifier_but_not_its_head():
    config = transformers.BertConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, vocab_size=9)
    model = transformers.BertForSequenceClassification(config).bfloat16()
    add_lora(model, rank=2)
    trainable = {name: weight.dtype for name, weight in model.named_parameters() if weight.requires_grad}
    assert len(trainable) == 2 * 7
    assert set(trainable.values()) == {torch.float32}
    assert not any(name.startswith("classifier") for name in trainable)
