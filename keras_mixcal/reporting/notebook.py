"""What a notebook shows of a run."""

import jinja2

from keras_mixcal.calibration import Evaluation
from keras_mixcal.reporting import charts


def summary_html(name: str, evaluation: Evaluation) -> str:
    """Return the verdict and the reliability diagrams as a fragment of a page."""
    loader = jinja2.PackageLoader("keras_mixcal.reporting")
    template = jinja2.Environment(loader=loader, autoescape=True).get_template("notebook.html")
    return template.render(
        name=name,
        metrics=evaluation.metrics,
        verdict=evaluation.verdict,
        diagrams=charts.reliability_charts(evaluation),
    )
