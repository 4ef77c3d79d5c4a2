from issnet_jax.storage.metrics import read_metrics


def test_read_metrics_corrupt_lines_are_skipped(tmp_path):
    lines = [b'{"step": 1, "loss": 2.5}', b"\xff\0", b"[]", b'{"loss": 1}', b'{"step": "2"}', b""]
    (tmp_path / "metrics.jsonl").write_bytes(b"\n".join(lines))
    assert read_metrics(tmp_path) == [{"step": 1, "loss": 2.5}]
