"""`kill -9` on the server or on one of three jobs, which save, load and delete all the while."""

import os
import random
import subprocess
import time
from contextlib import ExitStack

from tests.support.programs import SEED, SOAK, Cli, Server, program, wait_until

ROUNDS = 1000 if SOAK else 40
SEGMENT = 2**20
CHECKPOINT = 12 * SEGMENT + 6024  # The tensors of sample.cc.
IN_FLIGHT = 6 * SEGMENT  # What a client on the server's host sends at once.
FLAGS = ("--segment-size", str(SEGMENT))


class Job:
    """Starts tensorkeep-job again where it was killed, and keeps what it was promised."""

    def __init__(self, address, run):
        self.run, self.command = run, [*program("tensorkeep-job"), address, "work", run]
        self.step, self.upload = 1, []
        self.saved, self.maybe_deleted, self.deleted = set(), set(), set()
        self.sent = self.sending = self.interruptions = self.earlier = 0
        self.resumed = self.most_resent = 0
        self.start()

    def start(self):
        command = [*self.command, str(self.step), *self.upload]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE)
        os.set_blocking(self.process.stdout.fileno(), False)

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.catch_up()
        self.sent, self.sending = self.sent + self.sending, 0
        self.interruptions += 1

    def catch_up(self):
        for line in (self.process.stdout.read() or b"").decode().splitlines():
            event, *words = line.split()
            assert event != "failed", line
            step = int(words[0])
            if event == "begun":
                self.upload = words[1:]
            elif event == "progress":
                self.sending = int(words[1])
            elif event == "sent":
                self.sent, self.sending = self.sent + int(words[1]), 0
            elif event == "saved":
                self.count_resending()
                self.saved.add(step)
                self.step, self.upload = step + 1, []
            elif event == "deleting":
                self.maybe_deleted.add(step)
            elif event == "deleted":
                self.deleted.add(step)

    def count_resending(self):
        if self.sent > CHECKPOINT and self.run != "reuse":
            # A server that is killed just as one save ends may cost the next a segment.
            interruptions = max(self.interruptions, min(self.earlier, 1))
            assert self.sent - CHECKPOINT <= interruptions * IN_FLIGHT
            self.resumed += 1
            self.most_resent = max(self.most_resent, (self.sent - CHECKPOINT) / interruptions)
        self.earlier = self.interruptions
        self.sent = self.interruptions = 0

    def check(self, tk):
        """Returns the names that it has."""
        self.catch_up()
        saved, deleted = set(self.saved), set(self.deleted)
        names = [info["name"] for info in tk.json("ls", self.run + "@")]
        steps = {int(name.split("@")[1]) for name in names}
        self.catch_up()
        if self.run == "reuse":
            saved = {step for step in saved if step > max(steps, default=0) - 3}
        assert saved - self.maybe_deleted <= steps
        assert not deleted & steps
        return names


def test_nothing_acknowledged_is_lost_and_only_what_was_in_flight_is_sent_again(tmp_path):
    chance = random.Random(SEED)
    with ExitStack() as running:
        server = Server(tmp_path / "store", *FLAGS)
        running.callback(lambda: server.kill())
        tk = Cli(server.address)
        tk("retain", "reuse", "--last", 3)
        jobs = [Job(server.address, run) for run in ("first", "second", "reuse")]
        running.callback(lambda: [job.process.kill() for job in jobs])

        for _ in range(ROUNDS):
            time.sleep(chance.uniform(0, 0.3))
            if victim := chance.choice([None, None, None, *jobs]):
                victim.kill()
                victim.start()
            else:
                server.kill()
                for job in jobs:
                    job.catch_up()
                    job.interruptions += 1
                server = Server(server.data, *FLAGS, listen=server.address)
            for job in jobs:
                job.check(tk)

        for job in jobs:
            step = job.step
            wait_until(lambda job=job, step=step: job.check(tk) and job.step > step, "a save")
        for job in jobs:
            job.kill()
        server.kill()
        server = Server(server.data, *FLAGS, "--lease", "1s", listen=server.address)
        wait_until(lambda: tk.json("uploads") == [], "the leases to run out")
        # A killed reader holds its checkpoint until its lease ends too.
        wait_until(lambda: b"being read" not in tk("retain", "reuse", "--last", 3), "retention")
        names = [name for job in jobs for name in job.check(tk)]
        subprocess.run([*program("tensorkeep-job"), server.address, "check", *names], check=True)
        tk("verify")
        for job in jobs:
            tk("rm", job.run, "--all", "--purge")
        wait_until(lambda: server.objects() == [], "all the space to return")

    resumed = sum(job.resumed for job in jobs)
    assert resumed > 0
    print(
        f"\n{ROUNDS} kills; {sum(len(job.saved) for job in jobs)} saves acknowledged; {resumed}",
        f"resumed, with at most {max(job.most_resent for job in jobs) / SEGMENT:.1f} segments",
        "sent again for a kill",
    )
