"""Where does its time really go? The one question that runs the program, so a button asks it."""

from ...errors import Error
from ..measured import measured
from . import Json, Scene, view


@view
def profile(scene: Scene, trial: int) -> Json:
    chosen = scene.trial(trial)
    nest, hardware = scene.state.nest_of(chosen), scene.hardware(chosen)
    if not (scene.profile and hardware):
        raise Error("Measuring runs the program, which only a notebook does.")
    return measured(nest, hardware, scene.profile(trial))
