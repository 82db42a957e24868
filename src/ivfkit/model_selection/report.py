"""Report sections and cautions for held-out results."""

from dataclasses import replace

from ivfkit.evidence.validation.report import build_validation_blocks
from ivfkit.evidence.validation.results import Validation
from ivfkit.reports.document import Block, Figure

# For a cycle outcome, a higher AUC usually indicates target leakage.
MAX_PLAUSIBLE_AUC = 0.85


def get_held_out_cautions(held_out: Validation) -> tuple[str, ...]:
    """Return at most one caution: AUC near chance, implausibly high, or no gain over age."""
    auc, age = held_out.auc, held_out.age_alone
    if auc.low is None or auc.low <= 0.5:
        return (
            "On unseen patients the model did not clearly beat chance. Do not counsel with it.",
        )
    if auc.estimate > MAX_PLAUSIBLE_AUC:
        return (
            f"An AUC of {auc.estimate:.2f} is far above what is usual for an IVF outcome. Check "
            "that every input is known beforehand; several together can give the outcome away.",
        )
    if age is None:
        return ("The model was not compared with age alone, as its table had no age.",)
    if age.difference.low is None or age.difference.low <= 0:
        return ("On unseen patients the model did not clearly beat age alone.",)
    return ()


def build_held_out_figures(held_out: Validation) -> list[Block]:
    """Return the figures of the validation report for `held_out`."""
    figures = [block for block in build_validation_blocks(held_out) if isinstance(block, Figure)]
    # The terminal shows no figures, so their captions name them in place of a heading.
    return [replace(figure, caption=f"On unseen patients. {figure.caption}") for figure in figures]
