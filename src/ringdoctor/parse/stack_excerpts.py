"""Stack frames that someone pasted without the headings of the tool that printed them."""

import re

_WORKER = "SocketThread::worker"
# A frame that belongs to one kind of thread only, so that a second one starts another thread.
_THREAD_MARK = re.compile(rf"{_WORKER}|core::Fence::wait|RingGroup::|jaccl::|array::wait")
_FRAME_LIKE = re.compile(
    r"\w::[\w(~]|^\W*-\[\w|\((?:in )?lib|__(?:recvfrom|sendto|psynch)|cond_wait"
)
_LEAF = re.compile(
    r"waitUntilSignaledValue|cond_wait|cvwait|condition_variable|nanosleep|recv|contents"
)
_ARROW = re.compile("→|->|←|<-")


def excerpt_stacks(lines: list[str]) -> list[tuple[str, ...]]:
    """Each thread's frames, outermost first.

    A paste has them in either order, and parts its threads by blank lines or not at all.
    """
    blocks: list[list[str]] = [[]]
    mark = ""
    for line in lines:
        is_frame, found = _FRAME_LIKE.search(line), _THREAD_MARK.search(line)
        # The other marks may come several times in one stack.
        is_next_thread = found and mark and (found[0] != mark or mark == _WORKER)
        if not is_frame or is_next_thread:
            blocks.append([])
            mark = ""
        if is_frame:
            blocks[-1] += [frame.strip() for frame in _ARROW.split(line)]
            mark = found[0] if found else mark
    return [_outermost_first(block) for block in blocks if block]


def _outermost_first(frames: list[str]) -> tuple[str, ...]:
    starts_at_leaf = _LEAF.search(frames[0]) and not _THREAD_MARK.search(frames[0])
    return tuple(frames[::-1] if starts_at_leaf else frames)
