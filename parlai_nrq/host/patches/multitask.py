"""`--tasks-in-turn`: ParlAI can only draw tasks at random."""

from typing import Any

from parlai_nrq.errors import NrqError
from parlai_nrq.host.patches.wrapping import Function, around


def add_flag(train_model: Any) -> None:
    @around(train_model, "setup_args")
    def _(stock: Function, parser: Any = None) -> Any:
        parser = stock(parser)
        parser.add_argument_group("Multitask Arguments").add_argument(
            "--tasks-in-turn",
            type="bool",
            default=False,
            help="Draw from the tasks round-robin, equally many examples from each, instead of at random",
        )
        return parser


def take_tasks_in_turn(worlds: Any) -> None:
    """Episodes stay whole, so the next one comes from the task that has given the fewest examples."""

    @around(worlds.MultiWorld, "__init__")
    def _(
        stock: Function,
        world: Any,
        opt: dict,
        agents: Any = None,
        shared: Any = None,
        default_world: Any = None,
    ) -> None:
        if opt.get("tasks_in_turn") and opt.get("multitask_weights", [1]) != [1]:
            raise NrqError("--tasks-in-turn gives the tasks equal shares, so leave out --multitask-weights")
        stock(world, opt, agents, shared, default_world)
        # Each row of a batch starts at another task, so that every batch holds them all.
        first, count = (shared or {}).get("batchindex", 0), len(world.worlds)
        world.examples_given = {(first + step) % count: 0 for step in range(count)}

    @around(worlds.MultiWorld, "parley_init")
    def _(stock: Function, world: Any) -> None:
        if not (world.opt.get("tasks_in_turn") and world.should_shuffle):
            return stock(world)
        due = min(world.examples_given, key=world.examples_given.get)
        world.cum_task_weights = [task >= due for task in world.task_choices]  # all the weight on one task
        stock(world)
        world.examples_given[world.world_idx] += 1
