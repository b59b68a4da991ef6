"""The colours by which the raters of a consensus are told apart."""

import itertools
import math

import numpy as np
import pytest

from mrml import scenes
from priorseg_slicer.nodes.rater_colors import color_raters, raters_of, remember_raters

GREEN, RED, BLUE = (0.5, 0.68, 0.5), (1.0, 0.0, 0.0), (0.0, 0.0, 1.0)


def outline(scene, *colors):
    node = scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    node.CreateDefaultDisplayNodes()
    for index, color in enumerate(colors):
        scenes.add_segment(node, f"segment {index}", np.ones((2, 2, 2), np.uint8)).SetColor(color)
    return node


def drawn(node):
    return [tuple(node.GetDisplayNode().GetSegmentColor(key)) for key in node.GetSegmentation().GetSegmentIDs()]


def own(node):
    return [segment.GetColor() for segment in scenes.segments_of(node).values()]


@pytest.mark.parametrize("count", [4, 14])
def test_raters_of_one_green_are_drawn_apart_and_keep_their_own_colour(scene, count):
    raters, consensus = [outline(scene, GREEN) for _rater in range(count)], outline(scene, GREEN)
    remember_raters(consensus, raters)
    color_raters(scene, raters_of(consensus))
    colors = [drawn(node)[0] for node in (*raters, consensus)]
    assert min(itertools.starmap(math.dist, itertools.combinations(colors, 2))) > 0.2
    assert [own(node) for node in (*raters, consensus)] == [[GREEN]] * (count + 1)
    color_raters(scene, [])
    assert [drawn(node) for node in raters] == [[GREEN]] * count


def test_segments_that_are_told_apart_already_stay_as_they_are(scene):
    node, consensus = outline(scene, GREEN, RED, BLUE, GREEN), outline(scene, GREEN)
    remember_raters(consensus, [(node, f"segment {index}") for index in range(3)])
    color_raters(scene, raters_of(consensus))
    assert [rater.name for rater in raters_of(consensus)] == ["segment 0", "segment 1", "segment 2"]
    assert (drawn(node)[0] != GREEN, drawn(node)[1:]) == (True, [RED, BLUE, GREEN])


def test_a_users_own_override_comes_back_and_a_deleted_rater_is_left_out(scene):
    first, second, consensus = outline(scene, GREEN, RED), outline(scene, GREEN, RED), outline(scene, GREEN, RED)
    drawn(first)
    first.GetDisplayNode().SetSegmentOverrideColor(first.GetSegmentation().GetNthSegmentID(0), *BLUE)
    remember_raters(consensus, [first, second])
    for _refresh in range(2):
        color_raters(scene, raters_of(consensus))
    assert len(set(drawn(first))) == 1
    scene.RemoveNode(second)
    assert [rater.node for rater in raters_of(consensus)] == [first]
    color_raters(scene, [])
    assert drawn(first) == [BLUE, RED]
