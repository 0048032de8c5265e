"""What every job is made of: its options, its result, `keep_rows`, and its line in the table of jobs."""
