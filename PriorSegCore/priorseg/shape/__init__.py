"""Statistical shape models: training, active shape fitting, and the level set with a shape prior."""

from typing import TYPE_CHECKING

from priorseg import lazy
from priorseg.shape.parameters import FitParameters, TrainingParameters

if TYPE_CHECKING:
    from priorseg.shape.active.fitting import Fitter, fit_shape
    from priorseg.shape.levelset import LevelSetParameters, level_set
    from priorseg.shape.model import ShapeModel, export_model
    from priorseg.shape.store import load_model, save_model
    from priorseg.shape.training import train_model

__all__ = [
    "FitParameters",
    "Fitter",
    "LevelSetParameters",
    "ShapeModel",
    "TrainingParameters",
    "export_model",
    "fit_shape",
    "level_set",
    "load_model",
    "save_model",
    "train_model",
]
__getattr__ = lazy.exports(
    __name__,
    Fitter="active.fitting",
    fit_shape="active.fitting",
    LevelSetParameters="levelset",
    level_set="levelset",
    ShapeModel="model",
    export_model="model",
    load_model="store",
    save_model="store",
    train_model="training",
)
