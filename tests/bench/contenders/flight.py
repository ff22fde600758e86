"""Arrow Flight: four streams of record batches, which refer to the tensors without a copy."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
from pyarrow import flight

from tests.bench.contenders.base import Contender
from tests.support.programs import Listener

STREAMS, BATCH_VALUES = 4, 2**19
SCHEMA = pa.schema([("values", pa.float32())])


def batches_of(tensors):
    arrays = (tensor.numpy().reshape(-1) for tensor in tensors.values())
    return [a[at : at + BATCH_VALUES] for a in arrays for at in range(0, len(a), BATCH_VALUES)]


class Flight(Contender):
    kind = "peer"
    is_networked = True

    def __init__(self, name, workload, folder, running, certificate=None, authority=None):
        command = [sys.executable, "-m", "tests.bench.contenders.flight_server", folder]
        server = running.enter_context(Listener([*command, *filter(None, [certificate])]))
        super().__init__(name, workload, folder, [server])
        trust = {"tls_root_certs": authority.read_bytes()} if authority else {}
        self.connections = [flight.connect(server.address, **trust) for _ in range(STREAMS)]

    def _each_stream(self, move, tensors):
        batches = batches_of(tensors)
        shares = [batches[number::STREAMS] for number in range(STREAMS)]
        with ThreadPoolExecutor(STREAMS) as pool:
            list(pool.map(move, self.connections, map(str, range(STREAMS)), shares))

    def save(self):
        def put(connection, name, batches):
            writer, _ = connection.do_put(flight.FlightDescriptor.for_command(name), SCHEMA)
            with writer:
                for values in batches:
                    writer.write_batch(pa.record_batch([pa.array(values)], schema=SCHEMA))

        self._each_stream(put, self.state)

    def load(self):
        def get(connection, name, batches):
            for values, chunk in zip(batches, connection.do_get(flight.Ticket(name)), strict=True):
                values[:] = chunk.data[0].to_numpy()

        self._each_stream(get, self.state)
