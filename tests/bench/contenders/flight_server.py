"""An Arrow Flight server that keeps each stream as an IPC file in the folder that it is given.

It uses TLS if it is also given a certificate.
"""

import sys
from pathlib import Path

import pyarrow as pa
from pyarrow import flight


class FolderServer(flight.FlightServerBase):
    def do_put(self, context, descriptor, reader, writer):
        with pa.ipc.new_stream(str(FOLDER / descriptor.command.decode()), reader.schema) as file:
            for chunk in reader:
                file.write_batch(chunk.data)

    def do_get(self, context, ticket):
        file = pa.memory_map(str(FOLDER / ticket.ticket.decode()))
        return flight.RecordBatchStream(pa.ipc.open_stream(file))


if __name__ == "__main__":
    FOLDER = Path(sys.argv[1])
    pairs = [
        (path.read_bytes(), path.with_suffix(".key").read_bytes())
        for path in map(Path, sys.argv[2:])
    ]
    host = f"{'grpc+tls' if pairs else 'grpc'}://127.0.0.1"
    server = FolderServer(f"{host}:0", tls_certificates=pairs)
    print(f"listening on {host}:{server.port}", flush=True)
    server.serve()
