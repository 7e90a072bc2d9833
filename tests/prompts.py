"""Random system prompts, the ways in which clients change them, and a literal reader of appended messages."""

import re
from itertools import count

SERIAL = count(100)


def prompt():
    """By heading; the lines under None come first."""
    return {
        None: ["You are a shop assistant.", "Today is 2026-01-01."],
        "## Rules": [
            "- Refunds of up to 50 francs need no approval.",
            "- You may share stock levels.",
            "Mode: m1",
        ],
        "<customer>": ["Card: secret-card", "Name: Alex"],
    }


def rendered(sections):
    parts = [
        "\n".join([*filter(None, [head]), *lines, *["</customer>"] * (head == "<customer>")])
        for head, lines in sections.items()
    ]
    return "\n\n".join(parts)


def _rewrite(lines, start, new):
    lines[:] = [new if line.startswith(start) else line for line in lines]


def _withdraw(sections, rng):
    if rules := [line for line in sections["## Rules"] if line.startswith("- You may")]:
        sections["## Rules"].remove(rng.choice(rules))


KEEPING = {
    "date": lambda s, rng: _rewrite(s[None], "Today", f"Today is {next(SERIAL) + 2000}-01-01."),
    "number": lambda s, rng: _rewrite(
        s["## Rules"], "- Refunds", f"- Refunds of up to {next(SERIAL)} francs need no approval."
    ),
    "label": lambda s, rng: _rewrite(s["## Rules"], "Mode", f"Mode: m{next(SERIAL)}"),
    "new rule": lambda s, rng: s["## Rules"].insert(
        1, f"- You may use {''.join(rng.sample('bcdfghjklmnp', 7))}."
    ),
}
TAKING_BACK = {
    "rule gone": _withdraw,
    "rule negated": lambda s, rng: _rewrite(
        s["## Rules"], "- You may share", "- You must not share stock levels."
    ),
    "redacted": lambda s, rng: _rewrite(s["<customer>"], "Card", "Card: [redacted]"),
}


def lines_in(sections):
    return {line for lines in sections.values() for line in lines}


REPLACES = "The system prompt has changed. This text replaces the whole of it:\n\n"
PAIR = re.compile(r'In the system prompt, this line:\n"(.*)"\nnow reads:\n"(.*)"(?:\n\n|\Z)')


def in_force(system, appended):
    """The prompt for a reader of `system` and then of each appended text, which has one of two forms."""
    for text in appended:
        if text.startswith(REPLACES):
            system = text.removeprefix(REPLACES)
            continue
        assert text and not PAIR.sub("", text)
        lines = system.split("\n")
        for old, new in PAIR.findall(text):
            assert system.split("\n").count(old) == 1
            lines[system.split("\n").index(old)] = new
        system = "\n".join(lines)
    return system
