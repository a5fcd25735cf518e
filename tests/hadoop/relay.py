"""Another address for a server on this machine, which can refuse connections or fall silent."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, target=None, host="127.0.0.1", port=0):
        """It refuses connections until `listen`. With no target it then accepts them, and says nothing."""
        self.target, self._connections = target, []
        self._listener = socket.socket()
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._listener.bind((host, port))
        self.address = "{}:{}".format(*self._listener.getsockname())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut()
        _shut(self._listener)

    def listen(self):
        self._listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def cut(self):
        while self._connections:
            _shut(self._connections.pop())

    def _accept(self):
        with suppress(OSError):
            while True:
                self._connections.append(client := self._listener.accept()[0])
                if self.target:
                    host, _, port = self.target.rpartition(":")
                    self._connections.append(server := socket.create_connection((host, int(port))))
                    for ends in ((client, server), (server, client)):
                        threading.Thread(target=self._forward, args=ends, daemon=True).start()

    def _forward(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if self.target:
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


def _shut(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()


def name_service(name, *addresses):
    """As sites write it, with a space after the comma."""
    names = [f"nn{number}" for number in range(1, len(addresses) + 1)]
    provider = "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"
    return {
        "fs.defaultFS": f"hdfs://{name}",
        "dfs.nameservices": name,
        f"dfs.ha.namenodes.{name}": ", ".join(names),
        f"dfs.client.failover.proxy.provider.{name}": provider,
        **{f"dfs.namenode.rpc-address.{name}.{each}": at for each, at in zip(names, addresses, strict=True)},
    }
