"""Random models of each supported family, with small real tokenizers."""

import json
from functools import cache

import torch
import transformers
from tokenizers import (
    BertWordPieceTokenizer,
    ByteLevelBPETokenizer,
    SentencePieceBPETokenizer,
    Tokenizer,
    processors,
)

from parlai_nrq.tasks.nrq.rows import STARTER

SPECIAL = ["<pad>", "<s>", "</s>", "<unk>"]
TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
BART = {
    "d_model": 16,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 16,
    "decoder_ffn_dim": 16,
    "max_position_embeddings": 128,
    "dropout": 0.0,
    "init_std": 0.3,
}
LAYERS = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
MODELS = {
    "t5": {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "dropout_rate": 0.0},
    "bart": BART | {"decoder_start_token_id": 2},
    "blenderbot": BART | {"decoder_start_token_id": 1},
    "llama": LAYERS | {"max_position_embeddings": 1024, "initializer_range": 0.3},
    "roberta": LAYERS | {"max_position_embeddings": 200},
    "deberta-v2": LAYERS
    | {"relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"]},
    "xlnet": {"d_model": 32, "d_inner": 32, "n_layer": 1, "n_head": 2},
}
ENCODERS = ("roberta", "deberta-v2", "xlnet")


@cache
def texts():
    rows = map(json.loads, (STARTER / "valid.txt").read_text("utf-8").splitlines())
    return [f"{row['text']} {row['labels']} partner's persona: you: / 0123456789" for row in rows]


@cache
def trained(kind):
    """A tokenizer's JSON: byte-level like BART's, with a space mark like T5's, or word pieces like BERT's."""
    kinds = {
        "bytes": ByteLevelBPETokenizer,
        "marks": SentencePieceBPETokenizer,
        "pieces": BertWordPieceTokenizer,
    }
    tokenizer = kinds[kind]()
    tokenizer.train_from_iterator(texts(), 600, special_tokens=[*SPECIAL, "[UNK]"], show_progress=False)
    return tokenizer.to_str()


def tokenizer_for(name, kind=None):
    tokenizer = Tokenizer.from_str(trained(kind or ("marks" if name == "t5" else "bytes")))
    options = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    if name in ENCODERS:
        pair = "$A </s> $B </s> <s>" if name == "xlnet" else "<s> $A </s> $B </s>"
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", pair, [("<s>", 1), ("</s>", 2)])
        options |= {"cls_token": "<s>", "padding_side": "left" if name == "xlnet" else "right"}
    template = TEMPLATE if name == "llama" else None
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=template, **options)


def save(name, folder):
    tokenizer = tokenizer_for(name)
    ids = {"vocab_size": len(tokenizer), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(name, **ids | MODELS[name])
    auto = (
        transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        (transformers.AutoModel if name in ENCODERS else auto).from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
