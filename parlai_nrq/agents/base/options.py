"""Which options a model file passes on to its next user, and which come from the command at hand."""

from contextlib import suppress
from functools import cache
from typing import Any

from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser

_RUN_OPTIONS = frozenset(
    # Where the weights came from, and what is stored with them.
    "backbone chat_threshold dict_file facts_per_passage init_model lora_rank passage_layout "  # noqa: SIM905
    # The machine and the command.
    "checkpoint_activations datatype freeze_encoder gpu is_debug no_cuda nrq_data precision seed "
    # Other files, and what a single run switches on.
    "beam_block_list_filename fact_extractor force_question guard guard_model guard_threshold judge "
    "memory_file rank_candidates skip_generation update_freq validation_seeds veto".split()
)
_STOPPING_FLAGS = ("max_train_steps", "max_train_time", "num_epochs")


def lasting_options(saved: Opt) -> Opt:
    """Decoding and training flags stay with a model. The rest was about the run that saved it."""
    return Opt({name: value for name, value in saved.items() if name not in _RUN_OPTIONS})


def completed(agent: type, opt: Opt) -> Opt:
    """`opt` with all the agent's flags, which a zoo model's or stock ParlAI's .opt file lacks."""
    overrides = {name: value for name, value in opt.get("override", {}).items() if name in _RUN_OPTIONS}
    return Opt(_defaults(agent) | overrides | opt)


@cache
def _defaults(agent: Any) -> dict[str, Any]:
    parser = ParlaiParser(False, False)
    agent.add_cmdline_args(parser, None)
    return vars(parser.parse_known_args([])[0])


def says_when_to_stop(partial_opt: Opt | None) -> bool:
    """Whether the command line or its preset limits the training."""
    typed, preset = partial_opt or {}, {}
    if typed.get("init_opt"):
        with suppress(FileNotFoundError):  # ParlAI reports it once the flags are all known
            preset = Opt.load_init(typed["init_opt"])
    return any((flags.get(name) or -1) > 0 for flags in (typed, preset) for name in _STOPPING_FLAGS)
