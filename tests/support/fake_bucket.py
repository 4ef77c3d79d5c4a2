"""The part of Cloud Storage's JSON API that gcsfs uses, served from a directory on loopback."""

import datetime
import json
import os
import re
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import fsspec

_ROUTE = re.compile(r"(?:/download|/upload)?/storage/v1/b/([^/]+)/o/?(.*)")
_PAGE_SIZE = 1000


class FakeBuckets(ThreadingHTTPServer):
    """Each directory in `root` is a bucket.

    `requests` logs each method and key. `get_fault(method, key)` may return an HTTP error status.
    """

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.reset(None)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # gcsfs cancels redundant requests
            super().handle_error(request, client_address)

    def reset(self, root):
        """Serves the buckets in `root`, with an empty request log and no faults."""
        self.root, self.requests, self.get_fault = root, [], lambda method, key: None

    def redirect_clients(self):
        """Keeps this process and its children from any real service or metadata address."""
        os.environ["STORAGE_EMULATOR_HOST"] = f"http://127.0.0.1:{self.server_port}"
        os.environ.update(NO_GCE_CHECK="true", GCSFS_NO_TELEMETRY="1", FSSPEC_GS_TOKEN="anon")
        fsspec.config.set_conf_env(fsspec.config.conf)

    def inject_outage(self, trigger, seconds, get_time=time.monotonic):
        """Responds with 503 for `seconds`, from the first upload whose key contains `trigger`."""
        start_times = []

        def get_fault(method, key):
            if not start_times and method == "POST" and trigger in key:
                start_times.append(get_time())
            return 503 if start_times and get_time() < start_times[0] + seconds else None

        self.get_fault = get_fault

    def list_keys(self, method):
        """Returns the key of each logged request with `method`."""
        return [key for logged_method, key in self.requests if logged_method == method]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle_request(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        bucket, name = map(unquote, _ROUTE.fullmatch(url.path).groups())
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if query.get("uploadType") == "multipart":
            _, metadata, content = body.split(body[: body.index(b"\n")], 3)[:3]
            name = json.loads(metadata.partition(b"\n\n")[2])["name"]
            body = content.partition(b"\n\n")[2][:-1]
        name = query.get("name", name)
        method = self.command
        if method == "GET":
            method = "DOWNLOAD" if query.get("alt") == "media" else "STAT" if name else "LIST"
        key = f"{bucket}/{name or query.get('prefix', '')}"
        self.server.requests.append((method, key))
        if status := self.server.get_fault(method, key):
            return self.send_json({"error": {"code": status, "message": "Injected"}}, status)
        directory = self.server.root and self.server.root / bucket
        is_read = method in ("DOWNLOAD", "STAT", "DELETE")
        if (
            not directory
            or not directory.is_dir()
            or (is_read and not (directory / name).is_file())
        ):
            return self.send_json({"error": {"code": 404, "message": "Not Found"}}, 404)
        if method == "LIST":
            return self.send_json(_list_objects(directory, query))
        if method == "DOWNLOAD":
            return self.send_content((directory / name).read_bytes())
        if method == "DELETE":
            (directory / name).unlink()
            return self.send_content(b"", 204)
        if query.get("uploadType") == "resumable" and "upload_id" not in query:
            location = f"http://{self.headers['Host']}{self.path}&upload_id=1"
            return self.send_content(b"", Location=location)
        if method == "POST":  # up to 50 MiB, which gcsfs sends as one chunk
            temporary_path = directory.with_name(f".upload-{threading.get_ident()}")
            temporary_path.write_bytes(body)
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            temporary_path.replace(directory / name)
        return self.send_json(_describe_object(directory, name))

    do_GET = do_POST = do_DELETE = handle_request

    def send_json(self, value, status=200):
        self.send_content(json.dumps(value).encode(), status)

    def send_content(self, content, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)


def _describe_object(directory, name):
    status = (directory / name).stat()
    updated = datetime.datetime.fromtimestamp(status.st_mtime, datetime.UTC)
    return {
        "kind": "storage#object",
        "bucket": directory.name,
        "name": name,
        "size": str(status.st_size),
        "updated": updated.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
    }


def _list_objects(directory, query):
    prefix, names = query.get("prefix", ""), set()
    for parent, _, files in os.walk(directory / prefix.rpartition("/")[0]):
        parent_prefix = f"{parent}/".removeprefix(f"{directory}/")
        names.update(name for file in files if (name := parent_prefix + file).startswith(prefix))
    if query.get("delimiter"):
        names = {prefix + "".join(name[len(prefix) :].partition("/")[:2]) for name in names}
    names = sorted(name for name in names if name > query.get("pageToken", ""))
    page = names[: min(int(query.get("maxResults", _PAGE_SIZE)), _PAGE_SIZE)]
    return {
        "kind": "storage#objects",
        "items": [_describe_object(directory, name) for name in page if not name.endswith("/")],
        "prefixes": [name for name in page if name.endswith("/")],
        **({"nextPageToken": page[-1]} if len(page) < len(names) else {}),
    }
