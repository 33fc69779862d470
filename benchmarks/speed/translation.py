"""The contests in translation. Settings are chosen on validation sentences, and timed on test sentences."""

import itertools
import os
import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import sacrebleu

from benchmarks.speed import workloads
from benchmarks.speed.contest import Contender, Rows, Settings, contest
from benchmarks.speed.workloads import Plan

CORES = len(os.sched_getaffinity(0))
BLEU_TOLERANCE = 0.2
LEAST_AGREEMENT = 0.99
# CTranslate2 can multiply through oneDNN or MKL, and picks by the processor's make, not always well.
BACKENDS = ({"CT2_USE_MKL": "1", "CT2_PACKED_GEMM": "1"}, {"CT2_USE_MKL": "0"})
ONE_THREAD_PER_OP = {"TF_NUM_INTRAOP_THREADS": "1"}  # TF Serving's --tensorflow_intra_op_parallelism=1.
ENGINES = {"keras": "Keras float32", "litert": "LiteRT int8", "ctranslate2": "CTranslate2 int8"}
BATCHES = {"tiny": (128, 64, 256), "t5": (16, 32, 8)}
# The settings among which equal quality is sought, from the least work to the most.
THEIR_SEARCHES = [{"beam_size": width} for width in (1, 2, 3, 4)]
MAPPED_SEARCHES = [{**search, "shortlisted": True} for search in THEIR_SEARCHES]
OUR_SEARCHES = [
    {"beam_size": 1, "shortlisted": True},
    {"beam_size": 1},
    {"beam_size": 2, "beam_margin": 1.0, "shortlisted": True},
    {"beam_size": 4, "shortlisted": True},
    {"beam_size": 4},
]


