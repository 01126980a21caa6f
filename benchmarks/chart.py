"""The chart of docs/performance.md: a panel of bars for each race against a peer."""

from collections.abc import Mapping
from html import escape

from benchmarks.sheet import Sheet

_PANELS = ("mysql", "lake", "drain", "keys")
_WIDTH, _LABELS, _LONGEST_BAR, _ROW = 720, 200, 440, 24
_OURS, _THEIRS = "#1f6feb", "#9aa4af"


def draw(sheets: Mapping[str, Sheet]) -> str:
    parts, y = (
        [_text(16, 26, "Median seconds on the narrow table. Shorter is better; each panel has its own scale.")],
        34,
    )
    for case in _PANELS:
        if case not in sheets:
            continue
        names = [name for name in sheets[case].samples if name.endswith(", s")]
        seconds = {name.removesuffix(", s"): sheets[case].median(name) for name in names}
        parts.append(_text(16, y := y + _ROW, sheets[case].work, 'font-weight="bold"'))
        for name, value in seconds.items():
            y, length = y + _ROW, _LONGEST_BAR * value / max(seconds.values())
            colour = _OURS if name in ("shardferry", "verify") else _THEIRS
            parts.append(_text(_LABELS - 8, y, name, 'text-anchor="end"'))
            parts.append(f'<rect x="{_LABELS}" y="{y - 13}" width="{length:.1f}" height="17" fill="{colour}"/>')
            parts.append(_text(_LABELS + length + 6, y, f"{value:.1f} s"))
        y += _ROW // 2
    size = f'width="{_WIDTH}" height="{y + 8}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#1f2328">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" {attributes}>{escape(text)}</text>'
