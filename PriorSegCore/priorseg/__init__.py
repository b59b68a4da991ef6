"""Segment a scan from a few outlined cases. For research use; not a certified medical device.

The names here cover the usual work. Each method's parameters, and the rarer functions, are in the packages beside
them, such as `priorseg.shape`. Nothing heavy is imported until it is used.

Examples
--------
>>> import priorseg
>>> library = priorseg.open_library("cases")
>>> result = priorseg.segment(priorseg.read_image("scan.nii.gz"), library)
>>> result.failure is None
True
>>> priorseg.write_segmentation(result.segmentation, "result.seg.nrrd")
"""

from typing import TYPE_CHECKING

from priorseg.runtime import lazy

if TYPE_CHECKING:
    from priorseg import (
        atlas_em as atlas_em,
        cohort as cohort,
        completion as completion,
        consensus as consensus,
        filters as filters,
        intensity as intensity,
        io as io,
        library as library,
        mrf as mrf,
        shape as shape,
    )
    from priorseg.cohort import segment_folder as segment_folder
    from priorseg.completion import complete as complete
    from priorseg.consensus import combine as combine
    from priorseg.correction import correct as correct
    from priorseg.errors import InputError as InputError
    from priorseg.evaluation import evaluate as evaluate
    from priorseg.fusion import FusionParameters as FusionParameters
    from priorseg.geometry.region import Region as Region
    from priorseg.io import (
        read_image as read_image,
        read_segmentation as read_segmentation,
        write_image as write_image,
        write_segmentation as write_segmentation,
    )
    from priorseg.library import (
        add_case as add_case,
        build_library as build_library,
        open_library as open_library,
        segment as segment,
    )
    from priorseg.progress import Progress as Progress
    from priorseg.registration import register as register
    from priorseg.result import Result as Result
    from priorseg.segments.segmentation import Segmentation as Segmentation
    from priorseg.shape import (
        fit_shape as fit_shape,
        level_set as level_set,
        load_model as load_model,
        save_model as save_model,
        train_model as train_model,
    )
    from priorseg.validation import validate as validate

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = lazy.attach(__name__, __file__)
