"""The race as an SVG: a band for each workload, and in it a panel for each step."""

import html

# By a row's kind, and by whether its bytes cross a socket.
GROUPS = {
    ("ours", False): ("Tensorkeep, same host", "#0b3d91"),
    ("peer", False): ("local files", "#9aa4af"),
    ("ours", True): ("Tensorkeep, gRPC", "#2e9bf0"),
    ("peer", True): ("network stores", "#d98a2b"),
}
STEPS = {"save": "Durable save", "cold load": "Cold load", "warm load": "Warm load"}
LABELS, PANEL, BARS, LINE = 190, 240, 185, 17


def group_of(row):
    return row["kind"], row["networked"]


def text(x, y, words, extra=""):
    return f'<text x="{x:.0f}" y="{y:.0f}" {extra}>{html.escape(words)}</text>'


def bar(x, y, row, longest):
    """With a whisker from the slowest round to the fastest."""
    rate, rounds = row["gb_per_second"], row["rounds"]
    median, low, high = (x + BARS * each / longest for each in (rate, min(rounds), max(rounds)))
    colour = GROUPS[group_of(row)][1]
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
    # Without the ceilings and the variants of the clients.
    rows = [r for r in rows if r["kind"] == "peer" or r["contender"].startswith("Tensorkeep")]
    rows.sort(key=lambda row: list(GROUPS).index(group_of(row)))
    shapes = [
        text(8, 18, "GB/s: medians, and the range of the rounds. Each panel has its own scale.")
    ]
    for number, (words, colour) in enumerate(GROUPS.values()):
        shapes.append(text(8 + 170 * number, 36, f"■ {words}", f'fill="{colour}"'))
    top = 64
    for title in dict.fromkeys(row["workload"] for row in rows):
        more, top = band(top, title, [row for row in rows if row["workload"] == title])
        shapes += more
    size = f'width="{LABELS + 3 * PANEL}" height="{top - LINE}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])
