"""Recordings stored as video, with one file for each focal plane."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import av
from av.container import InputContainer

from ivfkit.domain.errors import InputError
from ivfkit.io.images import create_photograph
from ivfkit.io.recordings.frames import (
    MISSING_FRAME,
    FrameDecoder,
    FrameSource,
    check_frame_count,
    create_failing_decoder,
)

GERI_BEST_PLANE = 99
MAX_VIDEO_PIXELS = 4096 * 4096
# By default FFmpeg also opens playlists, which refer to other files and URLs.
_CONTAINER_OPTIONS = {"format_whitelist": "avi,mov,matroska,asf", "protocol_whitelist": "file"}
# FFmpeg decodes while it opens a file, and any frame can be larger than the header says.
_DECODER_OPTIONS = {"max_pixels": str(MAX_VIDEO_PIXELS)}
_DAMAGED_FRAME = create_failing_decoder("The frame is damaged. Export the video again.")


def _open_container(path: Path) -> InputContainer:
    if not path.is_file():
        raise InputError("It is not a file that can be opened.")
    try:
        video = av.open(
            str(path.absolute()),
            options=_DECODER_OPTIONS,
            container_options=_CONTAINER_OPTIONS,
        )
    except av.FFmpegError as error:
        raise InputError(
            "It is not an AVI, MP4, MOV, MKV or WMV video, or is damaged. Export it again."
        ) from error
    codec = video.streams.video[0].cctx if video.streams.video else None
    if codec is None or not 0 < codec.width * codec.height <= MAX_VIDEO_PIXELS:
        video.close()
        raise InputError("It has no picture of at most 4096×4096 pixels. Export it again.")
    codec.options = dict(_DECODER_OPTIONS)
    return video


@dataclass(frozen=True)
class _PacketIndex:
    """`keys` maps the index of each key packet to the index of its frame."""

    frames: int
    keys: dict[int, int]


def _build_index(path: Path) -> _PacketIndex:
    timestamps: list[int] = []
    keys: dict[int, int] = {}
    with (
        _open_container(path) as video,
        suppress(av.FFmpegError),
    ):  # a truncated file keeps its start
        for packet_index, packet in enumerate(video.demux(video=0)):
            timestamp = packet_index if packet.pts is None else packet.pts
            if packet.size and not packet.is_discard:
                timestamps.append(timestamp)
                check_frame_count(len(timestamps))
            if packet.size and (packet.is_keyframe or not keys):
                keys[packet_index] = timestamp
    if not timestamps:
        raise InputError("The video has no frames. Export it again.")
    timestamps.sort()
    return _PacketIndex(
        len(timestamps),
        {
            packet_index: bisect_left(timestamps, timestamp)
            for packet_index, timestamp in keys.items()
        },
    )


def _decode_frames(
    video: InputContainer, index: _PacketIndex, indices: list[int]
) -> Iterator[FrameDecoder]:
    """Yield decoders for `indices`, counted from key frames: AVI timestamps can be unordered."""
    key_packets, key_frames = list(index.keys), list(index.keys.values())
    remaining, frame_index = indices[::-1], None
    with suppress(av.FFmpegError):
        for packet_index, packet in enumerate(video.demux(video=0)):
            if not remaining:
                return
            if packet_index < key_packets[max(bisect_right(key_frames, remaining[-1]) - 1, 0)]:
                frame_index = None
                continue
            if frame_index is None:
                if (frame_index := index.keys.get(packet_index)) is None:
                    continue
                video.streams.video[0].cctx.flush_buffers()
            try:
                frames = packet.decode()
            except av.FFmpegError:
                frame_index = None
                continue
            for frame in frames:
                while remaining and remaining[-1] <= frame_index:
                    is_intact = remaining.pop() == frame_index and not frame.is_corrupt
                    grey = frame.to_ndarray(format="gray")
                    yield (
                        partial(create_photograph, grey, max(grey.shape))
                        if is_intact
                        else _DAMAGED_FRAME
                    )
                frame_index += 1
    yield from [_DAMAGED_FRAME] * len(remaining)


@dataclass(frozen=True, kw_only=True)
class VideoFrames(FrameSource):
    """Frames of videos. Their timestamps give playback speed, so `hours` is `None`."""

    videos: Mapping[int, Path]
    central_index: _PacketIndex

    @property
    def central_plane(self) -> int:
        return _select_central_plane(self.planes)

    def iter_decoders(self, indices: Sequence[int], plane: int) -> Iterator[FrameDecoder]:
        path = self.videos[plane]
        index = self.central_index if plane == self.central_plane else _build_index(path)
        recorded = [i for i in indices if i < index.frames]
        with _open_container(path) as video:
            yield from _decode_frames(video, index, recorded)
        yield from [MISSING_FRAME] * (len(indices) - len(recorded))


def _select_central_plane(planes: Sequence[int]) -> int:
    return GERI_BEST_PLANE if GERI_BEST_PLANE in planes else planes[len(planes) // 2]


def open_videos(videos: Mapping[int, Path]) -> FrameSource:
    """Return the frames of `videos`, which map each focal plane to its file."""
    planes = tuple(sorted(videos))
    index = _build_index(videos[_select_central_plane(planes)])
    numbers = tuple(range(1, index.frames + 1))
    return VideoFrames(numbers=numbers, planes=planes, videos=videos, central_index=index)
