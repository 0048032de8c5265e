"""What a job writes: its rows as Parquet files, and its report."""
