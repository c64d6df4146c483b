"""Stock ParlAI's BlenderBot 2 and Fusion-in-Decoder agents with random weights, built without downloads.

Only what ParlAI would fetch is stood in for. Its forward pass, training step and search run unchanged.
BlenderBot 2's three BERT encoders are tiny here, which can only flatter its times.
"""

import argparse
import json
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from string import ascii_lowercase
from typing import Any
from unittest.mock import patch

import torch
from parlai.agents.bart.bart import BartAgent
from parlai.agents.fid.fid import GoldDocRetrieverFiDAgent
from parlai.agents.rag import dpr, retrievers
from parlai.core.agents import create_agent
from parlai.core.loader import register_agent
from parlai.core.message import Message
from parlai.core.params import ParlaiParser
from tokenizers import ByteLevelBPETokenizer
from transformers import BertConfig, BertTokenizer

from parlai_nrq.errors import NrqError
from parlai_nrq.generation.backbone import Backbone
from parlai_nrq.generation.parlai_model import convert_parlai_model

BB2 = "projects.blenderbot2.agents.blenderbot2:BlenderBot2FidAgent"
FID = "stock_fid"

# The two released variants, less their sizes.
LIKE_3B = {
    "generation_model": "transformer/generator",
    "variant": "prelayernorm",
    "activation": "relu",
    "embeddings_scale": True,
    "learn_positional_embeddings": False,
    "dict_tokenizer": "bytelevelbpe",
    "delimiter": "  ",
    "history_add_global_end_token": "end",
}
LIKE_400M = {
    "generation_model": "bart",
    "variant": "prelayernorm",
    "activation": "gelu",
    "embeddings_scale": False,
    "learn_positional_embeddings": True,
    "dict_tokenizer": "gpt2",
}


def shape(width: int, encoder_layers: int, decoder_layers: int, heads: int) -> dict[str, int]:
    return {
        "embedding_size": width,
        "ffn_size": 4 * width,
        "n_encoder_layers": encoder_layers,
        "n_decoder_layers": decoder_layers,
        "n_heads": heads,
    }


SHAPES = {
    "tiny": shape(32, 1, 2, 4),
    "small": shape(320, 2, 12, 4),  # Heads as wide as the 3B model's.
    "medium": shape(1280, 2, 12, 32),
    "3b": shape(2560, 2, 24, 32),
}


def add_arguments(parser: argparse.ArgumentParser, default_shape: str) -> None:
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="32 bits on cpu, 16 on cuda")
    parser.add_argument("--shape", choices=SHAPES, default=default_shape)


def hardware(args: argparse.Namespace) -> dict[str, Any]:
    """ParlAI's options for the device that `add_arguments` asked for."""
    if args.device == "cuda" and not torch.cuda.is_available():
        raise NrqError("--device cuda needs a CUDA GPU.")
    return {"no_cuda": args.device == "cpu", "fp16": args.device == "cuda"}


@register_agent(FID)
class StockFidAgent(GoldDocRetrieverFiDAgent):
    """ParlAI's Fusion-in-Decoder, given a message's personas as its documents."""

    def get_retrieved_knowledge(self, message: Message) -> list[retrievers.Document]:
        return [retrievers.Document("", text, str(n)) for n, text in enumerate(message["personas"])]


def build_agent(folder: Path, texts: Sequence[str], model: str = BB2, **options: Any) -> Any:
    """A stock agent whose files go to `folder`, small and like the 3B model unless `options` say otherwise.

    Its vocabulary is learned from `texts`, unless `options` name a `dict_file`.
    """
    settings: dict[str, Any] = dict(
        model=model,
        datapath=str(folder),
        n_positions=128,
        truncate=128,
        text_truncate=128,
        label_truncate=128,
        dropout=0.0,
        no_cuda=True,
        **shape(32, 2, 2, 4),
        **LIKE_400M if model == "bart" or options.get("generation_model") == "bart" else LIKE_3B,
    )
    if model in (BB2, FID):
        settings.update(n_docs=3, min_doc_token_length=64, dpr_model_file=str(folder))
    else:
        del settings["generation_model"]
    if model == BB2:
        settings.update(
            knowledge_access_method="memory_only",
            memory_key="personas",
            rag_retriever_type="search_engine",  # As released. In this mode it is never asked.
            memory_writer_model_file=str(folder),
            query_generator_model_file="",
            memory_decoder_model_file="",
        )
    if "dict_file" not in options:
        settings.update(_learn_vocabulary(folder, texts))
    opt = ParlaiParser(True, True).parse_kwargs(**settings | options)
    torch.manual_seed(0)
    # Drawing billions of random weights is slow on a CPU.
    with offline(texts), nullcontext() if opt["no_cuda"] else torch.device("cuda"):
        return create_agent(opt)


