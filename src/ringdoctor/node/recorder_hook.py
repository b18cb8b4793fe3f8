"""The wrappers around MLX's collectives and evaluations, inside a rank.

Each calls MLX exactly as it was asked to. Whatever goes wrong around that only ends the recording.
"""

from __future__ import annotations

import _thread
import functools
import os
import signal
import sys
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

# Each with the position and the name of its peer argument. Position 0 means that it has none.
COLLECTIVES = {
    **dict.fromkeys(("all_sum", "all_max", "all_min", "all_gather", "sum_scatter"), (0, "")),
    "send": (1, "dst"),
    "recv": (2, "src"),
    "recv_like": (1, "src"),
}
# np.array and mx.save evaluate too, but from C, where nothing can be wrapped.
METHODS = ("item", "tolist", "__bool__", "__float__", "__int__", "__repr__", "__format__")
# Results are held until the next evaluation. That costs nothing unless they were computed unseen.
HELD_BYTES, HELD_CALLS = 32 << 20, 8192
PLACES_KEPT = 8192
OWN_FILE = sys._getframe().f_code.co_filename


def place(frame: FrameType) -> str:
    """Without its directory, which may differ from node to node."""
    return f"{os.path.basename(frame.f_code.co_filename)[-60:]}:{frame.f_lineno}"


def is_from_a_handler(error: BaseException) -> bool:
    """A signal's handler is known by its code, or by being given the frame that it interrupted."""
    frames, traceback = [], error.__traceback__
    while traceback:
        frames.append(traceback.tb_frame)
        traceback = traceback.tb_next
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = [getattr(getattr(h, "func", h), "__code__", None) for h in handlers]
    for at, frame in enumerate(frames):
        if frame.f_code.co_filename == OWN_FILE:
            continue
        values = [*frame.f_locals.values()]
        values += [item for value in values if type(value) is tuple for item in value]
        if frame.f_code in codes or any(value is frames[at - 1] for value in values):
            return True
    return False


class Call:
    """The collectives of one line that look alike."""

    __slots__ = ("channel", "code", "fields", "nbytes", "slot")
    # "" for the whole group, "0>1" for a send, and None for a part of the group.
    channel: str | None
    # Kept so that its id is not given to another.
    code: object
    fields: tuple[str, str, int, int, str]
    nbytes: int
    slot: bytes


