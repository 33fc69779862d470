"""Named model sizes, and the recipes that train them."""

import dataclasses
from typing import Any

import keras

from keras_transformer.errors import require
from keras_transformer.optimizers import Muon
from keras_transformer.schedules import FittedSchedule, InverseSquareRoot

OPTIMIZERS = ("adam", "muon")
SCHEDULES = ("inverse_square_root", "warmup_hold_decay")


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How to train. The defaults are the paper's (section 5.3)."""

    optimizer: str = "adam"  # "muon" is Muon for the blocks' matrices and Adam for the rest.
    schedule: str = "inverse_square_root"
    learning_rate: float | None = None  # The peak. None means the paper's, which depends on the width.
    warmup_steps: int = 4000
    weight_decay: float | None = None
    clip_norm: float | None = None

    def __post_init__(self) -> None:
        require(self.optimizer in OPTIMIZERS, "optimizer", f"in {OPTIMIZERS}", self.optimizer)
        require(self.schedule in SCHEDULES, "schedule", f"in {SCHEDULES}", self.schedule)

    def make_optimizer(self, hidden_dim: int) -> keras.optimizers.Optimizer:
        peak_rate = self.learning_rate or (hidden_dim * self.warmup_steps) ** -0.5
        schedule = InverseSquareRoot if self.schedule == "inverse_square_root" else FittedSchedule
        options = {
            "learning_rate": schedule(peak_rate, self.warmup_steps),
            "weight_decay": self.weight_decay or None,
            "global_clipnorm": self.clip_norm or None,
        }
        if self.optimizer == "muon":
            return Muon(**options)
        return keras.optimizers.Adam(beta_1=0.9, beta_2=0.98, epsilon=1e-9, **options)


RECIPES = {
    "paper": Recipe(),
    "small_corpus": Recipe("muon", "warmup_hold_decay", None, 300, weight_decay=0.05, clip_norm=1.0),
    "fine_tuning": Recipe("adam", "warmup_hold_decay", 0.0001, 300, clip_norm=1.0),
}

PRESETS: dict[str, dict[str, Any]] = {
    "base": {},
    "big": {"hidden_dim": 1024, "num_heads": 16, "intermediate_dim": 4096, "dropout": 0.3},
    "small": {"num_heads": 4, "intermediate_dim": 1024, "dropout": 0.3, "recipe": "small_corpus"},
    "tiny": {
        "num_layers": 4,
        "hidden_dim": 128,
        "num_heads": 4,
        "intermediate_dim": 256,
        "normalize_first": True,
        "recipe": "small_corpus",
    },
}
