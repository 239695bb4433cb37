"""Draws the speed-ups of the large shapes in docs/benchmarks.md as docs/speed.svg."""

import math
import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
COLOURS = {"Python": "#0072b2", "Java": "#d55e00", "Go": "#009e73", "Rust": "#7f3f98"}
LEFT, TOP, ROW, DOUBLING, TICKS = 120, 50, 26, 80, (0.5, 1, 2, 4, 8, 16, 32, 64)


def speedups(page, sdk):
    table = page.partition(f"| {sdk}, large | Size |")[2].partition("\n\n")[0]
    return {shape: float(ratio) for shape, ratio in re.findall(r"`(\w+)`.* ([\d.]+)x ", table)}


def across(ratio):
    return round(LEFT + DOUBLING * math.log2(ratio / TICKS[0]))


def draw(page):
    series = {sdk: speedups(page, sdk) for sdk in COLOURS}
    down = {shape: TOP + ROW * row + ROW // 2 for row, shape in enumerate(series["Python"])}
    width, bottom = across(TICKS[-1]) + 30, TOP + ROW * len(down)
    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 30}"'
    yield ' font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="white"/>'
    yield '<text x="10" y="25" font-weight="bold">Times as fast as the fastest peer</text>'
    for tick in TICKS:
        colour = "black" if tick == 1 else "#ccc"
        yield f'<path d="M{across(tick)} {TOP}V{bottom}" stroke="{colour}"/>'
        yield f'<text x="{across(tick)}" y="{bottom + 18}" text-anchor="middle">{tick}x</text>'
    for shape, y in down.items():
        yield f'<text x="10" y="{y + 4}">{shape}</text>'
        yield f'<path d="M{LEFT} {y}H{across(TICKS[-1])}" stroke="#eee"/>'
    for place, (sdk, colour) in enumerate(COLOURS.items()):
        yield f'<text x="{width - 300 + 72 * place}" y="25" fill="{colour}">&#9679; {sdk}</text>'
        for shape, ratio in series[sdk].items():
            y = down[shape] + 4 * place - 6
            yield f'<circle cx="{across(ratio)}" cy="{y}" r="4.5" fill="{colour}"/>'
    yield "</svg>\n"


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text("\n".join(draw((DOCS / "benchmarks.md").read_text())))