class Recorder:
    def __init__(self, mx: Any, folder: str, buffer: Any, reader: Any, evaluations: Any) -> None:
        self.mx, self.folder, self._init = mx, folder, mx.distributed.init
        self._make_buffer, self._make_reader, self._make_evaluations = buffer, reader, evaluations
        self.library = os.path.dirname(mx.__file__) + os.sep
        self.buffer: Any = None
        self.evaluations: Any = None
        self.is_off = self.is_evaluating = self.has_ended = False
        # The thread that makes the collectives, and how many others are evaluating.
        self.owner: int | None = None
        self.others = 0
        self.known: dict[object, Any] = {}
        # Since the last evaluation: the calls, copies of their results, and the last result itself.
        self.calls: list[Call] = []
        self.held: list[Any] = []
        self.last: Any = None
        self.held_bytes = 0
        self._memory_before: int | None = None
        self._rank = self._size = 0

    def open(self, group: Any) -> None:
        """Processes that merely import MLX, such as data loaders, get no trace."""
        if self.buffer or self.is_off or self.has_ended or group.size() == 1:
            return
        self._rank, self._size = group.rank(), group.size()
        # The rank's children have no use for us.
        path = [p for p in os.environ.pop("PYTHONPATH", "").split(":") if p != self.folder]
        if any(path):
            os.environ["PYTHONPATH"] = ":".join(path)
        self.buffer = self._make_buffer(self.folder, self._rank, self._size)
        self.owner = _thread.get_ident()
        reader = self._make_reader(self.mx, lambda: not (self.others or self.is_evaluating))
        self.evaluations = self._make_evaluations(self.buffer, reader)
        os.mkfifo(self.buffer.path + ".ask", 0o600)
        # Opened for writing too, so that a read waits for a question and never meets an end.
        _thread.start_new_thread(self._answer, (os.open(self.buffer.path + ".ask", os.O_RDWR),))
        os.register_at_fork(after_in_child=self.stop)

    def stop(self) -> None:
        self.is_off, self.owner, self.evaluations = True, None, None
        self.release()

    def release(self) -> None:
        self.calls.clear()
        self.held.clear()
        self.last, self.held_bytes, self._memory_before = None, 0, None

    def go_blind(self, why: str) -> None:
        """Stop following evaluations. What it builds and where it waits are still recorded."""
        if self.evaluations:
            self.evaluations = None
            self.buffer.put("blind", why)
        self.release()

    def fail(self, error: BaseException) -> bool:
        """Whether the error is the job's own, which a signal handler raised in our midst."""
        if isinstance(error, self._make_evaluations.Unknown):
            self.go_blind(str(error))
            return False
        if not isinstance(error, Exception) or is_from_a_handler(error):
            self.go_blind("a signal interrupted the recorder")
            return True
        self.stop()
        with suppress(Exception):
            if self.buffer:
                self.buffer.put("ending", f"off: {error!r}")
            elif os.path.isdir(self.folder):
                print(f"ringdoctor: this rank is not recorded: {error!r}", file=sys.stderr)
        return False

    def take_over(self, group: Any) -> bool:
        """For a thread that makes its first collective. Whether there is a trace to write to."""
        self.open(group or self._init())
        if self.has_ended:
            self.go_blind("it makes collectives while Python shuts down")
        elif self.buffer and not self.is_off:
            if self.calls or self.is_evaluating:
                self.go_blind("several of its threads make collectives at once")
            self.owner = _thread.get_ident()
        return self.owner is not None

    def new_call(self, name: str, result: Any, group: Any, peer: int, frame: FrameType) -> Call:
        group, call, size = group or self._init(), Call(), result.size
        # The size that is compared is the argument's.
        sizes = {"all_gather": size // group.size(), "sum_scatter": size * group.size()}
        dtype = str(result.dtype).rpartition(".")[2]
        call.fields = name, dtype, sizes.get(name, size), int(peer), place(frame)
        ends = (self._rank, int(peer)) if name == "send" else (int(peer), self._rank)
        is_whole = (group.rank(), group.size()) == (self._rank, self._size)
        call.channel = ("" if peer < 0 else "{}>{}".format(*ends)) if is_whole else None
        call.code, call.nbytes = frame.f_code, result.nbytes
        call.slot = self.buffer.for_slot(call.fields)
        return call

    def remember(self, key: object, value: Any) -> Any:
        if len(self.known) >= PLACES_KEPT:
            self.known.clear()
        self.known[key] = value
        return value

    def limit_held(self) -> None:
        memory = self.mx.get_active_memory()
        if self._memory_before is None:
            self._memory_before = memory
        if len(self.held) >= HELD_CALLS or memory > self._memory_before + HELD_BYTES:
            self._settle()
            if self.evaluations.has_loose_ends:
                self.go_blind("it builds many collectives between the evaluations that can be seen")

    def _settle(self) -> None:
        self.evaluations.note("", self.calls, self.held, (), False)
        self.release()

    def at_exit(self) -> None:
        """After this, Python freezes the reader's thread, but a `__del__` may still call MLX."""
        self.has_ended, self.owner = True, None
        try:
            if self.evaluations and self.calls:
                self._settle()
        except Exception as error:
            self.fail(error)
        if self.buffer and not self.is_off:
            self.buffer.put("ending", "failed" if hasattr(sys, "last_value") else "ended")

    def _answer(self, questions: int) -> None:
        """It sleeps until it is asked: a thread that wakes by itself would look like progress."""
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        with suppress(Exception):
            while os.read(questions, 64):
                self.buffer.answer(self._python_line())

    def _python_line(self) -> str:
        """The innermost line, and the user's own line above it."""
        frame, frames = sys._current_frames().get(self.owner or 0), []
        while frame:
            if frame.f_code.co_filename != OWN_FILE:
                frames.append(frame)
            frame = frame.f_back
        installed = ("-packages/", "/lib/python", "<frozen")
        own = [f for f in frames if not any(part in f.f_code.co_filename for part in installed)]
        shown = dict.fromkeys(frames[:1] + own[:1])
        return ", called from ".join(f"{place(f)} in {f.f_code.co_name}" for f in shown)


def collective(recorder: Recorder, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    peer_at, peer_name = COLLECTIVES[name]
    known, calls, held, library = recorder.known, recorder.calls, recorder.held, recorder.library
    get_ident, get_frame = _thread.get_ident, sys._getframe

    def recorded(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        try:
            group = kwargs.get("group")
            if get_ident() != recorder.owner and not recorder.take_over(group):
                return result
            frame = get_frame(1)
            # A sharded layer's line would be the same for every layer.
            while (code := frame.f_code).co_filename.startswith(library) and frame.f_back:
                frame = frame.f_back
            peer = -1
            if peer_at:
                peer = args[peer_at] if len(args) > peer_at else kwargs[peer_name]
            members = group and (group.rank(), group.size())
            key = name, id(code), frame.f_lasti, result.size, result.dtype, peer, members
            call = known.get(key) or recorder.remember(
                key, recorder.new_call(name, result, group, peer, frame)
            )
            recorder.buffer.built(call.slot)
            if recorder.held_bytes > HELD_BYTES or len(held) >= HELD_CALLS:
                recorder.limit_held()
            if recorder.evaluations:
                calls.append(call)
                # `result += 1` would make the result itself another array.
                held.append(result.__copy__())
                recorder.last = result
                recorder.held_bytes += call.nbytes
        except BaseException as error:
            if recorder.fail(error):
                raise
        return result

    return functools.wraps(function)(recorded)


def evaluation(recorder: Recorder, function: Callable[..., Any]) -> Callable[..., Any]:
    known, calls, held = recorder.known, recorder.calls, recorder.held
    get_ident, get_frame = _thread.get_ident, sys._getframe

    def recorded(*args: Any, **kwargs: Any) -> Any:
        if get_ident() != recorder.owner:
            recorder.others += 1
            try:
                return function(*args, **kwargs)
            finally:
                recorder.others -= 1
        buffer, evaluations, runs = recorder.buffer, recorder.evaluations, False
        try:
            frame = get_frame(1)
            key = id(frame.f_code), frame.f_lasti
            at, slot, _ = known.get(key) or recorder.remember(
                key, (place(frame), buffer.for_slot(place(frame)), frame.f_code)
            )
            del frame
            if evaluations and (calls or evaluations.has_loose_ends):
                direct = len(args) == 1 and args[0] is recorder.last
                runs = evaluations.note(at, calls, held, args, direct)
                recorder.release()
            buffer.enter(slot)
        except BaseException as error:
            if recorder.fail(error):
                raise
        recorder.is_evaluating = True
        try:
            return function(*args, **kwargs)
        except BaseException:
            if runs:
                recorder.go_blind("an evaluation raised")
            raise
        finally:
            recorder.is_evaluating = False
            buffer.leave()

    return functools.wraps(function)(recorded)


def joining(recorder: Recorder, function: Callable[..., Any]) -> Callable[..., Any]:
    def recorded(*args: Any, **kwargs: Any) -> Any:
        group = function(*args, **kwargs)
        try:
            recorder.open(group)
        except BaseException as error:
            if recorder.fail(error):
                raise
        return group

    return functools.wraps(function)(recorded)


def unbinding(wrapper: Any) -> Any:
    """Unlike Python's functions, MLX's are not given `self` when a class holds them."""
    # A partial is the quicker one, but from Python 3.13 on it warns, and then binds too.
    held = functools.partial(wrapper) if sys.version_info < (3, 13) else staticmethod(wrapper)
    return functools.update_wrapper(held, wrapper.__wrapped__)


def install(mx: Any, folder: str, buffer: Any, reader: Any, evaluations: Any) -> Recorder:
    recorder, group = Recorder(mx, folder, buffer, reader, evaluations), mx.distributed
    wrappers = [(group, "init", joining(recorder, group.init))]
    for name in COLLECTIVES.keys() & vars(group).keys():
        wrappers.append((group, name, collective(recorder, name, getattr(group, name))))
    for owner, names in (mx, ("eval", "async_eval")), (mx.array, METHODS):
        wrappers += [(owner, name, evaluation(recorder, getattr(owner, name))) for name in names]
    for owner, name, wrapper in wrappers:
        setattr(owner, name, wrapper if owner is mx.array else unbinding(wrapper))
    return recorder
