"""Draws docs/quality-speed.png from the tables in docs/results.md, so that the two cannot disagree."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
BUNDLED_MODELS = "default", "fast", "SwiniPASSR"
PEER_SPEED_COLUMNS = {"compact": "OpenVINO"}  # by the peer's row in the quality table


def read_table_cell(heading, row, column):
    """Return the number at `row` and `column` of the first table under `heading` that has that column."""
    text = (DOCS / "results.md").read_text("utf-8").partition(f"# {heading}\n")[2]
    for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        header, *rows = ([cell.strip(" `*") for cell in line.split("|")[1:-1]] for line in table.splitlines())
        if column in header:
            return float(next(cells for cells in rows if cells[0] == row)[header.index(column)])
    raise LookupError(f"results.md has no column {column!r} under the heading {heading!r}")


figure = Figure((6, 3.6), dpi=110, layout="constrained")
axes = figure.subplots()
for name in [*BUNDLED_MODELS, *PEER_SPEED_COLUMNS]:
    speed_column = PEER_SPEED_COLUMNS.get(name, name)
    point = read_table_cell("Speed", "960×540 ×4", speed_column), read_table_cell("Image quality", name, "Video")
    axes.scatter(*point, color="tab:blue" if name in BUNDLED_MODELS else "tab:gray")
    axes.annotate(name, point, xytext=(6, 3), textcoords="offset points")
axes.set(xlabel="pairs per second at 960×540 ×4, on two CPU cores", ylabel="PSNR on video at ×4 (dB)")
axes.set_xlim(0, 1.15 * axes.get_xlim()[1])
axes.margins(y=0.1)
axes.grid(alpha=0.3)
figure.savefig(DOCS / "quality-speed.png")
