"""A pretrained model with its tokenizer and the conventions that it was trained with."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from inspect import signature
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer

from parlai_nrq.errors import NrqError, check_version
from parlai_nrq.generation.hub import from_pretrained, load_tokenizer, quiet_transformers

ENCODER_DECODERS = ("t5", "bart", "blenderbot")
DESCRIPTION_VERSION = 1
T5_POSITIONS = 512  # What T5 was trained on; its relative positions set no hard limit.


@dataclass(frozen=True, kw_only=True)
class Conventions:
    """How a model expects its inputs, which its weights alone do not say."""

    pad_id: int
    end_id: int
    max_positions: int
    turn_separator: str = "\n"
    passage_prefix: tuple[int, ...] = ()
    passage_suffix: tuple[int, ...] = ()
    decoder_start: tuple[int, ...] = ()


class Backbone:
    """A transformers model, its fast tokenizer and its conventions."""

    def __init__(self, model: Any, tokenizer: Any, conventions: Conventions, source: str = "") -> None:
        self.source = source  # The name or path that it was loaded from, for messages.
        self.model = model
        self.tokenizer = tokenizer
        self.conventions = conventions
        self.is_causal: bool = not model.config.is_encoder_decoder
        self.pad_id = conventions.pad_id
        self.end_id = conventions.end_id
        self.max_positions = conventions.max_positions
        self.turn_separator = conventions.turn_separator
        self.passage_prefix = conventions.passage_prefix
        self.passage_suffix = conventions.passage_suffix
        self.decoder_start = conventions.decoder_start

    @cached_property
    def _text_tokenizer(self) -> Tokenizer:
        """A copy of the tokenizer that no text can make produce a control token."""
        spec = json.loads(self.tokenizer.backend_tokenizer.to_str())
        spec.update(truncation=None, padding=None, post_processor=None)
        control = {token["id"] for token in spec["added_tokens"] if token["special"]}
        if spec["model"]["type"] == "Unigram":
            # T5 also lists "</s>" as an ordinary piece. No piece can match across a space.
            for index, piece in enumerate(spec["model"]["vocab"]):
                if index in control:
                    piece[0] += " control"
        tokenizer = Tokenizer.from_str(json.dumps(spec))
        tokenizer.encode_special_tokens = True
        return tokenizer

    def encode(self, text: str) -> list[int]:
        """The ids of `text`, with no special tokens. A string such as "</s>" stays text."""
        return self._text_tokenizer.encode(text, add_special_tokens=False).ids

    def encode_with_offsets(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """The ids of `text` and each one's (start, end) characters, which may take in a leading space."""
        encoding = self._text_tokenizer.encode(text, add_special_tokens=False)
        return encoding.ids, encoding.offsets

    def decode(self, ids: Sequence[int]) -> str:
        """The text of `ids`, without special tokens or outer spaces."""
        return self.tokenizer.backend_tokenizer.decode(list(ids), skip_special_tokens=True).strip()

    def describe(self) -> dict[str, Any]:
        """Everything but the weights, as plain JSON data."""
        head, embedding = self.model.get_output_embeddings(), self.model.get_input_embeddings()
        config = json.loads(self.model.config.to_json_string(use_diff=False))
        config.pop("_name_or_path", None)
        return {
            "version": DESCRIPTION_VERSION,
            "source": Path(self.source).name if Path(self.source).is_absolute() else self.source,
            "config": config,
            "tied_head": head.weight is embedding.weight,
            "tokenizer": self.tokenizer.backend_tokenizer.to_str(),
            "special_tokens": {role: str(token) for role, token in self.tokenizer.special_tokens_map.items()},
            "chat_template": self.tokenizer.chat_template,
            "conventions": json.loads(json.dumps(asdict(self.conventions))),
        }

    @classmethod
    def from_description(cls, description: dict[str, Any], dtype: torch.dtype = torch.float32) -> "Backbone":
        """Rebuild what `describe` saw. The weights are uninitialised until the caller loads them."""
        check_version(description.get("version"), DESCRIPTION_VERSION, "the model's backbone")
        with quiet_transformers():
            model = empty_model(transformers.AutoConfig.for_model(**description["config"]), dtype)
            tokenizer = transformers.PreTrainedTokenizerFast(
                tokenizer_object=Tokenizer.from_str(description["tokenizer"]),
                chat_template=description["chat_template"],
                **description["special_tokens"],
            )
        if not description["tied_head"]:
            head = model.get_output_embeddings()
            head.weight = torch.nn.Parameter(torch.empty_like(head.weight))
        fields: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in description["conventions"].items()
        }
        return cls(model, tokenizer, Conventions(**fields), description["source"])


