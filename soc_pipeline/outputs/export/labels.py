"""Users' text as GAMS labels."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable

MAX_LABEL, MAX_TEXT = 63, 255  # GAMS's limits, in characters
# Printable ASCII, less quotes and what GAMS may act on while it reads a line: % $ \ and the comma.
_UNSAFE = re.compile(r"""[^ -~]|["'%$\\,]""")


def gams_labels(texts: Iterable[str], reserved: Collection[str]) -> dict[str, str]:
    """Each text itself if GAMS can hold it and tell it from the others; or else its likeness and a digest.

    GAMS ignores case, across all sets. `reserved` texts keep their spelling whatever they resemble.
    """
    distinct = dict.fromkeys([*reserved, *texts])
    alike = Counter(text.lower() for text in distinct)

    def label(text: str) -> str:
        plain = 0 < len(text) <= MAX_LABEL and text == text.strip() and not _UNSAFE.search(text)
        if text in reserved or (plain and alike[text.lower()] == 1):
            return text
        likeness = _UNSAFE.sub("_", gams_text(text))[: MAX_LABEL - 11].strip()
        digest = hashlib.sha256(text.encode()).hexdigest()
        while True:
            made = f"{likeness}_{digest[:10]}"
            if not alike[made.lower()]:
                alike[made.lower()] = 1
                return made
            digest = hashlib.sha256(digest.encode()).hexdigest()

    return {text: label(text) for text in distinct}


def gams_text(text: str) -> str:
    """Explanatory text that is safe between double quotes and in a comment."""
    bare = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return _UNSAFE.sub(lambda found: found[0] if found[0] in ",'" else "_", bare)[:MAX_TEXT]
