"""A report or a diff as one HTML page, with no script and nothing to fetch. Names are escaped."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from html import escape

from tfhost.errors import redacted
from tfhost.graph import Graph
from tfhost.graph.diff import Change
from tfhost.optimize.report import drawing
from tfhost.optimize.report.neighbourhoods import find_rewrites
from tfhost.optimize.report.summary import PassRecord, Report, format_time, signed

_MAX_CHARTED_OPS = 24
_MAX_LISTED_NODES = 500
_MAX_LISTED_CHANGES = 5000

_STYLE = """
:root { color-scheme: light dark; --before: #9aa5b1; --after: #1f6feb; --line: #8884; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.5rem; overflow-wrap: anywhere; }
h2 { font-size: 1.15rem; margin-top: 2.2rem; }
h3 { font-size: 1rem; margin: .8rem 0 .2rem; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: .3rem .6rem; border-bottom: 1px solid var(--line); text-align: right; }
th:first-child { text-align: left; overflow-wrap: anywhere; }
tbody th { font-weight: normal; }
.chart td { text-align: left; width: 72%; }
.list td { text-align: left; overflow-wrap: anywhere; }
.list td[class] { white-space: nowrap; }
.list { font-size: .85rem; }
.bar { display: flex; align-items: center; gap: .4rem; font-size: .8rem; line-height: 1.1rem; }
.bar i, .key i { display: inline-block; height: .7rem; border-radius: 2px; flex: none; }
.key i { width: .7rem; margin: 0 .3rem 0 1rem; }
.key { float: right; font-size: .85rem; font-weight: normal; }
.before { background: var(--before); }
.after { background: var(--after); }
.note { border-left: 4px solid; padding: .2rem .8rem; margin: .4rem 0; overflow-wrap: anywhere; }
.good { border-color: #2da44e; }
.warning { border-color: #d4a72c; }
details { border-bottom: 1px solid var(--line); padding: .4rem .6rem; }
summary { cursor: pointer; }
ul { font: .8rem/1.4 ui-monospace, monospace; max-height: 16rem; overflow: auto; margin: .3rem 0; }
li { overflow-wrap: anywhere; }
"""
_KEY = '<span class="key"><i class="before"></i>before<i class="after"></i>after</span>'


def render(report: Report, title: str) -> str:
    before, after = report.before, report.after
    busiest = (report.ops_before + report.ops_after).most_common(_MAX_CHARTED_OPS)
    ops = [(op, report.ops_before[op], report.ops_after[op]) for op, _ in busiest]
    others = [
        counts.total() - sum(counts[op] for op, _ in busiest)
        for counts in (report.ops_before, report.ops_after)
    ]
    if any(others):
        ops.append(("all other ops", others[0], others[1]))
    changes = [_changes(each) for each in report.passes if each.rewrites]
    body = f"""{_notes(report)}
<h2>Size {_KEY}</h2>
{_chart([("Nodes", before.nodes, after.nodes)], _count)}
{_chart([("Weights", before.bytes, after.bytes)], _bytes)}
<h2>Nodes by op {_KEY}</h2>
{_chart(ops, _count)}
<h2>Passes</h2>
<table>
<thead><tr><th>Pass</th><th>Nodes</th><th>Weight bytes</th><th>Time</th></tr></thead>
<tbody>{"".join(map(_pass_row, report.passes))}</tbody>
</table>
<h2>What each pass changed {drawing.KEY}</h2>
{"".join(changes) or "<p>No pass changed anything.</p>"}
"""
    return _page(title, body)


def render_diff(changes: Sequence[Change], before: Graph, after: Graph, title: str) -> str:
    rows = "".join(
        f'<tr><th>{escape(name)}</th><td class="{kind}">{kind} {subject}</td>'
        f"<td>{'<br>'.join(map(escape, details))}</td></tr>\n"
        for kind, subject, name, details in changes[:_MAX_LISTED_CHANGES]
    )
    unlisted = len(changes) - _MAX_LISTED_CHANGES
    drawings = drawing.draw(find_rewrites(before, after))
    parts = [
        f"<p>{count_changes(changes)}</p>",
        f"<h2>Where the graphs differ {drawing.KEY}</h2>{drawings}" * bool(drawings),
        f'<h2>Differences</h2><table class="list"><tbody>{rows}</tbody></table>' * bool(rows),
        f"<p>and {unlisted:,} more, which the command prints</p>" * (unlisted > 0),
    ]
    return _page(title, "\n".join(parts))


def count_changes(changes: Iterable[Change]) -> str:
    counts = Counter((change.subject, change.kind) for change in changes)
    totals = (f"{n:,} {subject}{'s' * (n > 1)} {kind}" for (subject, kind), n in counts.items())
    return ", ".join(totals) or "no differences"


def _page(title: str, body: str) -> str:
    title = redacted(title)
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{escape(title)}</title>
<style>{_STYLE}{drawing.STYLE}</style>
</head>
<body>
<h1>{escape(title)}</h1>
{body}
</body>
</html>
"""


def _notes(report: Report) -> str:
    warnings = (
        report.warnings if report.verification else ["verification was off", *report.warnings]
    )
    notes = [
        *(("good", text) for text in report.findings()),
        *(("warning", text) for text in warnings),
    ]
    return "\n".join(f'<p class="note {kind}">{escape(redacted(text))}</p>' for kind, text in notes)


def _count(number: int) -> str:
    return f"{number:,}"


def _bytes(size: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} bytes"


def _chart(rows: Sequence[tuple[str, int, int]], label: Callable[[int], str]) -> str:
    longest = max([1, *(max(before, after) for _, before, after in rows)])

    def bar(kind: str, value: int) -> str:
        shape = f'<i class="{kind}" style="width: {80 * value / longest:.1f}%"></i>'
        return f'<div class="bar" title="{kind}">{shape}{label(value)}</div>'

    body = "".join(
        f"<tr><th>{escape(name)}</th><td>{bar('before', before)}{bar('after', after)}</td></tr>\n"
        for name, before, after in rows
    )
    return f'<table class="chart"><tbody>{body}</tbody></table>'


def _pass_row(record: PassRecord) -> str:
    cells = (signed(record.nodes), signed(record.bytes), format_time(record.seconds))
    return f"<tr><th>{escape(record.name)}</th>{''.join(f'<td>{x}</td>' for x in cells)}</tr>\n"


def _changes(record: PassRecord) -> str:
    kinds = {kind: record.changed(kind) for kind in ("removed", "added", "edited")}
    totals = ", ".join(f"{len(nodes):,} {kind}" for kind, nodes in kinds.items() if nodes)
    lists = "".join(_node_list(kind, nodes) for kind, nodes in kinds.items() if nodes)
    summary = f"<summary><b>{escape(record.name)}</b>: {totals}</summary>"
    return f"<details>{summary}{drawing.draw(record.rewrites)}{lists}</details>\n"


def _node_list(kind: str, nodes: Sequence[tuple[str, str]]) -> str:
    ops = ", ".join(f"{n:,} {op}" for op, n in Counter(op for _, op in nodes).most_common())
    lines = [f"{name} ({op})" for name, op in nodes[:_MAX_LISTED_NODES]]
    if len(nodes) > _MAX_LISTED_NODES:
        lines.append(f"and {len(nodes) - _MAX_LISTED_NODES:,} more")
    return f"<h3>{kind.capitalize()}</h3>{escape(ops)}<ul>{_items(lines)}</ul>"


def _items(lines: Iterable[str]) -> str:
    return "".join(f"<li>{escape(line)}</li>" for line in lines)
