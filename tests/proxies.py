"""Reads a proxy's own routes."""

from helpers import HTTP
from prometheus_client.parser import text_string_to_metric_families


def own(proxy, route, **options):
    return HTTP.request("GET", f"{proxy.url}/_prefixkeep/{route}", **options)


def metric(proxy, name, **labels):
    samples = [
        s
        for family in text_string_to_metric_families(own(proxy, "metrics").data.decode())
        for s in family.samples
    ]
    return sum(
        s.value
        for s in samples
        if s.name.removesuffix("_total") == f"prefixkeep_{name}" and labels.items() <= s.labels.items()
    )
