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
            "Mode: plan",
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


def in_force(system, appended):
    """The lines that hold for a reader of `system` and then of each appended text."""
    held = set(system.split("\n"))
    for part in (part for text in appended for part in text.split("\n\n")):
        first, *rest = part.split("\n")
        if first.endswith("no longer applies:"):
            held -= set(rest)
        elif first.endswith("no longer apply:"):
            held = {
                line for line in held if not line.startswith(tuple(each.removesuffix(" …") for each in rest))
            }
        else:
            for line in part.split("\n"):
                if replaced := re.fullmatch(r'\(This replaces "(.*)"\)', line):
                    held.remove(replaced[1])
                else:
                    held = {
                        each for each in held if not (line.startswith("Today") and each.startswith("Today"))
                    }
                    held.add(line)
    return held - {"", "## Rules", "<customer>", "</customer>", "This applies now:"}
