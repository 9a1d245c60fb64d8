"""Videos of an episode: the arm's motion next to what the policy attended to."""

import itertools
import os
import queue
import textwrap
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL import ImageDraw, ImageFont

from armkit.helpers.camera import resize_rgb
from armkit.helpers.drawing import overlay_attention
from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import writing

Image = NDArray[np.uint8]
_Pair = tuple[Image, Image, int]
"""An image of the motion, the policy's view, and the number of frames that they are shown for."""

FRAME_RATE = 20
PAUSE_FRAMES = 8
"""How long each decision, and the outcome, stays on screen."""
MIN_HEIGHT = 256
_MAX_QUEUED = 8
"""The most image pairs that wait for the encoder. A faster source is blocked, so memory does not grow."""
_MP4_OPTIONS = {"movflags": "hybrid_fragmented", "frag_duration": "500000", "flush_packets": "1"}
"""With these options a killed process leaves a playable file, and a closed file is an ordinary MP4."""


class Video:
    """H.264 in MP4, which browsers play. A thread writes it, so that a robot's control loop does not."""

    def __init__(self, path: Path) -> None:
        self._path, self._partial = path, path.with_name(f"{path.name}.partial")
        self._motion: Image | None = None
        self._view: Image | None = None
        self.caption: str | None = None
        """Written under every frame."""
        self._pairs: queue.Queue[_Pair | None] = queue.Queue(_MAX_QUEUED)
        self._lock, self._open = threading.Lock(), True
        self._failure: Exception | None = None
        self._encoder = threading.Thread(target=self._write, name="video", daemon=True)
        self._encoder.start()

    def add_motion(self, frame: Image) -> None:
        """An environment that records calls this, from any thread. If none does, camera images are shown."""
        motion = np.array(frame)
        if motion.shape[2:] != (3,):
            raise ArmkitError(f"A frame for a video must be RGB (H, W, 3), not of shape {motion.shape}.")
        self._motion = motion
        self._show(motion, 1)

    def add_decision(self, rgb: Image, attention: NDArray[Any] | None) -> None:
        """Pause on the camera's image (H, W, 3), then keep it next to the motion that follows."""
        view = image = rgb.copy()
        if attention is not None:
            seen = resize_rgb(image, (attention.shape[0], attention.shape[1]))
            view = overlay_attention(seen, attention, scale=max(MIN_HEIGHT // len(seen), 1))
        self._view = view
        self._show(image if self._motion is None else self._motion, PAUSE_FRAMES)

    def add_outcome(self, rgb: Image) -> None:
        if self._motion is None:
            self._show(rgb.copy(), 1)

    def save(self) -> None:
        self._end()
        # As an `OSError`, a failure would be taken for the simulator's, and the episode would be run again.
        with writing(self._path):
            if self._failure:
                self._partial.unlink(missing_ok=True)
                raise self._failure
            self._partial.replace(self._path)

    def discard(self) -> None:
        self._end()
        with suppress(OSError):
            self._partial.unlink()

    def _show(self, motion: Image, frames: int) -> None:
        with self._lock:
            if self._open and self._view is not None:
                self._pairs.put((motion, self._view, frames))

    def _end(self) -> None:
        with self._lock:
            self._open = False
        self._pairs.put(None)
        self._encoder.join()

    def _write(self) -> None:
        pairs = iter(self._pairs.get, None)
        try:
            # The first pair may hold a camera's image, standing in for motion of another size.
            if opening := list(itertools.islice(pairs, 2)):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                _encode(self._partial, self._frames(opening, pairs))
        except Exception as error:  # It is raised after the episode, and not while an arm moves.
            self._failure = error
            for _ in pairs:
                pass

    def _frames(self, opening: list[_Pair], later: Iterator[_Pair]) -> Iterator[Image]:
        height = _even(max(MIN_HEIGHT, len(opening[-1][0])))
        left, right = ((_even(height * each.shape[1] / len(each)), height) for each in opening[-1][:2])
        strip = caption_strip(self.caption, left[0] + right[0], height // 16)
        for motion, view, count in itertools.chain(opening, later):
            pixels = np.hstack(
                [cv2.resize(motion, left), cv2.resize(view, right, interpolation=cv2.INTER_NEAREST)]
            )
            frame = np.vstack([pixels, strip]).astype(np.uint8)
            yield from [frame] * count
        yield from [frame] * PAUSE_FRAMES


def _encode(path: Path, frames: Iterable[Image]) -> None:
    with path.open("wb", buffering=0) as file:
        with av.open(file, "w", format="mp4", options=_MP4_OPTIONS) as container:
            stream = container.add_stream("libx264", rate=FRAME_RATE, options={"preset": "veryfast"})
            for number, frame in enumerate(frames):
                if number == 0:
                    stream.width, stream.height, stream.pix_fmt = frame.shape[1], len(frame), "yuv420p"
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
            container.mux(stream.encode())
        os.fsync(file.fileno())


def caption_strip(text: str | None, width: int, size: int) -> Image:
    """White on black, in letters of that size. It has no rows if there is no text."""
    lines = textwrap.wrap(text or "", max(int(1.6 * width / size), 8))
    strip = PIL.Image.new("RGB", (width, len(lines) * _even(1.5 * size)))
    if lines:
        import matplotlib  # Its font has far more alphabets than Pillow's own.

        font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)
        for row, line in enumerate(lines):
            middle = (width / 2, (row + 0.5) * strip.height / len(lines))
            ImageDraw.Draw(strip).text(middle, line, fill="white", font=font, anchor="mm")
    return np.asarray(strip, np.uint8).reshape(strip.height, width, 3)


def _even(size: float) -> int:
    """H.264 in yuv420p takes only even sizes."""
    return 2 * round(size / 2)
