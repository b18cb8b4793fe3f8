"""Faults of the GPU and of waiting for it."""

from ringdoctor.knowledge.kinds import Kind, Proof

# These leave a node unable to do anything, so they explain every other fault.
GPU_LOST = (
    Kind(
        "gpu-poisoned",
        "A GPU no longer takes work",
        "A fresh process can evaluate on the CPU but hangs on the GPU, with no job alive to hold "
        "it; or Metal says that it ignores submissions. Killing a rank in a fence leaves this.",
        "Reboot that node. If Metal reported ignored submissions, first try restarting every "
        "process that uses the GPU.",
        Proof.STAND_IN,
        avoid="The network is not at fault, and starting the job again only hangs again.",
    ),
    Kind(
        "gpu-kernel-panic",
        "A Mac panicked in the GPU driver",
        "It rebooted, and its peers only saw it vanish. This is a fault in Apple's driver, seen "
        "on macOS 26.2 to 26.5 when most memory is wired.",
        "Leave more memory free: lower iogpu.wired_limit_mb, or give this Mac less of the model.",
        Proof.CAPTURE,
    ),
)

GPU_CAUSES = (
    Kind(
        "gpu-failed",
        "A GPU fails a small evaluation",
        "The CPU control passed, but the same sum on the GPU raised or came out wrong.",
        "Reinstall the MLX wheel for this OS or CUDA driver. If it still fails, reboot.",
        Proof.WORDING,
    ),
    Kind(
        "gpu-out-of-memory",
        "A GPU ran out of memory",
        "It is usually the smallest node, although a larger one may print the first error.",
        "Give that node less of the model, prefill in smaller steps, and cap the cache. Check "
        "`sysctl iogpu.wired_limit_mb`, and look for ranks of an old job.",
        Proof.WORDING,
    ),
    Kind(
        "metal-resource-limit",
        "A rank holds too many Metal buffers",
        "The limit counts buffers, so it is hit with memory to spare. Lazy state that grows with "
        "every step and is never evaluated does this.",
        "Restart the job, and evaluate the cache's state at each step.",
        Proof.WORDING,
    ),
    Kind(
        "fence-deadlock",
        "A rank is deadlocked in a fence",
        "Under fast synch its stream thread spins in Fence::wait while its GPU spins too, and "
        "neither signals the other. Ranks that wait inside a collective are its victims.",
        "Run without MLX_METAL_FAST_SYNCH; for exo, pass --no-fast-synch or set "
        "EXO_FAST_SYNCH=false. No MLX release is known to fix it. Once the ranks have ended, "
        "test the GPU with `ringdoctor check --only gpu`.",
        Proof.STAND_IN,
        avoid="`kill -9` on such a rank can lock its GPU until a reboot: try a plain `kill` "
        "first, and save your work on that Mac.",
    ),
    Kind(
        "cuda-event-hang",
        "A CUDA rank waits for an event that never comes",
        "It naps in cu::AtomicEvent::wait while its socket workers have nothing to do, so it is "
        "not waiting for a peer.",
        "No fix is known. Restart all ranks, try the newest MLX on the CUDA nodes, and report it "
        "to MLX with a bundle.",
        Proof.STAND_IN,
        avoid="Moving the barrier to the CPU stream did not help where this was reported.",
    ),
)

GPU_ECHOES = (
    Kind(
        "gpu-watchdog",
        "macOS's GPU watchdog ended a rank",
        "A command buffer ran or waited for more than about five seconds. Waiting for a peer "
        "counts, so the rank that crashed is often the victim of a slow or dead one.",
        "Look for a slow, stopped or dead peer first. Evaluate communication by itself on the "
        "CPU stream, and prefill in smaller steps.",
        Proof.CAPTURE,
        avoid="Fast synch hides the crash, at the risk of a deadlock that locks the GPU.",
    ),
    Kind(
        "gpu-held",
        "A live process holds the GPU",
        "A small evaluation did not finish, but a process is alive that may be using the GPU.",
        "Once that process has ended, run `ringdoctor check --only gpu`.",
        Proof.WORDING,
    ),
    Kind(
        "unkillable-process",
        "One of ringdoctor's processes could not be ended",
        "It is stuck in the kernel, in the GPU or the RDMA driver.",
        "Reboot that node.",
        Proof.WORDING,
    ),
)
