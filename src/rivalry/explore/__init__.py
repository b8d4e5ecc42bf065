"""The live page, and the calls that repeat what it shows."""

from rivalry.explore.axes import Axis, feature_axis, gradient_axis, study_axis
from rivalry.explore.steering import Outcome, steer, sweep

__all__ = ["Axis", "Outcome", "feature_axis", "gradient_axis", "steer", "study_axis", "sweep"]
