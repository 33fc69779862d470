"""Named model sizes, and the recipes that train them."""

import keras

from keras_transformer.optimizers import Muon
from keras_transformer.options.model import PRESETS as PRESETS
from keras_transformer.options.model import ModelOptions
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
    "mini": _SHORT_RUN.replace(optimizer="muon", warmup_steps=100, weight_decay=0.1),
    "fine_tuning": _SHORT_RUN.replace(learning_rate=0.0001),
    "t5_fine_tuning": _SHORT_RUN.replace(learning_rate=0.001),  # T5's weights are larger than most.
}
_LORA_RATE_FACTOR = 10  # The update is a product of two matrices, of which one starts at zero.


def recipe_for(model: ModelOptions, is_fine_tuning: bool = False) -> Recipe:
    """The model's own recipe, unless that is one for a new model and this model is being fine-tuned."""
    is_new = not (is_fine_tuning or model.lora_rank)
    recipe = RECIPES[model.recipe if is_new or model.recipe.endswith("fine_tuning") else "fine_tuning"]
    if model.lora_rank and recipe.learning_rate:
        return recipe.replace(learning_rate=_LORA_RATE_FACTOR * recipe.learning_rate)
    return recipe
