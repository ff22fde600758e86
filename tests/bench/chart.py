"""The race as an SVG: a band for each workload, and in it a panel for each step."""

import html

COLOURS = {"ours": "#0b6bcb", "local": "#9aa4af", "network": "#d98a2b", "ceiling": "#39424c"}
LEGEND = {"ours": "Tensorkeep", "network": "over the network", "local": "local files"}
STEPS = {"save": "Durable save", "cold load": "Cold load", "warm load": "Warm load"}
LABELS, PANEL, BARS, LINE = 160, 240, 185, 17


def text(x, y, words, extra=""):
    return f'<text x="{x:.0f}" y="{y:.0f}" {extra}>{html.escape(words)}</text>'


def bar(x, y, row, longest):
    """With a whisker from the slowest round to the fastest."""
    rate, rounds = row["gb_per_second"], row["rounds"]
    median, low, high = (x + BARS * each / longest for each in (rate, min(rounds), max(rounds)))
    colour = COLOURS[row["kind"]]
    return [
        f'<rect x="{x}" y="{y - 11}" width="{median - x:.1f}" height="13" fill="{colour}"/>',
        f'<path d="M{low:.1f} {y - 4.5}H{high:.1f}" stroke="#111"/>',
        text(high + 4, y, f"{rate:.2f}" if rate >= 0.1 else f"{rate:.3f}"),
    ]


def band(top, title, rows):
    names = list(dict.fromkeys(row["contender"] for row in rows))
    lines = {name: top + LINE * (number + 1) for number, name in enumerate(names)}
    shapes = [text(8, top, title, 'font-weight="bold"')]
    shapes += [text(LABELS - 6, y, name, 'text-anchor="end"') for name, y in lines.items()]
    for column, (step, heading) in enumerate(STEPS.items()):
        x, shown = LABELS + column * PANEL, [row for row in rows if row["step"] == step]
        longest = max(max(row["rounds"]) for row in shown)
        shapes.append(text(x + 20, top, heading, 'fill="#555"'))
        shapes += [part for row in shown for part in bar(x, lines[row["contender"]], row, longest)]
    return shapes, top + LINE * (len(names) + 2)


def draw(rows):
    # Without the ceilings and the variants of the C++ client.
    rows = [r for r in rows if r["kind"] in ("local", "network") or "Tensorkeep" in r["contender"]]
    shapes = [
        text(8, 18, "GB/s: medians, and the range of the rounds. Each panel has its own scale.")
    ]
    for number, (kind, words) in enumerate(LEGEND.items()):
        shapes.append(text(510 + 125 * number, 18, f"■ {words}", f'fill="{COLOURS[kind]}"'))
    top = 46
    for title in dict.fromkeys(row["workload"] for row in rows):
        more, top = band(top, title, [row for row in rows if row["workload"] == title])
        shapes += more
    size = f'width="{LABELS + 3 * PANEL}" height="{top - LINE}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])
