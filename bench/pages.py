"""Writes measured figures into the manual's tables."""
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
PAGES = [DOCS / "performance.md", DOCS / "contributing" / "benchmarks.md"]
ELSEWHERE = "†"  # Marks a cell whose figure stands on the other page.


def with_figures(page: str, figures: dict[str, str]) -> str:
    """A line is found by its cell in the column "row". Columns that `figures` does not name keep their text."""
    lines: list[str] = []
    columns: list[str] = []
    for line in page.splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]] if line.startswith("|") else []
        if not cells or not columns:
            columns = cells
        elif dict(zip(columns, cells)).get("row") == figures["row"]:
            cells = [cell if cell == ELSEWHERE else figures.get(column, cell) for column, cell in zip(columns, cells)]
            line = f"| {' | '.join(cells)} |"
        lines.append(line + "\n")
    return "".join(lines)


def update_pages(figures: dict[str, str]) -> None:
    figures = {**figures, "compared with": figures["peer"]}  # To a user, a peer is the other end of a connection.
    for page in PAGES:
        page.write_text(with_figures(page.read_text(encoding="utf-8"), figures), encoding="utf-8")
