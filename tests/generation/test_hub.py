import pytest
import transformers

from parlai_nrq.errors import NrqError
from parlai_nrq.generation.hub import load_tokenizer
from parlai_nrq.redundancy.embedder import SENTENCE_MODEL, Embedder


@pytest.mark.parametrize("kind", ["t5", "bert", "deberta-v2", "roberta", "xlnet", "gpt2", "blenderbot"])
def test_a_folder_without_a_vocabulary_is_refused(kind, tmp_path):
    transformers.AutoConfig.for_model(kind).save_pretrained(tmp_path)
    with pytest.raises(NrqError, match="tokenizer"):
        load_tokenizer(str(tmp_path))


def test_an_encoder_without_a_vocabulary_is_refused(tmp_path):
    config = transformers.BertConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1)
    transformers.BertModel(config).save_pretrained(tmp_path)
    with pytest.raises(NrqError, match="has no tokenizer"):
        Embedder(str(tmp_path))


def test_a_cache_that_holds_only_the_weights_gets_its_tokenizer(tmp_path):
    transformers.AutoConfig.from_pretrained(SENTENCE_MODEL, cache_dir=tmp_path)
    tokenizer = load_tokenizer(SENTENCE_MODEL, cache_dir=tmp_path)
    assert tokenizer.tokenize("I teach piano") == ["i", "teach", "piano"]
