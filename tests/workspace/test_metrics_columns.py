import pyarrow as pa
import pytest

from raymorph.workspace.tables import METRICS, parquet_bytes, read_checked


@pytest.mark.parametrize("column_count", [15, 21, 22])
def test_a_part_of_metrics_is_sound_with_the_columns_of_any_release(tmp_path, column_count):
    schema = pa.schema(list(METRICS)[:column_count])
    part = tmp_path / "part.parquet"
    part.write_bytes(parquet_bytes(schema, [{"metric": "d_eer", "value": 0.25}]))
    assert read_checked(part, METRICS, needs_checksum=True)["value"].to_pylist() == [0.25]
