"""The blocks of the server tools that the emulator can play."""

from prefixkeep.rules.canonical import JSON

_PAGE = {"url": "https://example.com/", "title": "Example"}


def web_search_call(mark: str) -> JSON:
    return {
        "type": "server_tool_use",
        "id": f"srvtoolu_{mark}",
        "name": "web_search",
        "input": {"query": "example"},
    }


def web_search_outcome(call_id: str, mark: str) -> list[JSON]:
    result = {"type": "web_search_result", **_PAGE, "encrypted_content": mark, "page_age": None}
    citation = {
        "type": "web_search_result_location",
        **_PAGE,
        "encrypted_index": mark,
        "cited_text": "Example",
    }
    return [
        {"type": "web_search_tool_result", "tool_use_id": call_id, "content": [result]},
        {"type": "text", "text": "An emulated finding.", "citations": [citation]},
    ]


def tool_search(searcher: str, found: str, mark: str) -> list[JSON]:
    reference = {"type": "tool_reference", "tool_name": found}
    content = {"type": "tool_search_tool_search_result", "tool_references": [reference]}
    return [
        {"type": "server_tool_use", "id": f"srvtoolu_{mark}", "name": searcher, "input": {"query": found}},
        {"type": "tool_search_tool_result", "tool_use_id": f"srvtoolu_{mark}", "content": content},
    ]
