"""The parameters of registration."""

from dataclasses import dataclass

from priorseg.parameters import Parameters, parameter


def metric_parameter() -> str:
    """The choice of metric, which every method that registers offers."""
    return parameter(
        "auto",
        "Similarity",
        "How images are compared. 'correlation' needs the same contrast in both. 'mutual-information' works across "
        "contrasts but is less exact. 'auto' takes correlation if it finds a good match.",
        choices=("auto", "correlation", "mutual-information"),
    )


@dataclass(frozen=True)
class RegistrationParameters(Parameters):
    """Which transform is sought, and by which measure."""

    model: str = parameter(
        "diffeomorphic",
        "Transform",
        "'rigid' turns and shifts, 'affine' also stretches and shears, and 'diffeomorphic' also bends without folding.",
        choices=("rigid", "affine", "diffeomorphic"),
    )
    stiffness: float = parameter(
        0.1, "Stiffness", "Higher gives a smoother deformation, and lower follows finer detail.", limits=(0.0, 2.0)
    )
    metric: str = metric_parameter()
