"""Matching the languages that users name to the codes that models use."""

import pytest

from keras_transformer.convert.tasks import (
    closest_language,
    closest_target,
    is_single_language,
    opus_model_for,
)
from keras_transformer.options.corpora import TaskOptions

OPUS_TAGS = ["mol", "ron", "pob", "por", "cmn_Hant", "cmn", "cmn_Hans", "srp_Latn", "srp_Cyrl", "fr_CA", "fr"]


def nllb_codes():
    from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES

    return FAIRSEQ_LANGUAGE_CODES


def m2m_codes():
    from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES

    return FAIRSEQ_LANGUAGE_CODES["m2m100"]


@pytest.mark.parametrize(
    ("offered", "expected"),
    [
        (
            nllb_codes,
            "de deu_Latn, German deu_Latn, pt-BR por_Latn, zh zho_Hans, zh_TW zho_Hant, ar arb_Arab, "
            "fa pes_Arab, fa-AF prs_Arab, no nob_Latn, nn nno_Latn, ms zsm_Latn, tl tgl_Latn, ps pbt_Arab, "
            "ks-Deva kas_Deva, sr srp_Cyrl, sr-Latn None, tlh None, tw twi_Latn, ak aka_Latn",
        ),
        (m2m_codes, "pt-BR pt, deu de, nb no, fil tl, nso ns, zh-CN zh, Japanese ja, eo None"),
        (
            lambda: OPUS_TAGS,
            "ro ron, ro-MD mol, pt por, pt-BR pob, zh cmn_Hans, zh-HK cmn_Hant, sr srp_Cyrl, "
            "sr@latin srp_Latn, fr-BE fr, fr-CA fr_CA, de None",
        ),
        (lambda: ["zh", "zh_cn", "zh_tw"], "zh zh, zh-Hans zh, zh-CN zh_cn, zh-Hant zh_tw, zh-HK zh_tw"),
    ],
    ids=["nllb", "m2m100", "opus", "opus-regions"],
)
def test_an_ordinary_code_finds_the_models_own(offered, expected):
    pairs = dict(map(str.split, expected.split(",")))
    assert {asked: str(closest_language(asked, offered())) for asked in pairs} == pairs
    assert [closest_language(code, offered()) for code in offered()] == offered()


def test_a_plain_code_reads_any_script_but_writes_only_its_usual_one():
    for asked, code in {"zh_TW": "zh", "zh-Hant": "zh", "sr@latin": "sr", "uz-Cyrl": "uz"}.items():
        assert (closest_language(asked, m2m_codes()), closest_target(asked, m2m_codes())) == (code, None)
    assert [closest_target(asked, m2m_codes()) for asked in ("zh-CN", "sr-Cyrl", "pt-BR")] == [
        "zh",
        "sr",
        "pt",
    ]
    assert closest_target("zh-TW", [""]) == ""
    assert [closest_target(code, nllb_codes()) for code in nllb_codes()] == nllb_codes()


def test_an_uncommon_language_is_not_taken_for_a_group():
    assert all(
        map(is_single_language, ["de", "eng", "German", "pt-BR", "sr@latin", "bcl", "ilo", "tpi", "tw"])
    )
    assert not any(map(is_single_language, ["", "ROMANCE", "gem", "mul", "sh", "ces+slk", "en_el_es_fi"]))


def test_the_opus_model_has_the_code_that_opus_uses():
    for asked, code in {
        "pt-BR": "pt",
        "Filipino": "tl",
        "sr@latin": "sr",
        "bcl": "bcl",
        "swc": "swc",
    }.items():
        task = TaskOptions(source_language="eng", target_language=asked)
        assert opus_model_for(task) == f"Helsinki-NLP/opus-mt-en-{code}"


def test_every_language_of_m2m100_that_nllb_has_too_is_found_there():
    assert [code for code in m2m_codes() if not closest_language(code, nllb_codes())] == ["br", "fy"]
