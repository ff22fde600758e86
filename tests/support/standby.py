"""A PostgreSQL that streams from another."""

import shutil
import subprocess

from tests.support.programs import wait_until
from tools.local_cluster import SECRET, Postgres, Service, free_ports


class Standby(Postgres):
    def __init__(self, folder, primary, port=None):
        shutil.rmtree(folder, ignore_errors=True)
        Service.__init__(self, folder)
        self.primary, self.host, self.port = primary, primary.host, port or free_ports(1)[0]
        rules = "host all all samenet scram-sha-256\nhost replication all samenet scram-sha-256\n"
        (primary.folder / "data/pg_hba.conf").write_text(rules)
        primary.sql("SELECT pg_reload_conf()")
        copy = [
            self.BIN / "pg_basebackup",
            "--checkpoint=fast",
            "--no-sync",
            "--write-recovery-conf",
        ]
        subprocess.run([*copy, "-d", primary.url(), "-D", folder / "data"], check=True)
        self.start()

    def fall_behind(self):
        """It has all that is committed now, and gets nothing more."""
        [position] = self.primary.sql("SELECT pg_current_wal_flush_lsn()")
        caught_up = f"SELECT pg_last_wal_replay_lsn() >= '{position}'"
        wait_until(lambda: self.sql(caught_up) == ["t"], "the standby to catch up")
        self.sql("ALTER SYSTEM SET primary_conninfo = ''")
        self.sql("SELECT pg_reload_conf()")
        receivers = "SELECT COUNT(*) FROM pg_stat_wal_receiver"
        wait_until(lambda: self.sql(receivers) == ["0"], "the stream to end")

    def promote(self):
        assert self.sql("SELECT pg_promote()") == ["t"]


def url_of_either(ports, database):
    hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
    return f"postgresql://tensorkeep:{SECRET}@{hosts}/{database}"
