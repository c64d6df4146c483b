"""self_chat and interactive."""

from typing import Any

from parlai_nrq.host.patches.wrapping import Function, around


def _world_class(opt: dict, kind: str) -> Any:
    from parlai.core.loader import load_world_module

    return load_world_module(opt["task"], **{kind: opt[kind]}) if opt.get(kind) else None


def let_world_run_self_chat(script: Any) -> None:
    """The stock loop takes one chat at a time, saves only at the end, and does not seed torch.

    A world class with `run_self_chat(opt)` replaces the loop.
    """

    @around(script, "self_chat")
    def _(stock: Function, opt: dict) -> Any:
        from parlai_nrq.host.seeding import seed_everything

        seed_everything(opt["seed"])
        return getattr(_world_class(opt, "selfchat_task"), "run_self_chat", stock)(opt)


def let_world_run_interactive(script: Any) -> None:
    """The stock loop saves only at the end. A world class with `run_interactive(opt)` replaces it."""

    @around(script, "interactive")
    def _(stock: Function, opt: dict) -> Any:
        return getattr(_world_class(opt, "interactive_task"), "run_interactive", stock)(opt)


def read_lines_as_typed(local_human: Any) -> None:
    """A blank line crashes the model, and [DONE] or [EXIT] in the middle of a sentence ends the chat."""

    @around(local_human.LocalHumanAgent, "act")
    def _(stock: Function, human: Any) -> Any:
        text = ""
        while not text:
            try:
                text = input(local_human.colorize("Enter Your Message:", "text") + " ")
            except (EOFError, KeyboardInterrupt):
                human.finished = True
                return {"episode_done": True}
            text = text.removeprefix("\ufeff").replace("\\n", "\n").strip()
        if text in ("[DONE]", "[EXIT]"):
            human.finished = text == "[EXIT]"
            raise StopIteration  # ParlAI's signal to end the chat
        return local_human.Message(
            id=human.getID(),
            text=text,
            episode_done=human.opt.get("single_turn", False),
            label_candidates=human.fixedCands_txt,
        )
