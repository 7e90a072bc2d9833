"""Writes docs/agents.md from what the tests here have seen. `make agents` runs this after them."""

import json
import sys
from itertools import groupby
from textwrap import fill

from conftest import ROOT, SURVEYS, causes, pass_of

from prefixkeep.findings import frameworks

NOTICE = "<!-- Made by `make agents` from its runs. Edit the tests under agents/, not this page. -->"
INTRODUCTION = (
    "This is what `prefixkeep run` found in {count} agents and frameworks, none of them modified. Each "
    "verdict is about one version in one set-up, and comes from the emulator, never from the real API. "
    "For a framework we wrote a small program that uses the named feature, so a failure says that the "
    "feature edits the conversation, and not that every program on that framework does.",
    "The runs that found something were made again under [the repair](repair.md), with the rules that "
    "`--update-repair-rules` had drafted. Where it *strips*, there is no 400, but the model loses that "
    "thinking. Each framework's own cure was applied too, and the edit was then gone.",
    "To repeat a run, see the agent's folder under `agents/`, which has its pinned version, its program, and "
    "the settings that keep it offline. `make agents` repeats them all.",
)
CURES, WITH_RULE = "Cures it", "Cures it, with a rule"


def table(header, rows):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def wrapped(text):
    return fill(text, 120, break_on_hyphens=False, break_long_words=False)


def sentence(text):
    return text[0].upper() + text[1:]


def repair_of(survey, finding):
    report = survey["repaired"][pass_of(finding)]
    alike = [each for each in report["findings"] if each["rule"] == finding["rule"]]
    alike = [each for each in alike if each["fingerprint"] == finding["fingerprint"]] or alike
    if not alike:
        return "It did not show again"
    if all(each["state"] == "repaired" for each in alike):
        return WITH_RULE if alike[0]["repairable"] and not finding["repairable"] else CURES
    return "Strips" if report["repairs"]["blocks_stripped"] else "Does not cure it"


def rows_of(survey):
    rows = [
        (
            f"[`{finding['rule']}`](reference/rules.md#{finding['rule']}): {finding['title']}",
            "In an ordinary run"
            if finding["condition"] in (None, "always")
            else sentence(finding["condition"]),
            repair_of(survey, finding),
        )
        for finding in causes(survey["report"])
    ]
    return list(dict.fromkeys(rows))


def heading(survey):
    return f"{survey['name']} {survey['version']}"


def summary(survey):
    rows, anchor = rows_of(survey), heading(survey).lower().replace(".", "").replace(" ", "-")
    cured = sum(repair in (CURES, WITH_RULE) for _, _, repair in rows)
    return [
        f"[{survey['name']}](#{anchor})",
        survey["title"],
        survey["report"]["verdict"],
        f"{cured} of {len(rows)}" if rows else "",
        "yes" if survey["cures_tried"] else "",
    ]


def details(survey):
    report = survey["report"]
    words = [f"**{survey['title']}: {report['verdict']}**, in {report['totals']['requests']} requests."]
    if not report["totals"]["blocks_checked"]:
        words.append("No thinking came back, so other edits may be hidden.")
    else:
        missed = [each for each in report["coverage"]["passes"] if each["result"] != "reached"]
        words += [f"{sentence(each['result'])}: the `{each['name']}` pass." for each in missed]
    parts = [wrapped(" ".join(words)), f"```sh\n{survey['command']}\n```"]
    if rows := rows_of(survey):
        parts.append(table(["Cause", "Shows", "The repair"], rows))
    rules = {finding["framework_fix"]: finding["rule"] for finding in report["findings"]}
    return parts + [f"Its own cure for `{rules[fix]}`: {fix}." for fix in survey["cures_tried"]]


def page(surveys):
    count = len({survey["name"] for survey in surveys})
    header = ["Agent", "Run", "Verdict", "Causes that the repair cures", "Own cure"]
    parts = [NOTICE, "# Agents and frameworks", *(wrapped(text.format(count=count)) for text in INTRODUCTION)]
    parts.append(table(header, map(summary, surveys)))
    for name, own in groupby(surveys, heading):
        parts += [f"## {name}", *(part for survey in own for part in details(survey))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    found = [json.loads(path.read_text()) for path in sorted(SURVEYS.iterdir())]
    found.sort(key=lambda survey: (survey["name"].lower(), survey["line"]))
    tried = {(survey["name"], fix) for survey in found for fix in survey["cures_tried"]}
    if untried := {(cure.framework.name, cure.fix) for cure in frameworks.CURES} - tried:
        sys.exit(f"No test has tried these cures: {sorted(untried)}")
    (ROOT / "docs/agents.md").write_text(page(found))
