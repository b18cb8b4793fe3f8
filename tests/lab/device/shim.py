"""Makes real CPU MLX report a GPU, and fail as one does. A .pth file loads it on the node.

The arithmetic and the ring stay real. Only the moment of handing work to the GPU is imitated.
"""

import ctypes
import importlib.machinery
import json
import os
import sys
import time
from pathlib import Path

FIRST_COMPILE_S = 2.5
_FAILED = "[METAL] Command buffer execution failed: "
_TIMEOUT = "Caused GPU Timeout Error (00000002:kIOGPUCommandBufferCallbackErrorTimeout)"
_IGNORED = (
    "Ignored (for causing prior/excessive GPU errors) "
    "(00000004:kIOGPUCommandBufferCallbackErrorSubmissionsIgnored)"
)


class Device:
    def __init__(self, mx, scratch):
        self.mx, self.scratch = mx, scratch
        self.stuck = scratch / "gpu-stuck"
        self.is_cuda = self.settings()["kind"] == "cuda"
        self.waits = ctypes.CDLL(self.settings()["library"])
        self.default = mx.gpu
        self.submissions = 0

    def settings(self):
        return json.loads((self.scratch / "gpu.json").read_text())

    def attach(self):
        mx = self.mx
        (mx.cuda if self.is_cuda else mx.metal).is_available = lambda: True
        mx.default_device = lambda: self.default
        mx.set_default_device = lambda device: setattr(self, "default", device)
        mx.eval, mx.async_eval = self.through_gpu(mx.eval), self.through_gpu(mx.async_eval)
        mx.distributed.init = self.with_rdma(mx.distributed.init)

    def through_gpu(self, evaluate):
        def evaluating(*arrays):
            if self.default == self.mx.gpu:
                self.submit()
            return evaluate(*arrays)

        return evaluating

    def with_rdma(self, init):
        """JACCL's traffic goes over a TCP ring instead."""

        def joining(strict=False, backend="any"):
            if backend == "jaccl":
                matrix = Path(os.environ["MLX_IBV_DEVICES"]).read_text()
                (self.scratch / "jaccl-matrix").write_text(matrix)
                ring = self.scratch / "rdma-ring.json"
                ring.write_text(json.dumps(self.settings()["ring"][: len(json.loads(matrix))]))
                os.environ["MLX_HOSTFILE"], backend = str(ring), "ring"
            return init(strict=strict, backend=backend)

        return joining

    def submit(self):
        settings = self.settings()
        fault = settings["fault"]
        self.submissions += 1
        fast_synch = os.environ.get("MLX_METAL_FAST_SYNCH") == "1"
        if fast_synch:
            (self.scratch / "fast-synch-used").touch()
        if self.stuck.exists():
            self.waits.wait_for_gpu(self.is_cuda)
        if fault == "ignored":
            raise RuntimeError(_FAILED + _IGNORED)
        if fault == "slow-compile" and self.submissions == 1:
            time.sleep(FIRST_COMPILE_S)
        if "MLX_RANK" not in os.environ or self.submissions < settings["after"]:
            return
        if fault == "watchdog":
            self.abort()
        if fault == "cuda-event" or (fault == "fence" and fast_synch):
            self.wedge()

    def wedge(self):
        # What was queued earlier completes, which leaves the socket workers idle.
        self.mx.synchronize()
        if not self.is_cuda:
            # The kernel that spins on the GPU outlives this process.
            self.stuck.write_text(str(os.getpid()))
            self.waits.spin_in_fence()
        self.waits.wait_for_gpu(self.is_cuda)

    def abort(self):
        """As MLX 0.31.2 does: the reason goes to stderr alone, and macOS writes a report."""
        symbols = ("__pthread_kill", "abort", "mlx::core::gpu::check_error(MTL::CommandBuffer*)")
        frames = [{"symbol": name, "imageIndex": int("mlx" in name)} for name in symbols]
        report = {
            "pid": os.getpid(),
            "procName": "python",
            "exception": {"type": "EXC_CRASH", "signal": "SIGABRT"},
            "faultingThread": 1,
            "threads": [
                {"queue": "com.apple.main-thread", "frames": [{"imageIndex": 0}]},
                {"queue": "com.Metal.CompletionQueueDispatch", "frames": frames},
            ],
            "usedImages": [{"name": "libsystem_kernel.dylib"}, {"name": "libmlx.dylib"}],
        }
        directory = Path.home() / "Library/Logs/DiagnosticReports"
        directory.mkdir(parents=True, exist_ok=True)
        header = json.dumps({"app_name": "python", "bug_type": "309"})
        path = directory / time.strftime("python-%Y-%m-%d-%H%M%S.ips")
        path.write_text(f"{header}\n{json.dumps(report, indent=2)}")
        uncaught = "libc++abi: terminating due to uncaught exception of type std::runtime_error: "
        print(uncaught + _FAILED + _TIMEOUT, file=sys.stderr, flush=True)
        os.abort()


class Finder:
    """Attaches the device once mlx.core is loaded, and costs other programs nothing."""

    def __init__(self, scratch):
        self.scratch = Path(scratch)

    def find_spec(self, name, path, target=None):
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == "mlx.core" else None
        if spec:
            execute = spec.loader.exec_module

            def execute_and_attach(module):
                execute(module)
                Device(module, self.scratch).attach()

            spec.loader.exec_module = execute_and_attach
        return spec
