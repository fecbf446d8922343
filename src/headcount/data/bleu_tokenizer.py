"""Which of sacreBLEU's tokenizers suits the target language. Its default finds no words in Chinese or Japanese."""

import re
from importlib.util import find_spec

from headcount.errors import UserError

# Those that need no download.
CHOICES = ("13a", "none", "intl", "char", "zh", "ja-mecab")
_BY_LANGUAGE = {
    **dict.fromkeys(("zh", "zho", "chi", "cmn", "yue", "chinese"), "zh"),
    **dict.fromkeys(("ja", "jp", "jpn", "japanese"), "ja-mecab"),
}


def default_for(language: str, references: list[str]) -> str:
    """By the language's name, as in `zh-CN`, or else by its script, since a column may be called anything."""
    if named := _BY_LANGUAGE.get(re.split("[-_ ]", language.casefold())[0]):
        return named
    text = "".join(references)
    kana, han = len(re.findall("[\u3040-\u30ff]", text)), len(re.findall("[\u4e00-\u9fff]", text))
    if kana + han <= len(text) / 3:
        return "13a"
    return "ja-mecab" if kana > han / 10 else "zh"


def check_usable(name: str) -> None:
    if name not in CHOICES:
        raise UserError(f"data.bleu_tokenize={name} is not known; choose from {', '.join(CHOICES)}")
    if name == "ja-mecab" and not (find_spec("MeCab") and find_spec("ipadic")):
        raise UserError("Japanese BLEU needs MeCab; run `pip install 'sacrebleu[ja]'`, or set data.bleu_tokenize=char")
