"""Where the recipe reads and writes, and how it calls ParlAI."""

import json
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from parlai_nrq.chats import Chat, read_chats

HERE = Path(__file__).parent
BASELINE = "zoo:nrq/chat_base/model"
CORPORA = (
    "msc",
    "blended_skill_talk",
    "empathetic_dialogues",
    "personachat",
    "synthetic_persona_chat",
    "wizard_of_internet",
    "wizard_of_wikipedia",
)


@dataclass(frozen=True)
class Run:
    data: Path
    """The public corpora: `chats/NAME.SPLIT.jsonl.gz`, `nrq_paper/` and `cases/`."""
    out: Path
    scale: float = 1.0
    """Multiplies every step count and sample size."""

    def corpus(self, name: str, split: str = "train") -> Path:
        return self.data / "chats" / f"{name}.{split}.jsonl.gz"

    def annotated(self, name: str) -> Path:
        """A training corpus with facts on every turn."""
        return self.out / "chats" / f"{name}.jsonl"

    def chats(self, name: str, split: str = "train") -> list[Chat]:
        return list(read_chats([self.corpus(name, split)]))

    def model(self, name: str) -> Path:
        return self.out / "models" / name / "model"

    def scaled(self, count: int) -> int:
        return max(2, round(count * self.scale))

    def save(self, name: str, result: Any) -> None:
        from parlai_nrq.files import atomic_write

        with atomic_write(self.out / "results" / f"{name}.json") as file:
            json.dump(result, file, indent=1)

    def train(self, name: str, steps: int, batch: int, flags: str, seed: int = 1) -> None:
        """A training run that resumes from its checkpoint, with a rate that warms up and falls to zero."""
        steps = self.scaled(steps)
        warm_up = min(10 if steps < 1000 else 50, steps // 2)
        parlai(
            f"train_model -mf {self.model(name)} --max-train-steps {steps} -bs {self.scaled(batch)} "
            f"--seed {seed} --lr-scheduler linear --warmup-updates {warm_up} "
            f"--log-every-n-steps 100 --short-final-eval true "
            f"--validation-max-exs {self.scaled(32)} {flags}"
        )


def parlai(arguments: str) -> None:
    print("parlai", arguments, flush=True)
    subprocess.run([sys.executable, "-m", "parlai_nrq.host", *shlex.split(arguments)], check=True)
