"""The parameters of multi-atlas segmentation."""

from dataclasses import dataclass

from priorseg.parameters import Parameters, parameter
from priorseg.registration.parameters import metric_parameter


@dataclass(frozen=True)
class FusionParameters(Parameters):
    """How atlases are chosen, and how their labels are combined."""

    method: str = parameter(
        "joint",
        "Method",
        "How the atlases' labels are combined. 'joint' weighs atlases patch by patch and discounts shared errors.",
        choices=("joint",),
    )
    atlases: int = parameter(
        40, "Atlases", "How many of the library's most similar cases are used. Time grows in step.", limits=(1, 100)
    )
    metric: str = metric_parameter()
