"""Recognising languages by code or name, and finding the two that a user asks for."""

import re
import unicodedata
from collections.abc import Sequence

from keras_transformer.errors import InputError

# A language's shortest ISO 639 code, then its other codes and names.
_LANGUAGES = """
af afr afrikaans, am amh amharic, ar ara arb arabic العربية, as asm assamese, az aze azerbaijani,
be bel belarusian, bg bul bulgarian български, bn ben bengali bangla, bo bod tibetan, br bre breton,
bs bos bosnian, ca cat catalan català, ceb cebuano, cs ces cze czech čeština, cy cym welsh cymraeg,
da dan danish dansk, de deu ger german deutsch allemand alemán 德语, el ell gre greek ελληνικά,
en eng english englisch anglais inglés inglese английский 英语 英文 英語 영어, eo epo esperanto,
es spa spanish español spanisch espagnol, et est estonian eesti, eu eus basque euskara,
fa fas per pes persian farsi فارسی, fi fin finnish suomi, fo fao faroese,
fr fra fre french français französisch francés 法语, fy fry frisian, ga gle irish gaeilge, gd gla gaelic,
gl glg galician galego, gn grn guarani, gu guj gujarati, ha hau hausa, he heb iw hebrew עברית,
hi hin hindi हिन्दी हिंदी, hr hrv croatian hrvatski, ht hat haitian, hu hun hungarian magyar,
hy hye armenian, id ind indonesian, ig ibo igbo, is isl icelandic íslenska,
it ita italian italiano italienisch italien, ja jpn jp japanese 日本語 日语, jv jav javanese,
ka kat georgian, kab kabyle, kk kaz kazakh, km khm khmer, kn kan kannada, ko kor korean 한국어,
ku kur kurdish, ky kir kyrgyz, la lat latin, lb ltz luxembourgish, lg lug luganda, ln lin lingala, lo lao,
lt lit lithuanian lietuvių, lv lav latvian latviešu, mg mlg malagasy, mi mri maori, mk mkd macedonian,
ml mal malayalam, mn mon mongolian, mr mar marathi, ms msa zsm malay, mt mlt maltese, my mya burmese,
ne nep nepali, nl nld dut dutch nederlands, nn nno nynorsk, no nb nor nob norwegian norsk bokmål,
ny nya chichewa, oc oci occitan, om orm oromo, or ori odia, pa pan punjabi, pl pol polish polski,
ps pus pashto, pt por portuguese português, qu que quechua, ro ron rum romanian română,
ru rus russian русский russisch, rw kin kinyarwanda, sa san sanskrit, sd snd sindhi, si sin sinhala,
sk slk slovak slovenčina, sl slv slovenian slovene, sm smo samoan, sn sna shona, so som somali,
sq sqi albanian shqip, sr srp serbian српски, st sot sesotho, su sun sundanese, sv swe swedish svenska,
sw swa swh swahili kiswahili, ta tam tamil, te tel telugu, tg tgk tajik, th tha thai ไทย,
ti tir tigrinya, tk tuk turkmen, tl tgl fil tagalog filipino, tn tsn tswana, tr tur turkish türkçe,
tt tat tatar, ug uig uyghur, uk ukr ukrainian українська, ur urd urdu, uz uzb uzbek,
vi vie vietnamese, wo wol wolof, xh xho xhosa, yi yid yiddish, yo yor yoruba, yue cantonese,
zh zho chi cmn chinese mandarin 中文 汉语 中国語, zu zul zulu
"""
_CODES = {name: entry.split()[0] for entry in _LANGUAGES.split(",") for name in entry.split()}
_TAG = re.compile(r"([^-_()\s]+)((?:[-_][a-z\d]{2,4})*)(?:\s*\(([^()]+)\))?")


def language_tag(name: str) -> str | None:
    """Give `en` for `English` or `eng`, `en-us` for `en_US` or `English (US)`, and None for other text."""
    match = _TAG.fullmatch(fold(name))
    if not match or match[1] not in _CODES:
        return None
    return _CODES[match[1]] + match[2].replace("_", "-") + (f"-{match[3]}" if match[3] else "")


def tag_or_name(name: str) -> str:
    """Give a form in which two spellings of a language are equal, also for one that is not in the table."""
    return language_tag(name) or fold(name).replace("_", "-")


def is_same_language(first: str, second: str) -> bool:
    """Whether two codes or names mean one language, in whatever regions."""
    return _primary(tag_or_name(first)) == _primary(tag_or_name(second))


def fold(name: str) -> str:
    """Drop what makes no difference to a name: letter case, letter width and the space around it."""
    return unicodedata.normalize("NFKC", name).strip().lower()


def choose_languages(
    tags: Sequence[str], source: str | None, target: str | None, place: str, usual_source: str | None = None
) -> tuple[list[str], list[str]]:
    """Split the `tags` of a file into those that serve as the source and those that serve as the target.

    A side that the user did not name is filled in if only one language is left for it. With two
    languages and no names, the source is `usual_source`, or else the first.
    """
    source, target = source and tag_or_name(source), target and tag_or_name(target)
    sources = _matching(source, [tag for tag in tags if tag != target]) if source else []
    targets = _matching(target, [tag for tag in tags if tag != source]) if target else []
    found = ", ".join(map(repr, tags))
    for option, wanted, matches in (("source", source, sources), ("target", target, targets)):
        if wanted and not matches:
            raise InputError(f"{place} has no text in {wanted!r} for --{option}-language. It has: {found}.")

    if not sources:
        free = [tag for tag in tags if tag not in targets]
        sources = _matching(usual_source, free) if usual_source else []
        if not sources and targets:
            sources = free if _is_one_language(free) else []
        elif not sources and free:
            sources = _matching(_primary(free[0]), free)
        if not targets and len(sources) == len(tags):  # Two regions of one language.
            sources = sources[:1]
    if not targets:
        targets = [tag for tag in tags if tag not in sources]
    if not sources or not _is_one_language(targets) or set(sources) & set(targets):
        raise InputError(
            f"{place} has these languages: {found}. Choose two with --source-language and --target-language."
        )
    return sources, targets


def _matching(wanted: str, tags: Sequence[str]) -> list[str]:
    """The tags of the wanted language, the exact one first. Another region serves only in its absence."""
    language = _primary(wanted)
    if wanted != language and wanted in tags:
        return [tag for tag in (wanted, language) if tag in tags]
    return sorted((tag for tag in tags if _primary(tag) == language), key=lambda tag: tag != wanted)


def _is_one_language(tags: Sequence[str]) -> bool:
    return len({_primary(tag) for tag in tags}) == 1


def _primary(tag: str) -> str:
    return tag.partition("-")[0]
