"""The document of a `MetaAnalysis`."""

from collections.abc import Iterator

from ivfkit.domain.estimate import Estimate
from ivfkit.evidence.meta.report.forest_plot import build_forest_figures
from ivfkit.evidence.meta.report.formatting import (
    AREAS,
    UNDEFINED,
    format_chi_square,
    format_i2,
    format_limits,
    format_study_count,
    format_with_limits,
)
from ivfkit.evidence.meta.report.probast import build_probast_blocks
from ivfkit.evidence.meta.report.sroc_plot import build_sroc_figure
from ivfkit.evidence.meta.sroc import BivariateModel
from ivfkit.evidence.meta.synthesis import MetaAnalysis
from ivfkit.reports.document import Block, Caution, Document, Heading, Paragraph, Table

_POSITIVE_CALLS = (
    "The O:E of positive calls is (TP + FN)/(TP + FP). It depends on the threshold and is not "
    "calibration, which needs the sum of the predicted probabilities as column E."
)


def build_meta_document(result: MetaAnalysis) -> Document:
    blocks: list[Block] = [*_build_summary_section(result), *map(Caution, result.notes)]
    if result.excluded:
        rows = [[row.study, row.reason] for row in result.excluded]
        blocks.append(Table(["Study", "Why"], rows, f"Left out: {len(rows)}"))
    for section in (
        _build_subgroup_section,
        _build_sroc_section,
        _build_bayesian_section,
        _build_leave_one_out_section,
    ):
        blocks += section(result)
    blocks += build_probast_blocks(result.studies)
    blocks += _build_methods_section(result)
    blocks += [
        f for key, m in result.measures.items() if m.studies for f in build_forest_figures(key, m)
    ]
    subject = "Meta-analysis" if result.measures else "Appraisal"
    return Document(f"{subject} of {format_study_count(len(result.studies))}", blocks)


def _build_summary_section(result: MetaAnalysis) -> Iterator[Block]:
    rows = []
    for key, measure in result.measures.items():
        heterogeneity = measure.pooled.heterogeneity
        rows.append(
            [
                measure.label + (" (Bayesian)" if measure.bayesian else ""),
                str(len(measure.studies)),
                format_with_limits(measure.estimate, key),
                format_limits((measure.bayesian or measure.pooled).prediction, key),
                format_i2(measure.pooled),
                f"{heterogeneity.tau2.estimate:.3f}"
                if heterogeneity and heterogeneity.tau2
                else UNDEFINED,
                format_chi_square(heterogeneity.cochran if heterogeneity else None),
            ]
        )
    if rows:
        columns = ["Measure", "Studies", "Pooled (95% interval)", "Prediction interval", "I²"]
        yield Table([*columns, "τ²", "Heterogeneity"], rows)
    if "oe_positive_calls" in result.measures:
        yield Paragraph(_POSITIVE_CALLS)


def _build_subgroup_section(result: MetaAnalysis) -> Iterator[Block]:
    rows = []
    for key, measure in result.measures.items():
        for index, (group, pooled) in enumerate(measure.subgroups.items()):
            label, test = (
                ("", "") if index else (measure.label, format_chi_square(measure.subgroup_test))
            )
            estimate = format_with_limits(pooled.estimate, key)
            rows.append([label, group, str(pooled.studies), estimate, format_i2(pooled), test])
    if rows:
        yield Heading("Subgroups")
        columns = ["Measure", "Subgroup", "Studies", "Pooled (95% CI)", "I²", "Between subgroups"]
        yield Table(columns, rows)


def _build_sroc_section(result: MetaAnalysis) -> Iterator[Block]:
    if result.bivariate is None:
        return
    yield Heading("Summary ROC")
    labels = ["Sensitivity", "Specificity", *AREAS.values()]
    labels += ["False-positive rates seen", "Correlation of the logits"]
    models = [("All studies", result.bivariate), *result.bivariate_subgroups.items()]
    for start in range(0, len(models), 4):
        names, fits = zip(*models[start : start + 4], strict=True)
        columns = [_format_model_cells(fit) if fit else [UNDEFINED] * len(labels) for fit in fits]
        yield Table(["Bivariate model", *names], list(zip(labels, *columns, strict=True)))
    if result.bivariate.curve:
        yield Paragraph(
            "AUC and partial AUC follow R's mada, in which a perfect curve scores 0.990. A partial "
            "AUC is the mean sensitivity over the false-positive rates seen; the rest of the "
            "curve is extrapolated."
        )
    yield build_sroc_figure(result, result.bivariate)


def _format_model_cells(model: BivariateModel) -> list[str]:
    cells = [format_with_limits(e, "sensitivity") for e in (model.sensitivity, model.specificity)]
    if model.curve is None:
        return cells + [UNDEFINED] * (len(AREAS) + 2)
    cells += [format_with_limits(getattr(model.curve, area)) for area in AREAS]
    return [*cells, "{:.3f}–{:.3f}".format(*model.curve.fpr_range), f"{model.correlation:.2f}"]


def _build_bayesian_section(result: MetaAnalysis) -> Iterator[Block]:
    rows = []
    for measure in result.measures.values():
        if bayes := measure.bayesian:
            fits: list[tuple[str, Estimate | None, Estimate | None]] = [
                ("Bayesian, equal-tailed", bayes.pooled, bayes.prediction),
                ("Bayesian, highest density", bayes.pooled_hpd, bayes.prediction_hpd),
                ("Frequentist", measure.pooled.estimate, measure.pooled.prediction),
            ]
            rows += [
                [measure.label, model_name, format_with_limits(e), format_limits(prediction)]
                for model_name, e, prediction in fits
            ]
    if rows:
        yield Heading("Bayesian and frequentist results")
        yield Table(["Measure", "Model", "Pooled (95% interval)", "Prediction interval"], rows)


def _build_leave_one_out_section(result: MetaAnalysis) -> Iterator[Block]:
    rows = [
        [
            "" if i else m.label,
            omitted.study,
            format_with_limits(omitted.pooled.estimate, key),
            format_i2(omitted.pooled),
        ]
        for key, m in result.measures.items()
        for i, omitted in enumerate(m.leave_one_out)
    ]
    if rows:
        yield Heading("Leaving out one study at a time")
        yield Table(["Measure", "Without", "Pooled (95% CI)", "I²"], rows)


def _build_methods_section(result: MetaAnalysis) -> Iterator[Block]:
    measures_by_method: dict[str, list[str]] = {}
    for measure in result.measures.values():
        if measure.bayesian:
            measures_by_method.setdefault(measure.bayesian.method, []).append(measure.label)
        suffix = " (frequentist result, heterogeneity, subgroups)" if measure.bayesian else ""
        measures_by_method.setdefault(measure.method, []).append(measure.label + suffix)
    if result.bivariate:
        measures_by_method[result.bivariate.method] = ["Summary ROC"]
    if measures_by_method:
        yield Heading("Methods")
        yield from (
            Paragraph(f"{', '.join(labels)}: {method}.")
            for method, labels in measures_by_method.items()
        )
        yield Paragraph(
            "Frequentist prediction intervals use t on k − 2 degrees of freedom and need three "
            "studies. τ² is on the pooling scale, and each subgroup has its own. Where a normal "
            "approximation is used, a study with an empty cell has 0.5 added to its cells."
        )
