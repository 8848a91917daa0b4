import numpy as np

from tests.apredator.seabeds import survey
from tp3d_apredator.geometry.transforms import move, rigid
from tp3d_apredator.survey.frontend.bending import unbend


def test_a_strain_is_taken_out_and_the_rigid_motion_left_in():
    source, target = survey(), survey(west=30)
    middle, motion = source.mean(axis=0), rigid(0.1, (20, -10, 1))
    strained = source + (source - middle) @ [[0.05, 0.03, 0], [0, -0.02, 0], [0, 0, 0]]
    guesses = rigid(shift=(40, 0, 0)), np.linalg.inv(motion)
    straight = unbend(move(strained, motion), target, guesses)
    assert np.abs(move(straight, guesses[1]) - source).max() < 0.4 < 3 < np.abs(strained - source).max()
    assert unbend(source, target, (np.eye(4),)) is None
