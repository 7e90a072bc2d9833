"""The report for CI systems: a test case for each finding, and one for the verdict."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from prefixkeep.findings.finding import State
from prefixkeep.findings.results import Report
from prefixkeep.report import describe, wording
from prefixkeep.report.text_view import diagnostic
from prefixkeep.support.text import printable

_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def render(report: Report) -> str:
    suite = Element("testsuite", name="prefixkeep")
    for finding in report.findings:
        name = printable(f"{finding.rule}: {describe.place(finding)}")
        case = SubElement(suite, "testcase", classname=printable(finding.source or "prefixkeep"), name=name)
        if report.fails_on(finding):
            SubElement(case, "failure", type=finding.rule, message=finding.title).text = diagnostic(finding)
        else:
            if finding.state is not State.NEW:
                SubElement(case, "skipped", message=describe.heading(finding))
            SubElement(case, "system-out").text = diagnostic(finding)

    headline, notes = wording.headline(report), wording.plain_notes(report)
    verdict = SubElement(suite, "testcase", classname="prefixkeep", name="traffic could be checked")
    if report.problems or report.exit_code > 1:  # inconclusive is an error: dashboards show a skip as green
        SubElement(verdict, "error", message=headline).text = "\n".join(notes)
    SubElement(verdict, "system-out").text = "\n".join([*notes, headline])
    return document(suite)


def document(suite: Element) -> str:
    suites = Element("testsuites")
    suites.append(suite)
    for name, tag in _COUNTED.items():
        suite.set(name, str(len(suite.findall(f".//{tag}"))))
    indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(suites, encoding="unicode")}\n'
