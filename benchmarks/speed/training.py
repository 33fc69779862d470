"""The contests in training."""

from benchmarks.speed.contest import Contender, Rows, contest
from benchmarks.speed.workloads import Plan

_STEPS = {"tiny": 12, "base": 2}


def train(plan: Plan, size: str) -> Rows:
    plan.prepare("training_corpus", multi30k=plan.multi30k)
    work = {"folder": plan.folder, "size": size, "steps": _STEPS[size]}
    contenders = [
        Contender("ours", "ours.train", **work),
        Contender("PyTorch eager", "pytorch.train", **work, compiled=False),
        Contender("PyTorch compiled", "pytorch.train", **work, compiled=True),
    ]
    if size == "tiny":
        contenders += [
            Contender("our default recipe (Muon)", "ours.train", **work, recipe="small_corpus"),
            Contender("stock Keras graph", "stock_keras.train", **work, use_xla=False),
            Contender("stock Keras XLA", "stock_keras.train", **work, use_xla=True),
        ]
    for contender in contenders:  # This round traces and compiles.
        contender.run()
    return contest(contenders, plan.rounds)
