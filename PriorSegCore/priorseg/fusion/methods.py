"""The ways to fuse a stack of atlases, by the names in `FusionParameters`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from priorseg.fusion.joint import fuse_jointly
from priorseg.fusion.stack import Fused, Stack
from priorseg.progress import Progress


@dataclass(frozen=True)
class Method:
    """`fuse`, and what it needs of the stack.

    Without `deformable` the atlases are aligned only affinely. `cue` says what `Stack.cues` must hold for each atlas:
    its image before deformation, or the Jacobian determinant of its deformation.
    """

    fuse: Callable[[Stack, Progress], Fused]
    deformable: bool = True
    cue: Literal["undeformed image", "jacobian"] | None = None


METHODS = {"joint": Method(fuse_jointly)}
