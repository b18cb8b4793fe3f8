"""What a thread is doing, told from substrings of its frames.

origins.py says which build and release has each. Lambdas are spelled three ways and tail calls
drop frames, so each pattern is searched in all of a thread's frames, outermost first.
"""

import re
from enum import Enum
from functools import lru_cache

from ringdoctor.knowledge.gpu import GPU_COMMAND_FAILED
from ringdoctor.knowledge.jaccl import JACCL_BAD_COPY, JACCL_DRIVER_CRASH, JACCL_NO_DEVICE
from ringdoctor.knowledge.kind import Kind

# The file name of the wrappers that `watch --record` puts around MLX. They are nobody's own line.
RECORDER_FRAME = "<ringdoctor recorder>"


class Doing(str, Enum):
    """What one thread is doing. Reports show the values."""

    FENCE_SPIN = "spinning in Fence::wait"
    FENCE_SLOW = "waiting for the GPU in a fence"
    CUDA_WAIT = "waiting for a CUDA event"
    JACCL_POLL = "polling JACCL"
    JACCL_INIT = "joining the JACCL group"
    MPI_POLL = "polling MPI"
    MPI_INIT = "joining the MPI group"
    ACCEPTING = "waiting for its neighbour to connect"
    DIALLING = "dialling its neighbour"
    WORKER_BUSY = "socket worker polling"
    WORKER_IDLE = "socket worker idle"
    # Seen in an excerpt that ends at the worker's own frame.
    WORKER = "socket worker"
    ALL_REDUCE = "in all_sum"
    ALL_GATHER = "in all_gather"
    SEND = "in send"
    RECV = "in recv"
    SYNCHRONIZE = "in synchronize under eval"
    EVAL_WAIT = "waiting in eval"
    STREAM_IDLE = "stream thread idle"
    STREAM_BUSY = "stream thread computing"
    OTHER = "outside MLX"


WORKERS = (Doing.WORKER_BUSY, Doing.WORKER_IDLE, Doing.WORKER)
RING_OPS = (Doing.ALL_REDUCE, Doing.ALL_GATHER, Doing.SEND, Doing.RECV)
JOINING = (Doing.ACCEPTING, Doing.DIALLING, Doing.JACCL_INIT, Doing.MPI_INIT)

_BLOCKED = r"cond_wait|cvwait|condition_variable::(?:__do_timed_)?wait|futex_abstimed"
_PATTERNS = (
    # metal/fence.cpp. In 0.31.2 the slow wait has the same lambda, and only the leaf differs.
    (Doing.FENCE_SLOW, (r"Fence::wait\b", rf"waitUntilSignaledValue|{_BLOCKED}")),
    (Doing.FENCE_SLOW, (r"Event::wait\(mlx::core::Stream\)",)),
    (Doing.FENCE_SPIN, (r"core::Fence::wait\b",)),
    # cuda/event.cu
    (Doing.CUDA_WAIT, (r"cu::AtomicEvent::wait|cu::event_wait",)),
    # scheduler.cpp. From 0.32.1 the lambda of Event::wait(Stream) is a tail call on macOS.
    (Doing.FENCE_SLOW, (r"Scheduler::wait_event\(.*\)::",)),
    (Doing.FENCE_SLOW, (r"StreamThread::thread_fn", r"waitUntilSignaledValue")),
    # jaccl/mesh.cpp, ring.cpp, rdma.cpp and tcp.cpp; then mesh_impl.h and ring_impl.h
    (Doing.JACCL_INIT, (r"jaccl::(?:TCPSocket::|SideChannel::\w|TCPAllGather::\w)",)),
    (Doing.JACCL_INIT, (r"jaccl::(?:MeshGroup::MeshGroup|RingGroup::RingGroup)\(",)),
    (Doing.JACCL_INIT, (r"jaccl::(?:Mesh|Ring)Group::initialize",)),
    (Doing.JACCL_POLL, (r"jaccl::(?:MeshImpl|RingImpl)::|jaccl::Connection::poll|tbt_poll_cq",)),
    (Doing.JACCL_POLL, (r"jaccl::(?:Mesh|Ring)Group::(?:all_|send|recv|\w+_scatter)",)),
    # Open MPI's entry points, which mpi/mpi.cpp calls
    (Doing.MPI_INIT, (r"^P?MPI_Init",)),
    (Doing.MPI_POLL, (r"^P?MPI_(?:Allreduce|Allgather|Send|Recv)\b",)),
    # ring/ring.cpp and distributed/utils.cpp
    (Doing.ACCEPTING, (r"accept_connections|detail::TCPSocket::accept",)),
    (Doing.DIALLING, (r"make_connections|detail::TCPSocket::connect",)),
    (Doing.WORKER_IDLE, (r"SocketThread::worker", _BLOCKED)),
    (Doing.WORKER_BUSY, (r"SocketThread::worker", r"recv|send|mutex|lock|errno|error|cerror")),
    (Doing.WORKER, (r"SocketThread::worker",)),
    (Doing.ALL_REDUCE, (r"RingGroup::all_reduce",)),
    (Doing.ALL_GATHER, (r"RingGroup::all_gather",)),
    (Doing.SEND, (r"RingGroup::send\b",)),
    (Doing.RECV, (r"RingGroup::recv\b",)),
    # transforms.cpp and scheduler.h
    (Doing.SYNCHRONIZE, (r"core::eval_impl", r"synchronize")),
    (Doing.EVAL_WAIT, (r"core::(?:array|Event)::wait\b",)),
    (Doing.EVAL_WAIT, (r"core::eval_impl", _BLOCKED)),
    (Doing.EVAL_WAIT, (r"Scheduler::wait_for_capacity",)),
    (Doing.EVAL_WAIT, (r"core::synchronize\(|CommandEncoder::synchronize",)),
    # A task may block as well, as a load does on its future.
    (Doing.STREAM_BUSY, (r"StreamThread::thread_fn", r"_Function_handler|__function::__func")),
    (Doing.STREAM_IDLE, (r"StreamThread::thread_fn", _BLOCKED)),
    (Doing.STREAM_BUSY, (r"StreamThread::thread_fn",)),
)
_PARTS = {part: re.compile(part) for _, parts in _PATTERNS for part in parts}
_POLLED_CALL = re.compile(
    r"jaccl::(?:Mesh|Ring)\w+::(all_(?:sum|max|min|reduce|gather)|(?:sum|reduce)_scatter|send|recv)"
    r"|MPI_(Allreduce|Allgather|Send|Recv)"
)
_PYTHON_NAMES = {
    "all_reduce": "all_sum",
    "allreduce": "all_sum",
    "allgather": "all_gather",
    "reduce_scatter": "sum_scatter",
}