def save(agent: Any, model_file: Path) -> Path:
    """Write the agent's model file, with its .opt and .dict beside it, as `train_model` does."""
    agent.save(str(model_file))
    return model_file


def fit_to_input(agent: Any, passages: int, passage_tokens: int, context_tokens: int) -> None:
    """Stock BlenderBot 2 pads to --n-docs and --truncate. Set them to just what the next batch needs."""
    model = agent.model
    model.long_term_memory.n_docs = model.opt["n_docs"] = passages
    model.expanded_input_truncate = passage_tokens
    model.min_doc_token_length = max(passage_tokens - context_tokens, 0)


def as_backbone(agent: Any, folder: Path) -> Backbone:
    """The agent's weights as ours, on its device and in its precision, without writing them to disk."""
    model_file, weight = folder / "unsaved", agent.model.embeddings.weight
    agent.opt.save(f"{model_file}.opt")
    agent.dict.save(f"{model_file}.dict", sort=False)
    with weight.device:
        return convert_parlai_model(agent.model.state_dict(), model_file, weight.dtype)


def invented_words(count: int) -> list[str]:
    """Enough of these fill a vocabulary of BlenderBot's size."""
    rng = random.Random(0)
    return ["".join(rng.choices(ascii_lowercase, k=5)) for _ in range(count)]


@contextmanager
def offline(texts: Iterable[str]) -> Iterator[None]:
    """Stand in for BERT, the search client and DPR's and BART's weights, to build or load a stock agent."""
    words = sorted(
        {word for text in texts for word in re.findall(r"\w+|\S", f"{text} partner's your persona:".lower())}
    )
    # Stock ParlAI takes ids 1 and 2 for a memory's start and end. BERT leaves them unused.
    specials = ["[PAD]", "[unused0]", "[unused1]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    vocabulary = {word: n for n, word in enumerate(specials + words)}
    config = BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=1,
    )
    stand_ins = [
        patch.object(dpr.BertConfig, "from_pretrained", return_value=config),
        patch.object(
            retrievers.BertTokenizer, "from_pretrained", return_value=BertTokenizer(vocab=vocabulary)
        ),
        patch.object(retrievers.SearchQuerySearchEngineRetriever, "initiate_retriever_api"),
        patch.object(dpr.DprEncoder, "_load_state"),
        patch.object(BartAgent, "_initialize_bart", lambda self, opt: opt),
    ]
    with ExitStack() as stack:
        for stand_in in stand_ins:
            stack.enter_context(stand_in)
        yield


@contextmanager
def recorded_passages(agent: Any) -> Iterator[list[tuple[int, ...]]]:
    """Collects the passages that the agent's encoder reads, without their padding."""
    passages: list[tuple[int, ...]] = []

    def record(_: Any, inputs: tuple[torch.Tensor, ...]) -> None:
        passages.extend(tuple(row[row != agent.NULL_IDX].tolist()) for row in inputs[0])

    encoder = getattr(agent.model, "seq2seq_encoder", None) or agent.model.encoder
    with encoder.register_forward_pre_hook(record):
        yield passages


def act(agents: Sequence[Any], messages: Sequence[dict[str, Any]]) -> list[Message]:
    """One batch, as ParlAI's batch world runs it. `agents` holds a clone for each message."""
    observed = [agent.observe(Message(message)) for agent, message in zip(agents, messages, strict=True)]
    replies = agents[0].batch_act(observed)
    for agent, reply in zip(agents, replies, strict=True):
        agent.self_observe(reply)
    return replies


def _learn_vocabulary(folder: Path, texts: Sequence[str]) -> dict[str, str]:
    """A byte-level BPE of up to BlenderBot's 8,008 tokens, in the files where ParlAI's tokenizers look."""
    tokenizer = ByteLevelBPETokenizer(add_prefix_space=True)
    tokenizer.train_from_iterator(texts, vocab_size=8004, min_frequency=1, show_progress=False)
    (gpt2 := folder / "gpt2").mkdir(parents=True, exist_ok=True)
    vocabulary, merges = gpt2 / "encoder.json", gpt2 / "vocab.bpe"
    vocabulary.write_text(json.dumps(dict(sorted(tokenizer.get_vocab().items(), key=lambda item: item[1]))))
    Path(tokenizer.save_model(str(gpt2))[1]).replace(merges)
    return {"bpe_vocab": str(vocabulary), "bpe_merge": str(merges)}
