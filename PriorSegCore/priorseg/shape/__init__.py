"""Statistical shape models: training, active shape fitting, and the level set with a shape prior."""

from priorseg.shape.parameters import FitParameters, TrainingParameters

__all__ = ["FitParameters", "TrainingParameters"]
