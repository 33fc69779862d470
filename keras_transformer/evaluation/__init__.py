"""How good translations are, by sacreBLEU's metrics, and which of several systems is better."""

from keras_transformer.evaluation.comparison import Comparison, compare_systems
from keras_transformer.evaluation.scoring import Evaluation, compare, evaluate, translate_segments

__all__ = ["Comparison", "Evaluation", "compare", "compare_systems", "evaluate", "translate_segments"]
