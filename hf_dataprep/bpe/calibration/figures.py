"""What a calibration reports. Importing this loads nothing slow."""

from typing import TypedDict

from hf_dataprep.errors import DataprepError


class CannotCalibrate(DataprepError):
    """There is too little text, or the model is not of the kind. Unless calibration was asked for, the means stay."""


class Losses(TypedDict):
    """Bits a byte on text that nothing was fitted to."""

    bytes: int
    mean: float
    calibrated: float


class Calibration(TypedDict):
    strength: float  # how far the rows went from the mean towards the fitted ones: 0 if those were no better
    tokens_read: int
    tokens_counted: int
    held_out: Losses
    control: Losses


def describe(calibration: Calibration) -> str:
    if calibration["strength"] == 0:
        return "Calibration did not clearly beat the mean on held-out text, or cost the control text: the means stay."
    held_out = calibration["held_out"]
    control = calibration["control"]
    return (
        f"Calibration took held-out text from {held_out['mean']:.3f} to {held_out['calibrated']:.3f} bits a byte, "
        f"and control text from {control['mean']:.3f} to {control['calibrated']:.3f}."
    )
