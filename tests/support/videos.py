"""Test videos with known frame contents, timestamps and damage."""

from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from support.helpers import write_file
from support.toy_onnx import draw_color_cells

RED_CELL_IMAGE = draw_color_cells([(2, 3)])


def draw_indexed_frame(index):
    """Return a frame with `index` in binary along its top, above incompressible noise."""
    frame = np.zeros((64, 64, 3), np.uint8)
    frame[:16] = 255 * np.unpackbits(np.uint8(index)).repeat(8)[:, None]
    frame[32:] = np.random.default_rng(index).integers(0, 256, (32, 64, 1))
    return frame


INDEXED_FRAMES = [draw_indexed_frame(index) for index in range(40)]


def decode_frame_index(pixels):
    """Return the index that `draw_indexed_frame` drew in `pixels`."""
    return int(np.packbits(pixels[8, 4::8, 0] > 128)[0])


def zero_packets(path, packets):
    """Overwrite with zeros the packets of the video `path` that the slice `packets` selects."""
    with av.open(path) as file:
        spans = [(packet.pos, packet.size) for packet in file.demux() if packet.size]
    content = bytearray(Path(path).read_bytes())
    for start, size in spans[packets]:
        content[start : start + size] = bytes(size)
    write_file(path, bytes(content))


def write_opencv_video(path, frame_count, frame_rate, size=(48, 81)):
    """Write an MPEG-4 video with OpenCV. Each frame has a bright band at its top."""
    writer = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"mp4v"), frame_rate, size)
    for index in range(frame_count):
        writer.write(
            np.pad(np.full((20, size[0], 3), 250 - index, np.uint8), ((0, size[1] - 20), (0, 0), (0, 0)))
        )
    writer.release()
    return path


def write_timed_video(path, codec, ticks, tick_rate=1000, rate=25, pixels=RED_CELL_IMAGE, configure=None):
    """Write `pixels` at each timestamp in `ticks`, in units of 1 / `tick_rate` s. The header has `rate`."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate)
        context = stream.codec_context
        context.height, context.width = pixels.shape[:2]
        context.pix_fmt = "gray16le" if pixels.ndim == 2 else "yuv420p"
        context.time_base = stream.time_base = Fraction(1, tick_rate)
        if configure:
            configure(stream)
        for tick in ticks:
            frame = av.VideoFrame.from_ndarray(pixels, "gray16le" if pixels.ndim == 2 else "bgr24")
            frame.pts, frame.time_base = tick, Fraction(1, tick_rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_annotated_times():
    """Return the frame timestamps of the video in out/annotated, in seconds."""
    with av.open(next(Path("out/annotated").glob("*.mp4"))) as container:
        return [frame.time for frame in container.decode(video=0)]