def load_backbone(source: str | Path, dtype: torch.dtype = torch.float32) -> Backbone:
    """Load a Hugging Face name or folder, or a ParlAI model file, on the CPU and in evaluation mode."""
    path = Path(source).expanduser()
    if path.is_file():
        from parlai_nrq.generation.parlai_model import load_parlai_model

        with quiet_transformers():
            return load_parlai_model(path, dtype)
    if not path.is_dir():
        return _load_pretrained(str(source), dtype)
    if not (path / "config.json").is_file():
        raise NrqError(f"{source} has no config.json. For a ParlAI model, name the model file itself.")
    return _load_pretrained(str(path), dtype)


def empty_model(config: Any, dtype: torch.dtype) -> Any:
    """A model whose weights are allocated but not initialised, which takes minutes at 3B."""
    from transformers.initialization import no_init_weights

    with no_init_weights():
        model = _auto_class(config).from_config(config, dtype=dtype)
    model.tie_weights()
    return model.eval()


def cache_argument(model: Any) -> str:
    """What the model calls its cache, which transformers is renaming. Empty if it has none."""
    parameters = signature(model.forward).parameters
    return next((name for name in ("cache", "past_key_values") if name in parameters), "")


def _auto_class(config: Any) -> Any:
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    return transformers.AutoModelForCausalLM


def _load_pretrained(name: str, dtype: torch.dtype) -> Backbone:
    config = from_pretrained(transformers.AutoConfig, name)
    unsupported = NrqError(
        f"{name} is a {config.model_type} model. Use T5, BART, Blenderbot or a causal language model."
    )
    if config.is_encoder_decoder:
        if config.model_type not in ENCODER_DECODERS:
            raise unsupported
    elif type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or (
        # BERT and its kin have a causal class too, but were not trained to write.
        type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    ):
        raise unsupported
    if not hasattr(config.get_text_config(), "num_attention_heads"):
        raise NrqError(f"{name} has no attention layers. Purely recurrent models are not supported.")
    if config.model_type == "t5" and dtype == torch.float16:
        raise NrqError(f"{name} overflows in float16, as every T5 does. Use bfloat16 or float32.")
    model, report = from_pretrained(_auto_class(config), name, dtype=dtype, output_loading_info=True)
    if report["missing_keys"]:
        raise NrqError(f"{name} has no weights for {min(report['missing_keys'])}, so it cannot write text.")
    if not config.is_encoder_decoder and not cache_argument(model):
        raise NrqError(f"{name} keeps no key-value cache, which the search needs.")
    tokenizer = load_tokenizer(name)
    if not tokenizer.is_fast:
        raise NrqError(f"{name} has no fast tokenizer. Save one beside the model, as tokenizer.json.")
    return Backbone(model.eval(), tokenizer, conventions_of(model.config, tokenizer), name)


def conventions_of(config: Any, tokenizer: Any) -> Conventions:
    """The conventions of a Hugging Face model."""
    if not config.is_encoder_decoder:
        end = _end_of_turn(tokenizer)
        return Conventions(
            pad_id=end if tokenizer.pad_token_id is None else tokenizer.pad_token_id,
            end_id=end,
            max_positions=getattr(config.get_text_config(), "max_position_embeddings", 2048),
        )
    family = config.model_type
    prefix = (config.bos_token_id,) if family == "bart" else ()
    start = getattr(config, "decoder_start_token_id", None)
    return Conventions(
        pad_id=config.pad_token_id,
        end_id=config.eos_token_id,
        max_positions=T5_POSITIONS if family == "t5" else config.max_position_embeddings,
        turn_separator="  " if family == "blenderbot" else "\n",
        passage_prefix=prefix,
        passage_suffix=(config.eos_token_id,),
        decoder_start=(config.pad_token_id if start is None else start, *prefix),
    )


def _end_of_turn(tokenizer: Any) -> int:
    """The token with which the chat template closes a reply. It is often not the end-of-text token."""
    if tokenizer.chat_template:
        reply = "A reply"
        messages = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": reply}]
        closing = tokenizer.apply_chat_template(messages, tokenize=False).rpartition(reply)[2]
        added = tokenizer.added_tokens_decoder
        for token in tokenizer.encode(closing, add_special_tokens=False):
            if token in added and added[token].content.strip():
                return token
    if tokenizer.eos_token_id is None:
        raise NrqError(f"{tokenizer.name_or_path} has no token that ends a reply.")
    return tokenizer.eos_token_id
