# @model:
#   description: Readings in degrees Celsius. Each load is transformed once.
#   materialized: incremental
#   incremental_strategy: append
#   load_key: load_id
#   deterministic: true
#   tests: {celsius: [not_null]}

import pyarrow as pa
import pyarrow.compute as pc


def model(ctx, session):
    readings = ctx.ref("stg_readings")
    if ctx.is_incremental:
        # `load_key` already keeps a load from being stored twice. This also spares the work of transforming it.
        readings = readings.filter(f"load_id not in (select load_id from {ctx.this})")

    # Batch by batch, so that memory stays flat however large the load is.
    batches = readings.to_arrow_reader()
    schema = batches.schema.append(pa.field("celsius", pa.float64()))
    return pa.RecordBatchReader.from_batches(schema, map(with_celsius, batches))


def with_celsius(batch):
    fahrenheit = batch["fahrenheit"].cast(pa.float64())
    return batch.append_column("celsius", pc.round(pc.divide(pc.subtract(fahrenheit, 32), 1.8), 1))
