"""Inputs and output at URLs, on servers that these tests start on loopback."""

import contextlib
import http.client
import http.server
import json
import logging
import re
import threading
import traceback
import urllib.parse
from unittest import mock

import fsspec
import pytest

from hf_dnatok import load_shards, read_sequences
from hf_dnatok.corpus import Job, Options, encode_corpus, runner
from hf_dnatok.files import remote
from tests.corpus.helpers import contents, fasta, genome, rows, run
from tests.files.helpers import saved

pytest.importorskip("aiohttp")
OPTIONS = ["--max-length=32", "--shard-size=1024"]
SIGNATURE = "X-Signature=s3cret%2Fa%3Ab"


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(remote, "_PAUSES", (0, 0, 0))
    monkeypatch.setattr(remote, "_FIRST_BLOCK", 512)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@contextlib.contextmanager
def serving(answer):
    """Serve `answer(request)`, a (status, headers, body). The server's `faults` spoil the next downloads."""

    class Handler(http.server.BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def respond(self):
            status, headers, body = answer(self)
            fault = next(server.faults, None) if "Range" in self.headers and len(body) > 1 else None
            body = body[: len(body) // 2] if fault == "short" else body
            self.send_response(status)
            for key, value in ({"content-length": len(body)} | headers).items():
                self.send_header(key, value)
            self.end_headers()
            self.close_connection |= fault == "drop"
            if self.command != "HEAD":
                self.wfile.write(body[: len(body) // 2] if fault == "drop" else body)

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = respond

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.faults, server.url = iter(()), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def download(path, request, ranges=True):
    if not path.is_file():
        return 404, {}, b""
    data = path.read_bytes()
    if ranges and (match := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))):
        return 206, {}, data[int(match[1]) : int(match[2]) + 1]
    return 200, {}, data


def signed_files(folder, ranges=True):
    def answer(request):
        name, _, query = request.path[1:].partition("?")
        return download(folder / name, request, ranges) if query == SIGNATURE else (403, {}, b"")

    return answer


def unreliable():
    while True:
        yield from (None, "drop", None, "short", "drop", None)


def shards(files):
    return {name: data for name, data in files.items() if name.startswith("part-")}


@pytest.mark.parametrize("ranges", [True, False], ids=["ranges", "whole files"])
def test_http_with_dropped_connections_and_short_reads(model, corpus, clean, tmp_path, caplog, ranges):
    caplog.set_level(logging.INFO)
    with serving(signed_files(corpus, ranges)) as server:
        server.faults = unreliable()
        host = server.url.replace("://", "://user:pa55word@")
        urls = [f"{host}/{file.name}?{SIGNATURE}" for file in sorted(corpus.iterdir())]
        printed = run(model, *urls, *OPTIONS, "-o", tmp_path)
    assert shards(contents(tmp_path)) == shards(clean)
    assert not re.search("s3cret|pa55word", printed + caplog.text + (tmp_path / ".manifest.json").read_text())


@pytest.mark.parametrize("fault", ["short", "drop", "missing", "forbidden", "malformed"])
def test_a_failure_names_the_file_and_no_secret(model, tmp_path, fault):
    saved(tmp_path, "a.fa", ">a\nACGT" + "!" * (fault == "malformed"))
    with serving(signed_files(tmp_path)) as server:
        server.faults = iter(lambda: fault, None)
        name, query = "b.fa" if fault == "missing" else "a.fa", SIGNATURE + "x" * (fault == "forbidden")
        url = f"{server.url.replace('://', '://user:pa55word@')}/{name}?{query}"
        with pytest.raises(ValueError if fault == "malformed" else OSError) as caught:
            encode_corpus(Job(model, [url]), tmp_path / "out")
    assert f"{server.url}/{name}" in str(caught.value)
    assert not re.search("s3cret|pa55word", "".join(traceback.format_exception(caught.value)[1:]))


def test_bed_and_batches_over_http(model, tmp_path):
    inputs = fasta(tmp_path / "a.fa", genome(2, 99)), saved(tmp_path, "a.bed", "chr1\t5\t50\nchr0\t0\t9\n")
    run(model, inputs[0], "--bed", inputs[1], "-o", tmp_path / "local")
    with serving(signed_files(tmp_path)) as server:
        fa, bed, out = (f"{server.url}/{name}?{SIGNATURE}" for name in ("a.fa", "a.bed", "out"))
        run(model, fa, "--bed", bed, "-o", tmp_path / "out")
        assert list(read_sequences(fa)) == list(read_sequences(inputs[0]))
        server.faults = unreliable()
        (batch,) = load_shards(out, dict, 2)
        assert "HTTP cannot be written to" in run(model, fa, "-o", f"{server.url}/new", fails=True)
    assert rows(tmp_path / "out") == rows(tmp_path / "local")
    assert sorted(ids.tolist() for ids in batch["input_ids"]) == sorted(
        row[4] for row in rows(tmp_path / "out")
    )


def test_a_dataset_on_the_hub(model, corpus, clean, tmp_path):
    def answer(request):
        path = urllib.parse.unquote(request.path.partition("?")[0])
        files = [
            {"type": "file", "path": file.name, "size": file.stat().st_size, "oid": file.name}
            for file in corpus.iterdir()
        ]
        if "/resolve/" in path:
            return download(corpus / path.rpartition("/")[2], request)
        request.rfile.read(int(request.headers.get("Content-Length", 0)))
        body = files if "/tree/" in path or "/paths-info/" in path else {"id": "lab/dna", "sha": "0" * 40}
        return 200, {"content-type": "application/json"}, json.dumps(body).encode()

    with (
        serving(answer) as server,
        mock.patch.dict(fsspec.config.conf, hf={"endpoint": server.url, "token": False}),
    ):
        server.faults = iter([None, "short"] * 5)
        run(model, "hf://datasets/lab/dna/*", *OPTIONS, "-o", tmp_path)
    assert shards(contents(tmp_path)) == shards(clean)


@pytest.fixture(scope="module")
def s3(corpus):
    """moto, behind a proxy that can spoil downloads. The bucket has `corpus` under `in`."""
    pytest.importorskip("s3fs")
    moto = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)

    def forward(request):
        with contextlib.closing(http.client.HTTPConnection(*moto.get_host_and_port())) as connection:
            body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
            headers = {key: value for key, value in request.headers.items() if key != "Expect"}
            connection.request(request.command, request.path, body, headers)
            response = connection.getresponse()
            kept = {
                "etag",
                "last-modified",
                "content-type",
                *["content-length"] * (request.command == "HEAD"),
            }
            headers = {key.lower(): value for key, value in response.getheaders() if key.lower() in kept}
            return response.status, headers, response.read()

    # With these, no client looks for credentials at a metadata address.
    dummies = dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "dummy")
    dummies |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "us-east-1"}
    with serving(forward) as server, mock.patch.dict("os.environ", dummies):
        server.RequestHandlerClass.protocol_version = "HTTP/1.1"  # for "Expect: 100-continue"
        moto.start()
        with mock.patch.dict(fsspec.config.conf, s3={"endpoint_url": server.url}):
            server.files = fsspec.filesystem("s3")
            server.files.mkdir("bucket")
            server.files.pipe({f"bucket/in/{name}": data for name, data in contents(corpus).items()})
            yield server
        moto.stop()


