import numpy as np

from yolore.labelling.temporal_split import TemporalSplitter


def split_video(differences):
    """Return the validation frames of a video whose consecutive frames differ by `differences`."""
    splitter = TemporalSplitter()
    for frame_index, difference in enumerate(differences):
        splitter.add_image("video", "video", frame_index, 0, difference)
    return np.flatnonzero(splitter.compute_val_mask(np.arange(len(differences)))).tolist()


def test_val_mask_selects_whole_segment():
    assert split_video([1] * 8 + [50] + [1] * 3 + [50] + [1] * 7) == [8, 9, 10, 11]


def test_val_mask_selects_tail_of_video_without_cut():
    assert split_video([1] * 10) == [8, 9]


def test_uniformly_large_differences_are_not_cuts():
    assert split_video([30] * 10) == [8, 9]


def test_single_image_is_not_selected():
    assert split_video([0]) == []


def test_wide_recording_is_split_between_columns():
    splitter = TemporalSplitter()
    for top in 0, 100:
        for left in range(0, 500, 100):
            splitter.add_image("survey", "recording", top, left, 50)
    assert np.flatnonzero(splitter.compute_val_mask(np.arange(10))).tolist() == [4, 9]