# The system calls in which an idle thread sleeps on macOS, as `sample` names them.
_XNU_WAITS = frozenset(
    {"__semwait_signal", "__psynch_cvwait", "__workq_kernreturn", "__ulock_wait", "__wait4"}
    | {"__select", "poll", "kevent", "__accept", "mach_msg2_trap", "semaphore_wait_trap"}
)

# Frames that mean a cause when the process crashed in them.
CRASH_FRAMES = (
    (JACCL_NO_DEVICE, re.compile(r"ibv_reg_mr|register_to_protection_domain")),
    (JACCL_DRIVER_CRASH, re.compile(r"tbt_\w+|libthunderboltrdma")),
    (JACCL_BAD_COPY, re.compile(r"jaccl::(?:Mesh|Ring)Impl::")),
    # metal/eval.cpp up to 0.31.2. The reason went to stderr only.
    (GPU_COMMAND_FAILED, re.compile(r"gpu::check_error")),
)


def crash_frames(signal: str) -> list[tuple[Kind, re.Pattern[str]]]:
    """An uncaught exception aborts under JACCL's frames too, and is no fault of the driver."""
    bad_access = signal in ("SIGSEGV", "SIGBUS")
    faults = (JACCL_NO_DEVICE, JACCL_DRIVER_CRASH, JACCL_BAD_COPY)
    return [(kind, frame) for kind, frame in CRASH_FRAMES if bad_access or kind not in faults]


def classify(frames: tuple[str, ...]) -> Doing:
    return _classify_parts(tuple(filter(None, map(_parts_in, frames))))


# One `sample` holds thousands of paths, made of the same few frames.
@lru_cache(maxsize=4096)
def _parts_in(frame: str) -> frozenset[str]:
    return frozenset(part for part, regex in _PARTS.items() if regex.search(frame))


@lru_cache(maxsize=4096)
def _classify_parts(frames: tuple[frozenset[str], ...]) -> Doing:
    for doing, parts in _PATTERNS:
        # One iterator for all the parts, so that each is found deeper than the one before.
        rest = iter(frames)
        if all(any(part in frame for frame in rest) for part in parts):
            return doing
    return Doing.OTHER


def sleeps_in(leaf: str) -> bool:
    return leaf in _XNU_WAITS


def polled_call(frames: tuple[str, ...]) -> str:
    """The call that a thread polls in under JACCL or MPI, by its name in Python.

    The outermost counts, since a large all_sum is made of a sum_scatter and an all_gather.
    """
    match = _POLLED_CALL.search("\n".join(frames))
    name = (match[1] or match[2]).lower() if match else ""
    # A tail call can leave only all_reduce, whose template names the operation.
    if name == "all_reduce" and (operation := re.search(r"jaccl::(Max|Min)Op<", "".join(frames))):
        return f"all_{operation[1].lower()}"
    return _PYTHON_NAMES.get(name, name)
