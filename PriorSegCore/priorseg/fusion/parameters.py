"""The parameters of multi-atlas segmentation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from priorseg.errors import InputError
from priorseg.fusion.rules import FUSION_RULES
from priorseg.parameters import ListFormat, Parameters, list_parameter, parameter
from priorseg.registration.parameters import metric_parameter


def _read_names(given: str | Iterable[str | int]) -> tuple[str, ...]:
    if not isinstance(given, Iterable):
        raise InputError(f"Structures must be a list of names or values, not {given!r}")
    names = given.split(",") if isinstance(given, str) else map(str, given)
    return tuple(filter(None, map(str.strip, names)))


@dataclass(frozen=True)
class FusionParameters(Parameters):
    """The parameters of multi-atlas segmentation by `segment`.

    Attributes
    ----------
    method
        The label fusion rule. "joint" is joint label fusion, and the only rule that a built library's learning
        improves. "vote", "staple" and "shape-average" use the labels alone. "weighted-before", "weighted-after" and
        "weighted-jacobian" are locally weighted votes. "patch", "src", "ddls" and "hierarchical" let similar patches
        vote.
    atlases
        How many of the library's most similar cases are registered and fused. Time grows in step. At the default, a
        library that has learned uses only as many as it needs.
    metric
        The similarity measure of registration, as in `RegistrationParameters`.
    structures
        Segment only these, by name or value, which is quicker. "Spinal cord=Myelon" is one structure that the cases
        call by either name. By default all are segmented.
    probabilities
        Also give each structure's probability map.

    References
    ----------
    - Wang H, Suh JW, Das SR, Pluta JB, Craige C, Yushkevich PA. Multi-atlas segmentation with joint label fusion.
      IEEE Transactions on Pattern Analysis and Machine Intelligence 35, 2013. https://doi.org/10.1109/TPAMI.2012.143

    Examples
    --------
    >>> from priorseg.fusion import FusionParameters
    >>> FusionParameters("vote", atlases=10, structures=["Ventricle", 2]).structures
    ('Ventricle', '2')
    """

    method: str = parameter(
        "joint",
        "Method",
        "How the atlases' labels are combined. "
        + " ".join(f"'{name}' {rule.help}." for name, rule in FUSION_RULES.items()),
        choices=tuple(FUSION_RULES),
    )
    atlases: int = parameter(
        40, "Atlases", "How many of the library's most similar cases are used. Time grows in step.", limits=(1, 100)
    )
    metric: str = metric_parameter()
    structures: Sequence[str] = list_parameter(
        "Structures",
        "Only these of the library's structures, by name or value and with commas between them, which is quicker. "
        "'Spinal cord=Myelon' is one structure that the cases call by either name. Left empty, all are segmented.",
        ListFormat(_read_names, ", ".join),
    )
    probabilities: bool = parameter(False, "Probability maps", "Also give each structure's probability.")
