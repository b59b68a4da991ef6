"""Libraries of outlined cases, and segmentation from them."""

from typing import TYPE_CHECKING

from priorseg.runtime import lazy

if TYPE_CHECKING:
    from priorseg.library.add import add_case as add_case, add_to_library as add_to_library
    from priorseg.library.build import (
        build_library as build_library,
        export_cases as export_cases,
        remove_cases as remove_cases,
    )
    from priorseg.library.cases import (
        Library as Library,
        library_from_cases as library_from_cases,
        open_library as open_library,
    )
    from priorseg.library.diagnostics import check_library as check_library, find_suspects as find_suspects
    from priorseg.library.learning import learn as learn
    from priorseg.library.learning_report import describe_learning as describe_learning
    from priorseg.library.multi_atlas import segment as segment
    from priorseg.library.probabilistic import run_atlas_em as run_atlas_em
    from priorseg.library.records import (
        AddOptions as AddOptions,
        AlreadyInLibrary as AlreadyInLibrary,
        LearningReport as LearningReport,
        LinkedCases as LinkedCases,
        OpenQuestions as OpenQuestions,
        Unlisted as Unlisted,
    )
    from priorseg.library.structure_edits import (
        drop_structures as drop_structures,
        edit_structure as edit_structure,
        list_structures as list_structures,
        merge_structures as merge_structures,
        restore_structures as restore_structures,
    )

__getattr__, __dir__, __all__ = lazy.attach(__name__, __file__)
