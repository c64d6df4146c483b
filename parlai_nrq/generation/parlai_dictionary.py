"""A ParlAI byte-level dictionary as a fast tokenizer, with ParlAI's ids and with character offsets."""

import re
from pathlib import Path
from typing import Any

import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from parlai_nrq.errors import InputError

SPECIAL_TOKENS = {"pad": "null", "bos": "start", "eos": "end", "unk": "unk"}  # transformers' role: ParlAI's
FP16_PADDING = re.compile(r"__FP16_PAD_\d+__")
# The gpt2 tokenizer writes each byte above 127 as \xNN.
ESCAPED_BYTES = re.compile(r"(?:\\x[89a-f][0-9a-f])+")
GPT2_MERGES_ON_HUB = ("FacebookAI/roberta-base", "merges.txt")  # RoBERTa and BART kept GPT-2's merges.


def load_dictionary(model_file: Path, opt: dict[str, Any]) -> Any:
    """The tokenizer of the model at `model_file`, from the .dict files beside it."""
    kind = opt.get("dict_tokenizer", "re")
    if kind not in ("bytelevelbpe", "gpt2"):
        raise InputError(
            model_file, None, f"has --dict-tokenizer {kind}; only bytelevelbpe and gpt2 can be read"
        )
    roles = {role: opt.get(f"dict_{name}token", f"__{name}__") for role, name in SPECIAL_TOKENS.items()}
    entries = [line.partition("\t")[0] for line in _lines(Path(f"{model_file}.dict"))]
    if kind == "gpt2":
        entries = [ESCAPED_BYTES.sub(_unescape, entry) for entry in entries]
    vocabulary = {token: index for index, token in enumerate(dict.fromkeys([*roles.values(), *entries]))}

    merges_file = Path(f"{model_file}.dict-merges.txt")
    if kind == "gpt2" and not merges_file.exists():
        merges_file = _gpt2_merges(model_file, opt)
    pairs = [line.partition(" ")[::2] for line in _lines(merges_file) if not line.startswith("#version")]
    merges = [(a, b) for a, b in pairs if a in vocabulary and b in vocabulary and a + b in vocabulary]

    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token=roles["unk"]))
    if opt.get("dict_lower"):
        tokenizer.normalizer = normalizers.Lowercase()
    prefix_space = kind == "bytelevelbpe" and opt.get("bpe_add_prefix_space") is not False  # None means yes.
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=prefix_space)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([token for token in vocabulary if FP16_PADDING.fullmatch(token)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, **{f"{role}_token": token for role, token in roles.items()}
    )


def _lines(path: Path) -> list[str]:
    try:
        return [line for line in path.read_text(encoding="utf-8").split("\n") if line]
    except (OSError, UnicodeDecodeError) as error:
        cause = getattr(error, "strerror", "not UTF-8")
        raise InputError(path, None, f"the model's dictionary cannot be read ({cause})") from error


def _unescape(match: re.Match[str]) -> str:
    return bytes.fromhex(match[0].replace("\\x", "")).decode("utf-8", errors="replace")


def _gpt2_merges(model_file: Path, opt: dict[str, Any]) -> Path:
    """ParlAI keeps GPT-2's merges in its data folder, not with the model, and fetches them on first use."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    for folder in (*model_file.absolute().parents, Path(opt.get("datapath") or ".")):
        if (merges := folder / "gpt2" / "vocab.bpe").is_file():
            return merges
    cached = try_to_load_from_cache(*GPT2_MERGES_ON_HUB)
    try:
        return Path(cached if isinstance(cached, str) else hf_hub_download(*GPT2_MERGES_ON_HUB))
    except Exception as error:  # The hub's errors share no narrower base class.
        cause = f"needs GPT-2's merges, which could not be fetched; save them as {model_file}.dict-merges.txt"
        raise InputError(model_file, None, cause) from error
