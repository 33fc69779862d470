"""An editor and a type checker see the public API, and it agrees with the option classes."""

import ast
import dataclasses
import importlib
import inspect
import os
import re
import subprocess
import sys
import typing
from collections.abc import Sequence
from pathlib import Path

import keras
import pytest

import keras_transformer
from keras_transformer.files import StrPath
from keras_transformer.optimizers import Muon
from keras_transformer.options import corpora, keywords, model, search, training

ROOT = Path(__file__).parents[1]


def public_names():
    yield "Muon", Muon
    for name in keras_transformer.__all__:
        if not inspect.ismodule(module := getattr(keras_transformer, name)):
            yield name, getattr(keras_transformer, name)
            continue
        own = [
            key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
        ]
        yield from ((key, getattr(module, key)) for key in getattr(module, "__all__", own) if key[0] != "_")


def public_functions():
    """Each function, constructor and method that we wrote, apart from those that only Keras calls."""
    for name, value in PUBLIC.items():
        if not inspect.isclass(value):
            yield name, value
            continue
        for method, function in inspect.getmembers(value, inspect.isroutine):
            is_ours = (getattr(function, "__module__", None) or "").startswith("keras_transformer")
            if is_ours and method == "__init__":
                yield name, function
            elif is_ours and method[0] != "_" and method not in CALLED_BY_KERAS:
                yield f"{name}.{method}", function


CALLED_BY_KERAS = {"add_weight", "compute_output_shape", "compute_output_spec", "quantized_call"}
PUBLIC = dict(public_names())
FUNCTIONS = dict(public_functions())
# These take all of each group's options.
TAKES = {
    "MultiHeadAttention": [model.AttentionOptions],
    "FeedForward": [model.FeedForwardOptions],
    "Residual": [model.ResidualOptions],
    "SinusoidalPositions": [model.SinusoidOptions],
    "LearnedPositions": [model.LearnedPositionOptions],
    "TokenEmbedding": [model.EmbeddingOptions],
    "SinusoidalPositionalEmbedding": [model.SinusoidOptions, model.EmbeddingOptions],
    **{name: [model.BlockOptions] for name in ("EncoderBlock", "DecoderBlock")},
    **{name: [model.StackOptions] for name in ("Encoder", "Decoder")},
    **{name: [model.ModelOptions] for name in ("Transformer", "Transformer.from_preset")},
    "generate": [search.GenerationOptions],
    **{
        name: [search.SearchOptions]
        for name in (
            *("Translator", "Translator.translate", "Translator.translate_nbest", "Translator.score"),
            *("Translator.check", "Translator.attention", "evaluate", "compare_systems", "Checkpoints"),
            "translate_document",
        )
    },
    "Translator.load": [search.SearchOptions, corpora.TaskOptions],
    "Translator.export": [search.SearchOptions, search.ExportOptions],
    "import_pretrained": [search.SearchOptions, corpora.TaskOptions],
    "read_corpus": [corpora.LanguageOptions],
    "clean_corpus": [corpora.CleaningOptions],
    "make_dataset": [training.AugmentationOptions],
    "Validation": [training.StoppingOptions],
    "train": training.GROUPS.values(),
}
# An option holds its value in one plain form. A caller may also give it as one of these.
WIDER = {
    tuple[str, ...]: [Sequence[str]],
    str | None: [StrPath | None, Sequence[int | str] | None],
    list[str] | None: [Sequence[str] | None, keywords.CorpusPaths | None],
    list[dict] | None: [keywords.CorpusTables | None],
}


def unpacked(function):
    """The names and types in the `TypedDict` of a function's `**` parameter, or None if it is untyped."""
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            hint = typing.get_type_hints(function).get(parameter.name)
            is_typed = typing.get_origin(hint) is typing.Unpack
            return typing.get_type_hints(typing.get_args(hint)[0]) if is_typed else None
    return {}


def taken_by_keras(name):
    """The parameters of the Keras method to which a public function hands on its other keywords."""
    owner, _, method = name.partition(".")
    bases = getattr(PUBLIC[owner], "__mro__", ())
    if keras.Layer in bases:
        return set(inspect.signature(getattr(keras.Model, method, keras.Layer.__init__)).parameters)
    if keras.optimizers.Optimizer in bases:  # Its own signature is `*args, **kwargs`.
        return set(inspect.signature(keras.optimizers.Adam).parameters)
    return set()


def test_no_public_function_hides_its_keywords():
    hiding = [name for name, function in FUNCTIONS.items() if unpacked(function) is None]
    assert hiding == ["Transformer.export"]  # Its keywords are Keras's, and differ from format to format.


@pytest.mark.parametrize("name", sorted({*TAKES, *(name for name in FUNCTIONS if unpacked(FUNCTIONS[name]))}))
def test_a_signature_has_the_names_types_and_defaults_of_its_options(name):
    function = FUNCTIONS[name]
    fields = {field.name: field for group in TAKES.get(name, ()) for field in dataclasses.fields(group)}
    if name == "train":
        fields = {option: fields[option] for option in training.OPTIONS}
    assert unpacked(function).keys() <= fields.keys() | taken_by_keras(name)

    parameters, types = inspect.signature(function).parameters, typing.get_type_hints(function)
    types |= unpacked(function)
    for option, field in fields.items():
        assert option in types
        assert field.type is typing.Any or types[option] in (field.type, *WIDER.get(field.type, ())), option
        if option in parameters:
            is_required = field.default is dataclasses.MISSING
            assert parameters[option].default == (inspect.Parameter.empty if is_required else field.default)


