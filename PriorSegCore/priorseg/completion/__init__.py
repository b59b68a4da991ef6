"""Complete structures from a few drawn slices, with no library."""

from typing import TYPE_CHECKING

from priorseg.runtime import lazy

if TYPE_CHECKING:
    from priorseg.completion.from_slices import complete as complete
    from priorseg.completion.parameters import CompletionParameters as CompletionParameters, NextSlice as NextSlice

__getattr__, __dir__, __all__ = lazy.attach(__name__, __file__)
