"""`parlai self_chat -t nrq`: continues seeds side by side, resumes, and reports the redundant rate."""

from pathlib import Path
from typing import Any

from parlai.core.agents import Agent, create_agent
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.tasks.self_chat import worlds as stock
from parlai.utils import logging
from parlai.utils.misc import nice_report
from tqdm import tqdm

from parlai_nrq.chats import Chat
from parlai_nrq.chats.log import conversation_record
from parlai_nrq.errors import InputError, NrqError
from parlai_nrq.files import check_writable
from parlai_nrq.store import digest, fingerprint
from parlai_nrq.worlds.nrq.logs import SelfChatLog, log_path, sole_writer
from parlai_nrq.worlds.nrq.seeds import read_seeds
from parlai_nrq.worlds.nrq.side_by_side import continue_chats

DEFAULT_TURNS = 20

# Options that may change between a run and its resumption. Model files count by their content.
_FREE_OPTIONS = frozenset(
    """
    batchsize datapath dict_file display_add_fields display_examples download_path gpu init_model init_opt
    is_debug judge log_keep_fields loglevel model_file nrq_seeds nrq_turns num_self_chats outfile override
    parlai_home partner_model_file partner_opt_file selfchat_judge selfchat_max_turns starttime verbose
    """.split()  # noqa: SIM905
)


class SelfChatWorld(stock.SelfChatWorld):
    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        group = parser.add_argument_group("NRQ Self-Chat Arguments")
        group.add_argument(
            "--nrq-seeds",
            nargs="+",
            metavar="PATH",
            help="Chat files, or folders of them, to continue. Without it, four bundled openings",
        )
        group.add_argument(
            "--nrq-turns", type=int, help=f"Single turns to add to each seed. Without it, {DEFAULT_TURNS}"
        )
        group.add_argument(
            "--selfchat-judge",
            type="bool",
            default=True,
            help="End by reporting the judge's redundant_rate and the question_rate",
        )
        parser.set_defaults(batchsize=16, num_self_chats=None, selfchat_max_turns=None)
        return parser

    @classmethod
    def run_self_chat(cls, opt: Opt) -> list[Any]:
        """Returns each chat's pairs of messages, as ParlAI's own loop does."""
        _check_flags(opt)
        seeds, turns = read_seeds(opt["nrq_seeds"]), _turns(opt)
        if opt["outfile"]:
            check_writable(log_path(opt["outfile"]))
        agents = _create_agents(opt)
        settings = digest(turns, opt["seed"], [_identity(agent) for agent in agents])
        run = digest(settings, [_texts(seed) for seed in seeds])
        path = log_path(opt["outfile"] or str(Path(opt["datapath"], "self_chats", run)))
        with sole_writer(path):
            chats = _complete(SelfChatLog(path, settings), agents, seeds, turns, opt)
        logging.info(f"{len(chats)} chats are saved in {path}")
        if opt["selfchat_judge"]:
            _report(chats, agents)
        return [conversation_record(chat)["dialog"] for chat in chats]


def _check_flags(opt: Opt) -> None:
    for key in ("nrq_turns", "selfchat_max_turns", "num_self_chats", "batchsize"):
        if opt[key] is not None and opt[key] < 1:
            raise NrqError(f"--{key.replace('_', '-')} must be at least 1")
    if opt["seed_messages_from_task"] or opt["seed_messages_from_file"]:
        raise NrqError("-t nrq takes its openings from --nrq-seeds, not from --seed-messages-from-...")
    if opt["save_format"] != "conversations":
        raise NrqError("-t nrq saves conversations only; for another --save-format use -t self_chat")


def _turns(opt: Opt) -> int:
    pairs = opt["selfchat_max_turns"]
    if pairs and opt["nrq_turns"] not in (None, 2 * pairs):
        raise NrqError(
            "--selfchat-max-turns counts pairs of turns and --nrq-turns single ones; give only one"
        )
    return 2 * pairs if pairs else opt["nrq_turns"] or DEFAULT_TURNS


def _create_agents(opt: Opt) -> list[Agent]:
    agents = [create_agent(opt, requireModelExists=True)]
    if opt["partner_model_file"]:
        overrides = dict(Opt.load(opt["partner_opt_file"])) if opt["partner_opt_file"] else {}
        partner = Opt(model_file=opt["partner_model_file"], datapath=opt["datapath"])
        partner["override"] = overrides | {"interactive_mode": opt["interactive_mode"]}
        agents.append(create_agent(partner, requireModelExists=True))
    return agents


def _identity(agent: Agent) -> list[Any]:
    """All that decides what an agent says: its options and its weights."""
    options = {key: value for key, value in agent.opt.items() if key not in _FREE_OPTIONS}
    weights = agent.opt.get("model_file") or agent.opt.get("init_model")
    return [options, weights and fingerprint(weights)]


def _texts(chat: Chat) -> list[str]:
    return [turn.text for turn in chat.turns]


def _complete(log: SelfChatLog, agents: list[Agent], seeds: list[Chat], turns: int, opt: Opt) -> list[Chat]:
    """All the chats asked for: those already in the log, and the rest, which are added to it."""
    chats = {int(chat.id): chat for chat in log.resume()}
    for number, chat in chats.items():
        if _texts(chat)[: chat.seed_turns] != _texts(seeds[number % len(seeds)]):
            raise InputError(log.path, None, "holds chats from other seeds; name another --outfile")
    wanted = range(opt["num_self_chats"] or len(seeds))
    missing = [number for number in wanted if number not in chats]
    if len(missing) < len(wanted):
        logging.info(
            f"Resuming: {len(wanted) - len(missing)} of {len(wanted)} chats are already in {log.path}"
        )
    fresh = continue_chats(agents, seeds, turns, opt["batchsize"], opt["seed"], missing)
    for number in tqdm(wanted, unit="chat", disable=None):
        if number not in chats:
            chats[number] = next(fresh)
            log.append(chats[number])
        if opt["display_examples"]:
            tqdm.write(_display(chats[number]))
    return [chats[number] for number in wanted]


def _display(chat: Chat) -> str:
    lines = [f"{turn.speaker}: {turn.text}" for turn in chat.turns]
    lines.insert(chat.seed_turns, "-- end of seed --")
    return "\n".join([f"== chat {chat.id} ==", *lines, ""])


def _report(chats: list[Chat], agents: list[Agent]) -> None:
    from parlai_nrq.agents.base.helpers import NONE, judges_itself, resolve
    from parlai_nrq.redundancy.audit import audit_chats
    from parlai_nrq.redundancy.guard import Guard

    datapath = agents[0].opt["datapath"]
    if (judge := resolve(agents[0].opt.get("judge", "judge"), datapath)) == NONE:
        return
    audit = audit_chats(chats, Guard(judge), assume_english=True)
    rates = {"redundant_rate": audit.redundant_rate, "question_rate": audit.question_rate}
    guards = (agent.opt.get("guard_model") for agent in agents if agent.opt.get("guard") is not False)
    if any(judges_itself(resolve(guard, datapath), judge) for guard in guards if guard):
        del rates["redundant_rate"]
    print(nice_report(rates))