def stored(s3, folder):
    s3.files.invalidate_cache()
    return {path.split("/", 2)[2]: s3.files.cat(path) for path in s3.files.find(f"bucket/{folder}")}


def test_ranks_from_s3_to_s3_and_back_into_batches(model, s3, clean, tmp_path):
    s3.faults, out = iter([None, "drop", None, "short"] * 3), "s3://bucket/out"
    job = Job(model, ["s3://bucket/in"], Options(max_length=32, shard_size=1024))
    assert encode_corpus(job, out, rank=1, world_size=2).tasks_left
    with pytest.raises(ValueError, match="is not whole"):
        load_shards(out, dict, 8)
    counts = encode_corpus(job, out, rank=0, world_size=2)
    assert next(s3.faults, "used up") == "used up"
    assert (found := stored(s3, "out")).keys() == clean.keys() and shards(found) == shards(clean)
    assert sum(len(batch["input_ids"]) for batch in load_shards(out, dict, 8)) == counts.rows
    assert encode_corpus(job, out) == counts
    s3.files.pipe("bucket/in/small0.fa", s3.files.cat("bucket/in/small0.fa")[::-1])
    with pytest.raises(ValueError, match="not the same: inputs"):
        encode_corpus(job, out)


def test_forked_workers_and_an_upload_that_fails(model, s3, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "_FEWEST_FOR_PROCESSES", 0)
    monkeypatch.setattr(runner, "thread_count", lambda: 2)
    command, upload, seen = [model, "s3://bucket/in/*.fq", *OPTIONS, "-o"], s3.files.pipe_file, set()

    def fail_once(path, data):
        if path not in seen:
            seen.add(path)
            raise ConnectionResetError
        upload(path, data)

    run(*command, tmp_path)
    run(*command, "s3://bucket/forked")
    monkeypatch.undo()
    with mock.patch.object(remote, "_PAUSES", (0,)), mock.patch.object(s3.files, "pipe_file", fail_once):
        run(*command, "s3://bucket/retried")
    assert seen and stored(s3, "forked") == stored(s3, "retried") == contents(tmp_path)
