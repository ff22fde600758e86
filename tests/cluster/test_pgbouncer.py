"""Behind a pooler that gives each transaction whichever session is free."""

from concurrent.futures import ThreadPoolExecutor

from tools.local_cluster import PROGRAMS, SECRET, Postgres, Service, free_ports, succeeds


class PgBouncer(Service):
    def __init__(self, folder, postgres):
        super().__init__(folder)
        (self.port,) = free_ports(1)
        (folder / "users").write_text(f'"tensorkeep" "{SECRET}"\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {folder}/users\n"
            "pool_mode = transaction\ndefault_pool_size = 3\n"
        )
        self.launch(
            [*Postgres.AS_USER, PROGRAMS / "usr/sbin/pgbouncer", folder / "pgbouncer.ini"],
            lambda: succeeds([Postgres.BIN / "pg_isready", "-h127.0.0.1", f"-p{self.port}"]),
        )


def test_two_servers_work_through_transaction_pooling(places, postgres, start, model, tmp_path):
    with PgBouncer(tmp_path / "pooler", postgres) as pooler:
        places.flags[1] = places.flags[1].replace(f":{postgres.port}/", f":{pooler.port}/")
        clients = [start(places).cli for _ in range(2)]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda i: clients[i % 2]("push", model, f"m{i}@best"), range(4)))
        assert [each["tags"] for each in clients[0].json("ls")] == [["best"]] * 4
        assert clients[1]("pull", "m0", "-") == model.read_bytes()