def test_a_type_checker_sees_each_lazy_name_as_it_is_at_run_time():
    tree = ast.parse(Path(keras_transformer.__file__).read_text())
    (block,) = (
        node for node in tree.body if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    )
    seen = {
        alias.asname: getattr(importlib.import_module(node.module), alias.name)
        for node in block.body
        for alias in node.names
    }
    assert seen == {name: getattr(keras_transformer, name) for name in keras_transformer.__all__}


# Each mistake ends in the code of the error that mypy must report for it. No other line may have an error.
PROGRAM = """
import pathlib

import keras_transformer as kt
from keras_transformer import *

chosen: str = input()
path = pathlib.Path("a")
pairs = [("A dog.", "Ein Hund.")]

model = Transformer(8000, 2, 64, normalization=chosen, activation=abs, dtype="mixed_bfloat16", name="a")
Transformer.from_preset("tiny", 8000, num_layers=2, lora_rank=None)
layers.Encoder(2, 4, 64, normalization="rms", trainable=False)
layers.MultiHeadAttention(4, num_key_value_heads=2)
translator = Translator.load(path, target_language="de", glossary=path, rules=[])
texts: list[str] = translator.translate(["A dog."], beam_size=2, length_penalty=1, glossary={"dog": "Hund"})
translator.translate(texts, banned_words=["Katze"], shortlist=None)
translator.export(path, "litert", "int8", beam_size=1)
bleu: float = evaluate(translator, read_corpus(path, columns=[1, 2]), beam_size=1).bleu
train([path, "b"], path, valid=path, epochs=3, preset=chosen, exclude=[{"files": path}], freeze=["encoder"])
dataset = make_dataset(clean_corpus(pairs, min_score=-4), Tokenizer.train(pairs, 99), upper_case=0.1)
model.fit(dataset, epochs=2, callbacks=[callbacks.Checkpoints(path, every=5, beam_size=2)])
generate(model, [[1]], 5, temperature=0.8, seed=1)
translate_document(translator, path, path, target_language="de", beam_size=2)


class Shouting:
    def translate(self, texts: list[str]) -> list[str]:
        return [text.upper() for text in texts]


translate_document(Shouting(), path, path)

Transformer(8000, num_layer=2)  # call-arg
Transformer()  # call-arg
Transformer(8000, num_heads="4")  # arg-type
Transformer.from_preset("tiny", 8000, droput=0.1)  # call-arg
layers.Encoder(2, 4, 64, normalisation="rms")  # call-arg
layers.FeedForward(64, num_heads=4)  # call-arg
layers.Encodr(2, 4, 64)  # attr-defined
translator.translate(texts, beam_sise=2)  # call-arg
translator.translate(texts, beam_size=2.5)  # arg-type
translator.translate(texts)[0].translation  # attr-defined
Translator.load(path, language="de")  # call-arg
train(epoch=3)  # call-arg
train(path, path, epochs="3")  # arg-type
model.fit(dataset, epoch=3)  # call-arg
evaluate(translator, pairs, beams=2)  # call-arg
generate(model, [[1]], 5, top_n=3)  # call-arg
import_pretrained("google-t5/t5-small", language="de")  # call-arg
read_corpus(path, column=[1, 2])  # call-arg
make_dataset(pairs, translator.tokenizer, uppercase=0.1)  # call-arg
clean_corpus(pairs, max_ratio=3)  # call-arg
translate_document(translator, path, path, beams=2)  # call-arg
callbacks.Checkpoints(path, evry=5)  # call-arg
kt.Transformers  # attr-defined
"""
# These are mypy's defaults, except that it does not read the large libraries that no public type comes from.
CONFIGURATION = """
[mypy]
[mypy-torch.*,huggingface_hub.*,matplotlib.*,numpy.*,sacrebleu.*,ctranslate2.*,ai_edge_litert.*,pyarrow.*]
follow_imports = skip
follow_imports_for_stubs = True
"""


def test_mypy_reports_each_mistake_of_a_user_and_nothing_else(tmp_path, cache):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "mypy.ini").write_text(CONFIGURATION)
    # On PYTHONPATH, the package counts as an installed one, whose types mypy reads only if it has `py.typed`.
    result = subprocess.run(
        [sys.executable, "-m", "mypy", "--cache-dir", cache.mkdir("mypy"), "program.py"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=400,
    )
    reported = set(re.findall(r"^(\S+): error: .*\[([\w-]+)\]$", result.stdout, re.MULTILINE))
    lines = enumerate(PROGRAM.splitlines(), 1)
    expected = {(f"program.py:{number}", line.split("# ")[1]) for number, line in lines if "# " in line}
    assert reported == expected, result.stdout + result.stderr
