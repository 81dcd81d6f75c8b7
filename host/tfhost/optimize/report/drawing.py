"""Draws neighbourhoods before and after, as inline SVG. Data flows downwards."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from html import escape

from tfhost.optimize.report.neighbourhoods import Box, Neighbourhood, Rewrite, neighbourhoods

_MAX_DRAWINGS = 40
_MAX_BOXES = 20
_COLUMNS = 3
_WIDTH, _HEIGHT, _ACROSS, _DOWN = 128, 36, 148, 62
_CHARACTERS, _BOLD_CHARACTERS = 19, 16

STYLE = """
figure { margin: 1rem 0; border: 1px solid var(--line); border-radius: 6px; }
figcaption { padding: .3rem .6rem; font-size: .85rem; overflow-wrap: anywhere; }
.sides { display: grid; grid-template-columns: 1fr 1fr; border-top: 1px solid var(--line); }
.sides > div { padding: .3rem .6rem .6rem; font-size: .8rem; min-width: 0; }
.sides > div + div { border-left: 1px solid var(--line); }
svg { display: block; margin: 0 auto; max-width: 100%; height: auto; }
svg rect { fill: Canvas; stroke: #888; }
svg text { fill: CanvasText; text-anchor: middle; font: 600 11px system-ui, sans-serif; }
svg text + text { font-weight: normal; font-size: 10px; }
svg path { fill: none; stroke: #888; }
svg .control { stroke-dasharray: 3 3; }
.removed { --tint: #cf222e; }
.added { --tint: #2da44e; }
.edited { --tint: #d4a72c; }
.key .removed, .key .added, .key .edited { background: var(--tint); }
g[class] rect { stroke: var(--tint); fill: color-mix(in srgb, var(--tint) 18%, Canvas); }
"""
KEY = (
    '<span class="key"><i class="removed"></i>removed<i class="added"></i>added'
    '<i class="edited"></i>edited</span>'
)


def draw(rewrites: Iterable[Rewrite]) -> str:
    kinds = neighbourhoods(rewrites)
    undrawn = sum(each.count for each in kinds[_MAX_DRAWINGS:])
    rest = f"<p>Places that are not drawn: {undrawn:,}.</p>" * bool(undrawn)
    return "".join(map(_figure, kinds[:_MAX_DRAWINGS])) + rest


def _figure(place: Neighbourhood) -> str:
    scope = f"the function {place.scope}" if place.scope else "the main graph"
    others = f", and {place.count - 1:,} more like it" * (place.count > 1)
    sides = f"<div>Before{_side(place.before)}</div><div>After{_side(place.after)}</div>"
    caption = f"<figcaption>In {escape(scope)}{others}</figcaption>"
    return f'<figure>{caption}<div class="sides">{sides}</div></figure>\n'


def _side(boxes: Mapping[str, Box]) -> str:
    if not boxes:
        return ": nothing"
    rows = _rows(boxes)
    width = max(map(len, rows)) * _ACROSS
    # The middle of each box's top edge.
    places = {
        name: (width // 2 + (2 * column + 1 - len(row)) * _ACROSS // 2, level * _DOWN + 2)
        for level, row in enumerate(reversed(rows))
        for column, name in enumerate(row)
    }
    shapes = []
    for name, end in places.items():
        box = boxes[name]
        sources = [each for each in dict.fromkeys([*box.inputs, *box.controls]) if each in places]
        for index, source in enumerate(sources):
            shift = round((index + 1) / (len(sources) + 1) * _WIDTH - _WIDTH / 2)
            shapes.append(_edge(places[source], (end[0] + shift, end[1]), source not in box.inputs))
    shapes += [_box(boxes[name], *place) for name, place in places.items()]
    width, height = width + 2 * _ACROSS // 8, (len(rows) - 1) * _DOWN + _HEIGHT + 4
    hidden = len(boxes) - len(places)
    return (
        f" (the last {len(places)} of {len(boxes):,} nodes)" * bool(hidden)
        + f'<svg role="img" width="{width}" viewBox="{-_ACROSS // 8} 0 {width} {height}">'
        + f"{''.join(shapes)}</svg>"
    )


def _rows(boxes: Mapping[str, Box]) -> list[list[str]]:
    """From the bottom up. A node goes in the row above the last of those that use it."""
    sources = {
        name: [x for x in dict.fromkeys([*box.inputs, *box.controls]) if x in boxes]
        for name, box in boxes.items()
    }
    users = dict.fromkeys(boxes, 0)
    for name in (name for names in sources.values() for name in names):
        users[name] += 1
    ready, rows = [name for name in boxes if not users[name]], list[list[str]]()
    while users and (room := _MAX_BOXES - sum(map(len, rows))):
        # In a loop every node has a user, so it is entered anywhere.
        ready = ready or [next(iter(users))]
        row, ready = ready[: min(_COLUMNS, room)], ready[min(_COLUMNS, room) :]
        rows.append(row)
        for name in row:
            del users[name]
        fresh = []
        for source in (source for name in row for source in sources[name] if source in users):
            users[source] -= 1
            if not users[source]:
                fresh.append(source)
        ready = fresh + ready
    return rows


def _edge(source: tuple[int, int], end: tuple[int, int], is_control: bool) -> str:
    (x0, y0), (x1, y1) = (source[0], source[1] + _HEIGHT), end
    middle = (y0 + y1) // 2
    if 0 < y1 - y0 < _DOWN:
        curve = f"C{x0} {middle} {x1} {middle} {x1} {y1}"
    else:
        # It passes other rows in the gap beside its source's column.
        lane = x0 + (_ACROSS if x1 >= x0 else -_ACROSS) // 2
        curve = (
            f"C{x0} {y0 + 16} {lane} {y0} {lane} {y0 + 22}V{y1 - 26}"
            f"C{lane} {y1 - 6} {x1} {y1 - 24} {x1} {y1}"
        )
    style = ' class="control"' * is_control
    return f'<path{style} d="M{x0} {y0}{curve}"/><path d="M{x1 - 3} {y1 - 5}l3 5l3 -5"/>'


def _box(box: Box, x: int, y: int) -> str:
    name = box.name if len(box.name) <= _CHARACTERS else f"…{box.name[1 - _CHARACTERS :]}"
    op = box.op if len(box.op) <= _BOLD_CHARACTERS else f"{box.op[: _BOLD_CHARACTERS - 1]}…"
    style = f' class="{box.change}"' * bool(box.change)
    return (
        f"<g{style}><title>{escape(f'{box.name} ({box.op}) {box.change}')}</title>"
        f'<rect x="{x - _WIDTH // 2}" y="{y}" width="{_WIDTH}" height="{_HEIGHT}" rx="5"/>'
        f'<text x="{x}" y="{y + 15}">{escape(op)}</text>'
        f'<text x="{x}" y="{y + 29}">{escape(name)}</text></g>'
    )
