"""Draws the table "Beside the peers", read as Markdown from standard input, as SVG."""

import sys
from html import escape

PANELS = {"start, ms": "Start to exit, ms (less is better)",
          "a download under an allow-list, MB/s": "Download under an allow-list, MB/s"}
WIDTH, LABEL, BAR, LINE = 400, 90, 240, 22


def read_rows(text: str) -> dict[str, dict[str, str]]:
    """The cells that hold a figure, by row and by contender."""
    section = text.partition("## Beside the peers")[2].partition("\n## ")[0]
    header, *rows = [[cell.strip() for cell in line.strip("|").split("|")]
                     for line in section.splitlines() if line.startswith("|")] or [[]]
    return {row[0]: {name: cell for name, cell in zip(header[1:-2], row[1:]) if cell[:1].isdigit()}
            for row in rows}


def panel(left: int, title: str, cells: dict[str, str]) -> list[str]:
    values = {name: float(cell.replace(",", "")) for name, cell in cells.items()}
    shapes = [f'<text x="{left}" y="16" font-weight="bold">{escape(title)}</text>']
    for number, (name, value) in enumerate(values.items()):
        top, length = 28 + number * LINE, max(1.0, BAR * value / max(values.values()))
        shapes.append(f'<text x="{left}" y="{top + 12}">{escape(name)}</text>'
                      f'<rect x="{left + LABEL}" y="{top}" width="{length:.0f}" height="15" '
                      f'fill="{"#2a9d6f" if name == "berm" else "#9aa4ae"}"/>'
                      f'<text x="{left + LABEL + length + 6:.0f}" y="{top + 12}">'
                      f'{escape(cells[name])}</text>')
    return shapes


def main() -> int:
    rows = read_rows(sys.stdin.read())
    if not all(rows.get(name) for name in PANELS):
        print('chart: the input has no whole table "Beside the peers"', file=sys.stderr)
        return 1
    height = 28 + LINE * max(len(rows[name]) for name in PANELS)
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH * len(PANELS)}" '
          f'height="{height}" font-family="sans-serif" font-size="13" fill="#76808a">')
    for number, (name, title) in enumerate(PANELS.items()):
        print(*panel(number * WIDTH, title, rows[name]), sep="\n")
    print("</svg>")
    return 0


if __name__ == "__main__":
    sys.exit(main())
