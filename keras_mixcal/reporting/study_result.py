"""What a comparison or an experiment finds, and the files that it is written to."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from keras_mixcal.data.csv_table import write_csv
from keras_mixcal.files import written_whole
from keras_mixcal.reporting.page import write_page
from keras_mixcal.reporting.samples import OverSeeds

Cell = str | OverSeeds | None

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": "$<$", ">": "$>$", "|": "$|$", "±": r"$\pm$", "–": "--", "×": r"$\times$"},
    **{"λ": r"$\lambda$", "α": r"$\alpha$", "ε": r"$\varepsilon$"},
}


@dataclass(frozen=True)
class StudyResult:
    """One table over many runs.

    Attributes:
        findings: What the table says, in sentences.
        notes: How it was measured, and how that differs from a paper.
        cautions: Runs that failed, and other reasons for doubt.
        figures: Each plot by the name of its file.
        runs: Each run's folder by its name.
    """

    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    title: str = ""
    findings: Sequence[str] = ()
    notes: Sequence[str] = ()
    cautions: Sequence[str] = ()
    figures: Mapping[str, Figure] = field(default_factory=dict)
    runs: Mapping[str, Path] = field(default_factory=dict)
    command: str = ""

    def texts(self) -> list[list[str]]:
        """Return the rows as they are printed."""
        return [["–" if cell is None else str(cell) for cell in row] for row in self.rows]

    def content(self) -> dict[str, Any]:
        """Return what the JSON file holds. Rates are fractions."""

        def plain(cell: Cell) -> Any:
            if not isinstance(cell, OverSeeds):
                return cell
            return {"mean": cell.mean, "sd": cell.spread, "values": list(cell.values)}

        rows = [dict(zip(self.headings, map(plain, row), strict=True)) for row in self.rows]
        said = {key: list(getattr(self, key)) for key in ("findings", "notes", "cautions")}
        return {"title": self.title, "command": self.command, "rows": rows, **said}

    def markdown(self) -> str:
        """Return the table, with its findings and notes under it."""
        cells = self.headings, *self.texts()
        header, *rows = (f"| {' | '.join(map(_as_markdown, row))} |" for row in cells)
        rule = "".join("|---:" if numeric else "|---" for numeric in self.numeric_columns()) + "|"
        table = "\n".join([header, rule, *rows])
        said = map(_as_markdown, (*self.findings, *self.cautions, *self.notes))
        return "\n\n".join([f"# {_as_markdown(self.title)}", table, *said]) + "\n"

    def latex(self) -> str:
        """Return a `table` for a document that loads `booktabs`."""
        cells = self.headings, *self.texts()
        header, *rows = (" & ".join(map(_as_latex, row)) + r" \\" for row in cells)
        columns = "".join("r" if numeric else "l" for numeric in self.numeric_columns())
        caption = _as_latex(" ".join([f"{self.title}.", *self.cautions, *self.notes]))
        lines = [r"\begin{table}", r"\centering\small", rf"\caption{{{caption}}}"]
        lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])

    def numeric_columns(self) -> list[bool]:
        """Whether each column holds figures."""
        return [
            any(isinstance(row[column], OverSeeds) for row in self.rows)
            for column in range(len(self.headings))
        ]

    def write(self, folder: Path, stem: str) -> None:
        """Write `<stem>.csv`, `.md` and `.tex`, each plot as a PNG, and `report.html`."""
        columns: dict[str, list[Any]] = {}
        for index, heading in enumerate(self.headings):
            cells = [row[index] for row in self.rows]
            columns[heading] = [c.mean if isinstance(c, OverSeeds) else c for c in cells]
            spreads = [c.spread if isinstance(c, OverSeeds) else None for c in cells]
            if any(spread is not None for spread in spreads):
                columns[f"{heading} sd"] = spreads
        write_csv(folder / f"{stem}.csv", list(columns), zip(*columns.values(), strict=True))
        for ending, text in (("md", self.markdown()), ("tex", self.latex())):
            with written_whole(folder / f"{stem}.{ending}") as partial:
                partial.write_text(text, encoding="utf-8")
        for name, figure in self.figures.items():
            with written_whole(folder / f"{name}.png") as partial:
                figure.savefig(partial, dpi=200)
        links = {name: os.path.relpath(run, folder) for name, run in self.runs.items()}
        links = {name: Path(link, "report.html").as_posix() for name, link in links.items()}
        write_page("study.html", folder / "report.html", result=self, links=links)


def _as_markdown(text: str) -> str:
    return re.sub(r"([\\`*_<>\[\]|&])", r"\\\1", text)


def _as_latex(text: str) -> str:
    return "".join(_LATEX.get(sign, sign) for sign in text)
