import pyarrow as pa
import pytest

from raymorph.workspace.tables import METRICS, parquet_bytes, read_checked


@pytest.mark.parametrize("last_column", ["n", "trained_on", METRICS.names[-1]])
def test_the_metrics_of_every_format_are_sound(tmp_path, last_column):
    schema = pa.schema(list(METRICS)[: METRICS.names.index(last_column) + 1])
    part = tmp_path / "vulnerability.parquet"
    part.write_bytes(parquet_bytes(schema, [{"metric": "mmpmr"}]))
    assert read_checked(part, METRICS, needs_checksum=True)["metric"].to_pylist() == ["mmpmr"]
