"""Renders the reports of `eval` as one HTML page, with no script and no other file."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

from structured_router.batch.evaluation import Report
from structured_router.records.base import to_json

_COLORS = ("#1f6feb", "#d1242f", "#1a7f37", "#8250df", "#bc4c00", "#57606a")
_WIDTH, _HEIGHT, _MARGIN = 480, 260, 48
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Evaluation</title>
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<style>
body { font: 15px/1.4 system-ui, sans-serif; max-width: 70rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; margin: 1rem 0 }
th, td { border: 1px solid #d0d7de; padding: .25rem .6rem; text-align: left; vertical-align: top }
td { white-space: pre-wrap; overflow-wrap: anywhere; min-width: 3rem } th { background: #f6f8fa }
svg { font-size: 12px; max-width: 100% }
</style>"""


def render_html(reports: Mapping[str, Report]) -> str:
    """`reports` holds one report for each configuration, by its name."""
    scores = [
        (
            name,
            x.cases,
            f"{x.accuracy}%",
            "{:.0f}-{:.0f}%".format(*x.interval),
            x.wrong_calls,
            x.missed_calls,
            x.errors,
            x.seconds,
        )
        for name, x in ((name, report.overall) for name, report in reports.items())
    ]
    headings = ("", "Cases", "Correct", "95% interval", "Wrong", "Missed", "Errors", "Seconds")
    parts = [_HEAD, "<h1>Evaluation</h1>", _render_table(headings, scores)]
    parts += [
        "<h2>Error against coverage</h2>",
        _render_plot(reports, "coverage", "Rows that run unattended"),
    ]
    parts.append(_render_plot(reports, "threshold", "Minimum confidence"))
    for name, report in reports.items():
        parts += [f"<h2>{escape(name)}</h2>", *_render_details(report)]
    return "\n".join(parts)


def _render_details(report: Report) -> list[str]:
    chosen_names = sorted({name for counts in report.confusion.values() for name in counts})
    confusion = [
        (name, *(x.get(each, "") for each in chosen_names))
        for name, x in sorted(report.confusion.items())
    ]
    coverage = [
        (x.threshold, x.rows, f"{x.coverage:.0%}", f"{x.error:.0%}") for x in report.coverage
    ]
    failures = [
        (x.id, x.request, to_json(x.expect), x.error or to_json(x.calls), x.confidence)
        for x in report.failures
    ]
    return [
        _render_table(("Minimum confidence", "Rows", "Coverage", "Wrong"), coverage),
        "<h3>Confusion matrix</h3>",
        _render_table(("Expected \\ chosen", *chosen_names), confusion),
        "<h3>Failures</h3>",
        _render_table(("Id", "Request", "Expected", "Got", "Confidence"), failures),
    ]


def _render_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def render_row(tag: str, cells: Sequence[object]) -> str:
        texts = ("" if cell is None else escape(str(cell)) for cell in cells)
        return f"<tr>{''.join(f'<{tag}>{text}</{tag}>' for text in texts)}</tr>"

    return (
        f"<table>{render_row('th', headings)}{''.join(render_row('td', x) for x in rows)}</table>"
    )


def _render_plot(reports: Mapping[str, Report], field_name: str, label: str) -> str:
    errors = (point.error for report in reports.values() for point in report.coverage)
    max_error = max([0.05, *errors])

    def locate_point(x: float, y: float) -> tuple[float, float]:
        return round(_MARGIN + x * (_WIDTH - 2 * _MARGIN), 1), round(
            _HEIGHT - _MARGIN - y * (_HEIGHT - _MARGIN - 24), 1
        )

    shapes = ['<text x="4" y="12">Wrong among those rows</text>']
    shapes.append(f'<text x="{_WIDTH / 2}" y="{_HEIGHT - 14}" text-anchor="middle">{label}</text>')
    for share in (0, 0.25, 0.5, 0.75, 1):
        (x, bottom), (left, y) = locate_point(share, 0), locate_point(0, share)
        shapes += [
            f'<path d="M{left} {y}H{_WIDTH - _MARGIN}" stroke="#d0d7de"/>',
            f'<text x="{left - 6}" y="{y + 4}" text-anchor="end">{share * max_error:.0%}</text>',
            f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{share:.0%}</text>',
        ]
    for index, (name, report) in enumerate(reports.items()):
        color = _COLORS[index % len(_COLORS)]
        points = [
            locate_point(getattr(x, field_name), x.error / max_error) for x in report.coverage
        ]
        path = " ".join(f"{x},{y}" for x, y in points)
        shapes.append(f'<polyline points="{path}" fill="none" stroke="{color}" stroke-width="2"/>')
        shapes += [f'<circle cx="{x}" cy="{y}" r="3" fill="{color}"/>' for x, y in points]
        shapes.append(
            f'<text x="4" y="{_HEIGHT + 6 + 16 * index}" fill="{color}">{escape(name)}</text>'
        )
    size = f'width="{_WIDTH}" height="{_HEIGHT + 16 * len(reports)}"'
    return f'<svg {size} role="img" aria-label="Error against {field_name}">{"".join(shapes)}</svg>'
