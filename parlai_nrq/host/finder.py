"""The import hook: serves our modules under ParlAI's names, and patches ParlAI's modules as they load."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType

from parlai_nrq.host.patches import PATCHES, STAND_INS


def is_ours(kind: str, name: str | None) -> bool:
    """Whether `name` is one of our "tasks", "worlds", "agents" or "scripts". Does not import it."""
    return bool(name and name.isidentifier() and importlib.util.find_spec(f"parlai_nrq.{kind}.{name}"))


class PluginFinder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in PATCHES or name in STAND_INS:
            spec = PathFinder.find_spec(name, path)
            if spec and spec.origin:
                spec.loader = _PatchingLoader(name, spec.origin)
            return spec
        match name.split("."):
            case ["parlai", "tasks", task] if is_ours("tasks", task) or is_ours("worlds", task):
                return ModuleSpec(name, None, is_package=True)
            case ["parlai", "tasks", task, "agents"] if is_ours("tasks", task):
                return ModuleSpec(name, _AliasLoader(name, f"parlai_nrq.tasks.{task}"))
            case ["parlai", "tasks", task, "worlds"] if is_ours("worlds", task):
                return ModuleSpec(name, _AliasLoader(name, f"parlai_nrq.worlds.{task}"))
            case ["parlai", "agents", agent] if _is_only_ours(agent, name, path):
                return ModuleSpec(name, None, is_package=True)
            # Not parlai.agents.X.agents: ParlAI swallows the import errors of that name.
            case ["parlai", "agents", agent, module] if (
                module == agent and is_ours("agents", agent) and not path
            ):
                return ModuleSpec(name, _AliasLoader(name, f"parlai_nrq.agents.{agent}"))
        return None


def _is_only_ours(agent: str, name: str, path: Sequence[str] | None) -> bool:
    # A helper module in our agents/ must not hide a stock agent of the same name.
    return is_ours("agents", agent) and PathFinder.find_spec(name, path) is None


class _AliasLoader(SourceFileLoader):
    """Makes a ParlAI name stand for our module `path`."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[self.name] = importlib.import_module(self.path)


@contextmanager
def _standing_in(name: str, stand_in: str) -> Iterator[None]:
    """Inside the block, and only there, importing `name` gives the module `stand_in`."""
    real = sys.modules.get(name)
    sys.modules[name] = importlib.import_module(stand_in)
    try:
        yield
    finally:
        del sys.modules[name]
        if real:
            sys.modules[name] = real


class _PatchingLoader(SourceFileLoader):
    """Patches a module before anything else can take a name from it."""

    def exec_module(self, module: ModuleType) -> None:
        with _standing_in(*STAND_INS[self.name]) if self.name in STAND_INS else nullcontext():
            SourceFileLoader(self.name, self.path).exec_module(module)
        for patch in PATCHES.get(self.name, ()):
            file, function = patch.split(".")
            getattr(importlib.import_module(f"parlai_nrq.host.patches.{file}"), function)(module)

    def get_code(self, fullname: str) -> CodeType | None:
        """Called by `python -m parlai.scripts.X` alone, which would otherwise run X unpatched."""
        package, _, command = fullname.rpartition(".")
        if package != "parlai.scripts":
            return super().get_code(fullname)
        launch = f"import sys, parlai_nrq.host.command as c; c.main([{command!r}, *sys.argv[1:]])"
        return compile(f"if __name__ == '__main__': {launch}", self.path, "exec")
