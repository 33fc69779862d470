"""Named model sizes, and the recipes that train them."""

import keras

from keras_transformer.optimizers import Muon
from keras_transformer.options.model import PRESETS as PRESETS
from keras_transformer.options.training import OptimizerOptions
from keras_transformer.schedules import FittedSchedule, InverseSquareRoot


class Recipe(OptimizerOptions):
    """An optimizer and its schedule. The defaults are the paper's (section 5.3)."""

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


_SHORT_RUN = Recipe(schedule="warmup_hold_decay", warmup_steps=300, clip_norm=1.0)
RECIPES = {
    "paper": Recipe(),
    "small_corpus": _SHORT_RUN.replace(optimizer="muon", weight_decay=0.05),
    "fine_tuning": _SHORT_RUN.replace(learning_rate=0.0001),
}
