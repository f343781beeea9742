"""Writes a JSON Lines file of named entities, from the manual that ships with Python.

The labels are made by rule. The manual quotes its code, and `label_of` says which quotations
are entities. The quotes are then removed, so a tagger must tell the keyword "for" from the
English word by its context. Each line of the file looks like this:

    {"text": "Use raise here.", "ents": [{"begin": 4, "end": 9, "label": "KEYWORD"}]}
"""

import json
import re
import sys
from keyword import iskeyword
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any


def label_of(code: str) -> str | None:
    rules = {
        "KEYWORD": iskeyword(code),
        "EXCEPTION": code.endswith(("Error", "Exception")),
        "SPECIAL_NAME": code.startswith("__"),
        "FUNCTION": code.endswith("()"),
    }
    return next((label for label, applies in rules.items() if applies), None)


def record_of(sentence: str) -> dict[str, Any]:
    text, ents = "", []
    for number, part in enumerate(sentence.split('"')):
        if number % 2 and (label := label_of(part)):
            ents.append({"begin": len(text), "end": len(text) + len(part), "label": label})
        text += part
    return {"text": text, "ents": ents}


def write_entities(path: Path) -> Path:
    paragraphs = [" ".join(part.split()) for text in topics.values() for part in text.split("\n\n")]
    parts = dict.fromkeys(
        part for text in paragraphs for part in re.split(r"(?<=\.) (?=[A-Z])", text)
    )
    records = [record_of(part) for part in parts if re.fullmatch(r"[A-Z].{,160}\.", part)]
    path.write_text("".join(json.dumps(record) + "\n" for record in records if record["ents"]))
    return path


if __name__ == "__main__":
    write_entities(Path(sys.argv[1]))
