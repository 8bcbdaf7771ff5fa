"""As much of a Schema Registry as a reader needs, on loopback."""

from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO
from threading import Thread

import fastavro
import orjson


class Registry(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pages = {}
        self.requests = []
        self.failure = None

    def add(self, schema, **more):
        """Register a schema, and return the bytes that frame its messages."""
        id = len(self.pages) + 1
        self.pages[f"/schemas/ids/{id}"] = {"schema": orjson.dumps(schema).decode(), **more}
        return b"\0" + id.to_bytes(4)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.headers)
        page = self.server.pages.get(self.path.partition("?")[0])
        absent = (404, {"error_code": 40403, "message": "Schema not found"})
        status, body = self.server.failure or ((200, page) if page else absent)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(orjson.dumps(body))

    def log_message(self, *_):
        pass


@contextmanager
def running():
    with Registry() as registry:
        Thread(target=registry.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield registry
        finally:
            registry.shutdown()


def avro(schema, value):
    stream = BytesIO()
    fastavro.schemaless_writer(stream, schema, value)
    return stream.getvalue()


def record(name, /, **fields):
    nullable = [{"name": field, "type": ["null", kind]} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": nullable}
