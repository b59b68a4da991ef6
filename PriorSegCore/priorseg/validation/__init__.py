"""Cross-validate a library, and report how far it can be trusted."""

from typing import TYPE_CHECKING

from priorseg import lazy
from priorseg.validation.parameters import METHODS, ValidationParameters

if TYPE_CHECKING:
    from priorseg.validation.page import write_report
    from priorseg.validation.people import people_by_pattern, read_people
    from priorseg.validation.results import Validation, write_scores
    from priorseg.validation.trials import validate

__all__ = [
    "METHODS",
    "Validation",
    "ValidationParameters",
    "people_by_pattern",
    "read_people",
    "validate",
    "write_report",
    "write_scores",
]
__getattr__ = lazy.exports(
    __name__,
    validate="trials",
    write_report="page",
    people_by_pattern="people",
    read_people="people",
    Validation="results",
    write_scores="results",
)
