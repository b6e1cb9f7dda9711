"""The compact store: Parquet shards and a manifest. docs/store.md describes the format."""