def latency(plan: Plan, model: str) -> Rows:
    """One sentence in each call, with beam 4 in int8."""
    work = {"count": plan.count(model) // 4, "one_by_one": True}
    likeliest_first = (1, CORES) if model == "tiny" else (CORES, 1)
    threads = [{"workers": 1, "threads": count, "batch": 1} for count in likeliest_first]
    ours = _ours(plan, model, "int8", **work)
    ours.run(part="validation")  # The peer warms up while it is tuned.
    return contest([ours, _theirs(plan, model, "int8", [threads], **work)], plan.rounds)


def translate(plan: Plan, model: str) -> Rows:
    """All the sentences in one call, with beam 4 and no approximation."""
    contenders = [_tuned_ours(plan, model, "int8"), _tuned_theirs(plan, model, "int8")]
    if model == "tiny":
        contenders += [
            _tuned_ours(plan, model, "float32"),
            _served(plan, model, {"beam_size": 4}),
            _tuned_theirs(plan, model, "float32"),
        ]
        ours, theirs = (contenders[index].run(beam_size=1)["done"] for index in (2, 4))
        if sum(map(str.__eq__, ours, theirs)) < LEAST_AGREEMENT * len(ours):
            raise SystemExit("The two engines translate differently, so their speeds cannot be compared.")
    return contest(contenders, plan.rounds)


def quality(plan: Plan, model: str) -> Rows:
    """Each side's fastest search in int8 whose BLEU is good enough. Each row keeps its whole curve."""
    bar, theirs = least_bleu(plan, model), _theirs(plan, model, "int8", [])
    mapped = _untuned(plan, model, "int8", theirs.environment)
    mapped.name = f"With our shortlist, {mapped.name}"
    contenders = [_ours(plan, model, "int8"), theirs, mapped]
    curves = _curves(plan, contenders, [OUR_SEARCHES, THEIR_SEARCHES, MAPPED_SEARCHES])
    for contender, curve in zip(contenders, curves, strict=True):
        contender.settings |= _settings(plan, contender, _fastest_search(curve, bar))
        contender.tune(
            _our_choices(model) if contender is contenders[0] else _their_choices(model), part="validation"
        )
    rows = contest(contenders, plan.rounds)
    return [{**row, "curve": curve, "least_bleu": bar} for row, curve in zip(rows, curves, strict=True)]


def savedmodel(plan: Plan, model: str) -> Rows:
    """The same for the portable export, against CTranslate2 in float32.

    An export takes minutes, so our search is chosen with the Keras model, which runs the same graph.
    """
    bar, sides = least_bleu(plan, model), [_ours(plan, model, "float32"), _untuned(plan, model, "float32")]
    # A narrower beam is always faster, but a shortlist with a wider one may beat it.
    candidates = list(itertools.islice(_good_searches(plan, sides[0], OUR_SEARCHES, bar), 2))
    ours = _fastest_search(_curves(plan, sides[:1], [candidates])[0], bar)
    theirs = next(_good_searches(plan, sides[1], THEIR_SEARCHES, bar))
    for side in sides:
        side.close()
    return contest([_served(plan, model, ours), _tuned_theirs(plan, model, "float32", **theirs)], plan.rounds)


def defaults(plan: Plan, text: str) -> Rows:
    """t5-small in each engine with default settings, and in the same process with the text handling off.

    Retries cost a small request more, so a round has more sentences than in the other parts. Nothing of ours
    is tuned. On news, CTranslate2 also runs alone, with its best settings.
    """
    work = {**_work(plan, "t5"), "count": 2 * plan.sentences}
    if text == "godot":
        plan.prepare("interface_strings", godot=plan.godot)
        work["model"] = "godot"
    contenders: list[Contender] = []
    for engine in plan.engines:
        path = plan.prepare("export", model="t5", format="folder" if engine == "keras" else engine)
        bare = Contender(f"our {ENGINES[engine]} without text handling", "ours.translate", path=path, **work)
        full = bare.variant(f"our {ENGINES[engine]} by default", **workloads.DEFAULT_TEXT)
        full.run(count=plan.sentences // 2)  # This round traces.
        contenders += [bare, full]
    if text == "news" and "ctranslate2" in plan.engines:
        contenders.append(alone := _tuned_theirs(plan, "t5", "int8"))
        alone.settings["count"] = work["count"]
    return contest(contenders, plan.rounds)


def export_all(plan: Plan) -> None:
    """An export keeps only one core busy, so those that are sure to be needed are made side by side."""
    _work(plan, "t5"), _work(plan, "tiny")

    def shortlisted() -> None:
        for format in ("litert", "folder"):
            plan.prepare("export", model="t5", format=format, **_shortlist(plan, "t5"))
        plan.prepare("export", model="t5", format="ctranslate2")

    def whole() -> None:
        plan.prepare("export", model="tiny", format="savedmodel", beam_size=4)
        for model in ("t5", "tiny"):
            plan.prepare("export", model=model, format="litert")

    plan.prepare("export", model="t5", format="folder")  # It downloads the model for the others.
    with ThreadPoolExecutor() as pool:
        for job in [pool.submit(shortlisted), pool.submit(whole)]:
            job.result()


def least_bleu(plan: Plan, model: str) -> float:
    """Both sides must come close to the lower of their two scores in float32 with beam 4."""
    scores = []
    for contender in (_ours(plan, model, "float32"), _untuned(plan, model, "float32")):
        scores.append(_bleu(plan, contender, {"beam_size": 4}))
        contender.close()
    return min(scores) - BLEU_TOLERANCE


def _curves(plan: Plan, contenders: list[Contender], searches: list[list[Settings]]) -> list[Rows]:
    """For each contender, the BLEU and the median speed of each of its searches, which are timed in turn."""
    curves = [
        [{"search": search, "bleu": _bleu(plan, contender, search), "rates": []} for search in own]
        for contender, own in zip(contenders, searches, strict=True)
    ]
    for _ in range(plan.rounds):
        for contender, curve in zip(contenders, curves, strict=True):
            for point in curve:
                reply = contender.run(part="validation", **_settings(plan, contender, point["search"]))
                point["rates"].append(reply["rate"])
                point["rate"] = statistics.median(point["rates"])
    return curves


def _good_searches(plan: Plan, side: Contender, searches: list[Settings], bar: float) -> Iterator[Settings]:
    return (search for search in searches if _bleu(plan, side, search) >= bar)


def _fastest_search(curve: Rows, bar: float) -> Settings:
    """If no search is of equal quality, the best one stands in."""
    good = [point for point in curve if point["bleu"] >= bar] or [max(curve, key=lambda point: point["bleu"])]
    return max(good, key=lambda point: point["rate"])["search"]


def _bleu(plan: Plan, contender: Contender, search: Settings) -> float:
    """The score on the validation sentences. The translations are kept in the folder."""
    model, count = contender.settings["model"], plan.validation
    translations = plan.remembered(
        workloads.label(contender.name.rpartition(", ")[2], count, **search),
        lambda: contender.run(part="validation", count=count, **_settings(plan, contender, search))["done"],
    )
    references = [target for _, target in workloads.pairs(plan.folder, model, "validation", count)]
    return sacrebleu.corpus_bleu(translations, [references]).score


def _settings(plan: Plan, contender: Contender, search: Settings) -> Settings:
    """A search with a shortlist needs a model that has it."""
    if not search.get("shortlisted"):
        return search
    model, list_of = contender.settings["model"], _shortlist(plan, contender.settings["model"])
    if "CTranslate2" in contender.name:
        return {**search, "path": plan.prepare("their_t5", precision="int8", **list_of)}
    format = "litert" if "LiteRT" in contender.name else "folder"
    return {**search, "path": plan.prepare("export", model=model, format=format, **list_of)}


def _shortlist(plan: Plan, model: str) -> Settings:
    """It is learnt from the validation sentences on which BLEU is not measured."""
    return {"shortlist": Path(plan.prepare("shortlist", model=model, skipped=plan.validation)).name}


def _work(plan: Plan, model: str) -> Settings:
    plan.prepare("sentences", model=model, multi30k=plan.multi30k, news=plan.news)
    return {"folder": plan.folder, "model": model, "part": "test", "count": plan.count(model), "beam_size": 4}


def _ours(plan: Plan, model: str, precision: str, **settings: Any) -> Contender:
    """LiteRT in int8, or the Keras model in float32."""
    path = plan.prepare("export", model=model, format="litert" if precision == "int8" else "folder")
    name = "our LiteRT int8" if precision == "int8" else "our Keras float32"
    return Contender(name, "ours.translate", path=path, **{**_work(plan, model), **settings})


def _served(plan: Plan, model: str, search: Settings) -> Contender:
    options = {name: value for name, value in search.items() if name != "shortlisted"}
    options |= _shortlist(plan, model) if search.get("shortlisted") else {}
    path = plan.prepare("export", model=model, format="savedmodel", **options)
    work = {**_work(plan, model), **search}
    contender = Contender("our SavedModel", "ours.saved_model", ONE_THREAD_PER_OP, path=path, **work)
    contender.run(part="validation")  # Every other contender warms up while it is tuned.
    return contender


def _untuned(
    plan: Plan, model: str, precision: str, backend: Settings | None = None, **settings: Any
) -> Contender:
    if model == "t5":
        path = plan.prepare("their_t5", precision=precision)
    else:
        path = plan.prepare("export", model=model, format="ctranslate2", precision=precision)
    work = {**_work(plan, model), **_first_layout(model), **settings}
    return Contender(f"CTranslate2 {precision}", "ctranslate.translate", backend, path=path, **work)


def _theirs(plan: Plan, model: str, precision: str, choices: list, **settings: Any) -> Contender:
    """CTranslate2 with the faster matrix library, and then with the best of `choices`.

    The folder keeps both results, so the parts that share a setting search for it only once.
    """
    first = {name: value for alternatives in choices for name, value in alternatives[0].items()}

    def rate_with(backend: Settings) -> float:
        contender = _untuned(plan, model, precision, backend, **first, **settings)
        rate = contender.best_rate(
            part="validation", count=contender.settings["count"] // 4 or 1
        )  # It may crawl.
        contender.close()
        return rate

    def best_choices() -> Settings:
        contender.tune(choices, part="validation")
        return {name: contender.settings[name] for name in first}

    work = model, precision, CORES, plan.sentences
    is_single = settings.get("one_by_one", False)
    backend = plan.remembered(
        workloads.label("backend", *work, is_single), lambda: max(BACKENDS, key=rate_with)
    )
    contender = _untuned(plan, model, precision, backend, **first, **settings)
    contender.run(part="validation", count=contender.settings["count"] // 4 or 1)  # It gets its memory.
    contender.settings |= plan.remembered(workloads.label("tuned", *work, *first, **settings), best_choices)
    return contender


def _tuned_ours(plan: Plan, model: str, precision: str) -> Contender:
    contender = _ours(plan, model, precision)
    contender.tune(_our_choices(model), part="validation")
    return contender


def _tuned_theirs(plan: Plan, model: str, precision: str, **search: Any) -> Contender:
    return _theirs(plan, model, precision, _their_choices(model), **search)


def _our_choices(model: str) -> list[list[Settings]]:
    """Our threads follow from the machine, so only our batch size is tuned."""
    return [[{"batch_size": size} for size in (None, BATCHES[model][0])]]


def _their_choices(model: str) -> list[list[Settings]]:
    layouts = [{"workers": CORES, "threads": 1}, {"workers": 1, "threads": CORES}]
    return [layouts, [{"batch": size} for size in BATCHES[model]]]


def _first_layout(model: str) -> Settings:
    return {name: value for first, *_ in _their_choices(model) for name, value in first.items()}
