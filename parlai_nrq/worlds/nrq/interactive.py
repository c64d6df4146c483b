"""`parlai interactive`: a chat with memory commands, an optional seed, and a log saved after each turn."""

import re
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import cycle

from parlai.agents.local_human.local_human import LocalHumanAgent
from parlai.core.agents import Agent, create_agent
from parlai.core.message import Message
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.tasks.interactive import worlds as stock

from parlai_nrq.chats import ASSISTANT, USER, Chat, Turn
from parlai_nrq.chats.limits import MAX_TURN_CHARS
from parlai_nrq.errors import NrqError
from parlai_nrq.worlds.nrq.logs import LiveLog, log_path, sole_writer
from parlai_nrq.worlds.nrq.seeds import read_seeds
from parlai_nrq.worlds.nrq.side_by_side import remind

HELP = """\
/facts          list what the model remembers
/remember TEXT  add a fact about you
/forget N       drop fact number N
[DONE]          start a new chat
[EXIT]          leave, as Ctrl-D and Ctrl-C do"""


class InteractiveWorld(stock.InteractiveWorld):
    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        parser.add_argument_group("NRQ Interactive Arguments").add_argument(
            "--nrq-seeds",
            nargs="+",
            metavar="PATH",
            help="Chat files, or folders of them. Each chat starts from the next one",
        )
        return parser

    @classmethod
    def run_interactive(cls, opt: Opt) -> None:
        if opt["save_format"] != "conversations":
            raise NrqError("-t nrq saves conversations only; for another --save-format use -t interactive")
        seeds = read_seeds(opt["nrq_seeds"]) if opt["nrq_seeds"] else [Chat("", ())]
        with ExitStack() as stack:
            log = None
            if opt["outfile"]:
                path = log_path(opt["outfile"])
                stack.enter_context(sole_writer(path))
                log = LiveLog(path)
            agent = create_agent(opt, requireModelExists=True)
            stack.callback(agent.shutdown)
            _prepare_input()
            # The other models load while the user types the first line.
            pool = stack.enter_context(ThreadPoolExecutor(1))
            loading = pool.submit(getattr(agent, "prepare_to_chat", lambda: None))
            human = LocalHumanAgent(opt)
            print("Enter /help for more commands.")
            with suppress(KeyboardInterrupt):
                for seed in cycle(seeds):
                    _Conversation(human, agent, seed, log).run(loading)
                    if human.finished:
                        break
                    print("\n-- new chat --")
                    agent.reset()
            print()


def _prepare_input() -> None:
    if sys.stdin.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401  # gives input() editing, and lines longer than the terminal's 4,096
    with suppress(AttributeError, OSError):
        sys.stdin.reconfigure(errors="replace")  # type: ignore[union-attr]


class _Conversation:
    def __init__(self, human: LocalHumanAgent, agent: Agent, seed: Chat, log: LiveLog | None) -> None:
        self.human, self.agent, self.seed, self.log = human, agent, seed, log
        self.turns: list[Turn] = []

    def run(self, loading: Future) -> None:
        """The agent is left alone until `loading` is done."""
        if self.seed.turns:
            loading.result()
            self._replay_seed()
        if self.turns and self.turns[-1].speaker == USER:
            self._reply()
        with suppress(StopIteration):
            while "text" in (message := self.human.act()):
                loading.result()
                if (answer := _answer_locally(self.agent, message["text"])) is not None:
                    print(answer)
                    continue
                self._record(USER, message["text"])
                self.agent.observe(message)
                self._reply()
                if message["episode_done"]:
                    break
        if self.log:
            self.log.end_chat()

    def _replay_seed(self) -> None:
        """The model plays the seed's assistant or, if it names none, whoever spoke last."""
        speakers = [turn.speaker for turn in self.seed.turns]
        for turn in self.seed.turns:
            is_models = turn.speaker == (ASSISTANT if {ASSISTANT, USER} & set(speakers) else speakers[-1])
            if is_models:
                remind(self.agent, turn.text)
            else:
                self.agent.observe(Message(id=USER, text=turn.text, episode_done=False))
            print(f"[{self.agent.getID() if is_models else 'You'}]: {turn.text}")
            self.turns.append(Turn(ASSISTANT if is_models else USER, turn.text, len(self.turns)))

    def _reply(self) -> None:
        reply = self.agent.act()
        self._record(ASSISTANT, reply.get("text") or "")
        self.human.observe(reply)

    def _record(self, speaker: str, text: str) -> None:
        self.turns.append(Turn(speaker, text, len(self.turns)))
        if self.log:
            self.log.save(Chat(str(self.log.chats), tuple(self.turns), seed_turns=len(self.seed.turns)))


def _answer_locally(agent: Agent, line: str) -> str | None:
    """The answer to a command or a refused line; None for a line that is meant for the model."""
    if len(line) > MAX_TURN_CHARS:
        return f"Not sent: a turn may hold {MAX_TURN_CHARS:,} characters at most."
    command, argument = [*line.split(maxsplit=1), ""][:2]
    if command.lower() in ("/facts", "/remember", "/forget"):
        try:
            return _edit_memory(agent, command.lower(), argument)
        except NrqError as error:
            return str(error)
    return HELP if re.fullmatch(r"/[a-zA-Z]+", line) else None


def _edit_memory(agent: Agent, command: str, argument: str) -> str:
    if not hasattr(agent, "list_facts"):
        raise NrqError("This model keeps no facts.")
    if command == "/remember":
        if not argument:
            raise NrqError("Say what to remember, as in: /remember I have two cats.")
        agent.add_fact(argument)
        return "Remembered."
    facts = agent.list_facts()
    if not facts:
        return "No facts yet."
    if command == "/forget":
        if argument not in map(str, range(1, len(facts) + 1)):
            raise NrqError(f"Give a number from 1 to {len(facts)}, as /facts lists them.")
        forgotten = facts[int(argument) - 1].text
        agent.forget_fact(int(argument))
        return f"Forgotten: {forgotten}"
    whose = {"partner": "you", "self": "model"}
    return "\n".join(f"{number}. ({whose[fact.speaker]}) {fact.text}" for number, fact in enumerate(facts, 1))
