"""A lab job that checks every sum, and can stall in ways that a healthy job does."""

import os
import shutil
import sys
import threading
import time

from workload import Rank, mx


class CheckedRank(Rank):
    def generate(self):
        """It ends once any rank has seen the file `finish`, and writes how many sums were wrong."""
        progress = os.open(self.file("steps"), os.O_WRONLY | os.O_CREAT, 0o644)
        step = wrong = finishing = 0
        while not finishing:
            if self.order_file.exists():
                order = self.order_file.read_text()
                self.file("obeyed").write_text(order)
                getattr(self, order)()
            mine = [step + self.rank] * 4095 + [(self.directory / "finish").exists()]
            *sums, finishing = mx.distributed.all_sum(mx.array(mine, mx.float32)).tolist()
            wrong += set(sums) != {step * self.size + sum(range(self.size))}
            step += 1
            os.pwrite(progress, b"%12d" % step, 0)
            time.sleep(0.01)
        self.file("wrong").write_text(str(wrong))
        # A rank that left at once could reset a peer that still reads the last sum.
        time.sleep(1)

    def block(self):
        """State D, as on a slow disk: posix_spawn's caller sleeps until the child gets to exec."""
        fifo = self.file("fifo")
        actions = [(os.POSIX_SPAWN_OPEN, 0, fifo, os.O_RDONLY, 0)]
        os.waitpid(os.posix_spawn("/bin/true", ["true"], {}, file_actions=actions), 0)

    def copy(self):
        """A worker thread spends its time in the kernel, as when it copies a checkpoint."""

        def work():
            with open("/dev/zero", "rb", 0) as source, open(os.devnull, "wb", 0) as target:
                block = bytearray(shutil.COPY_BUFSIZE * 64)
                while self.order_file.exists():
                    target.write(memoryview(block)[: source.readinto(block)])

        worker = threading.Thread(target=work)
        worker.start()
        worker.join()


if __name__ == "__main__":
    CheckedRank(sys.argv[1]).run()
