"""One spelling for labels that look the same."""

import unicodedata

# Hyphens, dashes, the minus sign and curly quotes, which word processors put in place of typed ones.
_AS_TYPED = str.maketrans("\u2010\u2011\u2012\u2013\u2014\u2212\u2018\u2019\u201c\u201d", "------''\"\"")
_AS_TYPED |= {0xFEE0 + code: code for code in range(ord("!"), ord("~") + 1)}  # the full-width forms
# Greek and Cyrillic capitals that are drawn like Latin ones. They slip into codes such as EL52 and BG31.
_AS_LATIN = str.maketrans("ΑΒΕΖΗΙΚΜΝΟΡΤΥΧАВЕКМНОРСТХ", "ABEZHIKMNOPTYXABEKMHOPCTX")  # noqa: RUF001
_INVISIBLE = ("Cc", "Cf")  # control characters, such as the NUL that pads fixed-width text, and format marks


def label(text: str) -> str:
    """The text with composed accents, single plain spaces, typed punctuation and nothing invisible."""
    if text.isascii() and text.isprintable():
        return " ".join(text.split())
    visible = "".join(each for each in text if each.isspace() or unicodedata.category(each) not in _INVISIBLE)
    text = " ".join(unicodedata.normalize("NFC", visible).translate(_AS_TYPED).split())
    return latin if (latin := text.translate(_AS_LATIN)).isascii() else text
