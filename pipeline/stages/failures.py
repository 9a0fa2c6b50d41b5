"""The failures that more than one stage can find."""

from pipeline.errors import ErrorKind, StreamError


def cut_in_frame() -> StreamError:
    return StreamError(ErrorKind.TRUNCATED, "the stream ended in the middle of a frame")


def too_deep(limit: int) -> StreamError:
    return StreamError(ErrorKind.LIMIT, f"a frame is nested deeper than limits.json_depth ({limit})")


def too_long(limit: int) -> StreamError:
    return StreamError(ErrorKind.LIMIT, f"the answer is larger than limits.stream_bytes ({limit})")


def too_many_parts(limit: int) -> StreamError:
    return StreamError(ErrorKind.LIMIT, f"the answer has more parts than limits.parts ({limit})")
