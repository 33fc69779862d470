"""All that this package knows about what its earlier releases stored.

Each function takes values as they were read from a file, and returns them as today's code would have written
them. The code that loads a format calls its function first, and has no branch for an older version. A change
to a format, or to the default of a stored option, adds its step here. `tests/released/` holds files from
every release.

This module stands below `storage/`, because the tokenizer and the token cache need it too.
"""

import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from keras_transformer.errors import is_number
from keras_transformer.options.corpora import task_of_prefix
from keras_transformer.options.model import ModelOptions
from keras_transformer.options.search import SearchOptions

Fields = Mapping[str, Any]

_NAMES_ANOTHER_TASK = re.compile(
    "(?i)summar|tl;?dr|headline|title|question|answer|^qa?:|paraphras|simplif|grammar|correct|classif|sentiment|generat"
)


def upgrade_tokenizer(fields: Fields, files: Mapping[str, bytes]) -> dict[str, Any]:
    """`tokenizer.json`. Version 1 had no task prefixes, and version 2 no target token or added characters.

    Neither listed a Marian model's tags as its tasks. Such a model ran without a tag, and may have been
    fine-tuned so. It therefore gets the empty prefix, which leaves the tag to the user.
    """
    upgraded = {"prefix": None, "task_prefixes": [], "target_token": None, "added_characters": [], **fields}
    if fields["format_version"] < 3:
        tags = re.findall(r'"(>>([\w-]+)<<)"', files.get("mapping.json", b"").decode(errors="replace"))
        if tags:
            upgraded["task_prefixes"] = [("", language, tag) for tag, language in tags]
            upgraded["prefix"] = upgraded["prefix"] or ""
    return upgraded


def upgrade_model(fields: Fields) -> dict[str, Any]:
    """`model.json`, in a model folder or an export. Version 1 had no subclasses and no ensembles."""
    return {"model_class": None, "custom_layers": [], "cannot_be_rebuilt": None, "others": [], **fields}


def upgrade_search_options(
    values: Fields, prefix: str | None, listed: Sequence[str], is_t5: bool
) -> dict[str, Any]:
    """The search options that are stored with a model, whose tokenizer has `prefix` and lists others.

    They once had no task, so the prefix decides it. For any model but a T5, a prefix may be a mere label, and
    counts only if it names another task. Options that only a translation can obey also settle the matter.

    They had no upper limits either, so a number above today's limit is lowered to that limit.
    """
    is_protected = any(values.get(name) for name in ("glossary", "protected_patterns", "join_lines"))
    may_be_text = not is_protected and (is_t5 or _NAMES_ANOTHER_TASK.search(prefix or ""))
    upgraded = {"task": task_of_prefix(prefix, listed) if may_be_text else "translation", **values}
    for name, option in SearchOptions.declared().items():
        if option.bounds and is_number(values.get(name)):
            upgraded[name] = min(values[name], option.bounds[1])
    return upgraded


def upgrade_ctranslate2(files: Mapping[str, bytes], is_t5: bool) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The fields and the files of a CTranslate2 export from before `ctranslate2.json`.

    Its sizes are read from the weights. Of the search options it kept only the shortlist, as the first line
    of `vmap.txt`, and a T5 gets the length penalty that every import of one had. It gave the attention of
    the last layer's first head, which places tags badly, so it is set to give what today's exports give.
    """
    weights = bytearray(files["model.bin"])
    variables = {name: (shape, start) for name, shape, start in _ctranslate2_variables(weights)}
    tables = [shape[0] for name, (shape, _) in variables.items() if name.endswith("/encodings")]
    # Each of these matrices projects to the queries, the keys and the values of one layer.
    pattern = r"decoder/layer_\d+/self_attention/linear_0/weight"
    widths = [shape[0] for name, (shape, _) in variables.items() if re.fullmatch(pattern, name)]
    for name, value in ctranslate2_alignment(len(widths)).items():
        struct.pack_into("h", weights, variables[f"decoder/{name}"][1], value)

    search: dict[str, Any] = {"length_penalty": 0.8} if is_t5 else {}
    if "vmap.txt" in files:
        search["shortlist"] = files["vmap.txt"].decode().partition("\n")[0].split()
    fields = {"positions": min(tables, default=None), "cache_bytes_per_token": 4 * sum(widths) * 2 // 3}
    return {**fields, "search": search}, {**files, "model.bin": bytes(weights)}


def ctranslate2_alignment(decoder_layers: int) -> dict[str, int]:
    """Which attention a CTranslate2 model gives: that of one layer, where 0 asks for the mean of its heads.

    In t5-small, this layer agrees best with the mean of the upper ones, by which other engines place tags.
    """
    return {"alignment_layer": 2 * decoder_layers // 3, "alignment_heads": 0}


def _ctranslate2_variables(content: bytearray) -> Iterator[tuple[str, tuple[int, ...], int]]:
    """The name and the shape of each variable in `model.bin`, and where its values start."""
    place = 0

    def read(layout: str) -> tuple[Any, ...]:
        nonlocal place
        values = struct.unpack_from(f"={layout}", content, place)
        place += struct.calcsize(f"={layout}")
        return values

    _, name_size = read("IH")
    *_, count = read(f"{name_size}sII")
    for _ in range(count):
        name, rank = read(f"{read('H')[0]}sB")
        *shape, _, size = read(f"{rank}IBI")
        yield name.decode().rstrip("\0"), tuple(shape), place
        place += size
    for _ in range(2 * read("I")[0]):  # The file ends with pairs of names, unless it was cut short.
        read(f"{read('H')[0]}s")


def upgrade_token_cache(fields: Fields) -> dict[str, Any]:
    """`tokens.json`. The first release wrote no checksums, and did not give its corpus readers a version.

    A run whose tokens came from earlier readers than today's resumes on those tokens, since its files may
    now give other pairs.
    """
    return {"checksums": None, "readers": 1, **fields}


def upgrade_run_options(values: Fields) -> dict[str, Any]:
    """`resolved.toml`. A run that names no `row_widths` has one, whatever would be picked for it today."""
    return {"row_widths": 1, **values}


def upgrade_run_identity(identity: Fields) -> dict[str, Any]:
    """The identity in a checkpoint's record. An option of the model that came later takes its default."""
    architecture = ModelOptions(**ModelOptions.among(identity["architecture"]))
    return {**identity, "architecture": architecture.spelled_out().values()}
