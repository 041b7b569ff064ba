"""The job: its settings, its file, its URLs and the tables it selects."""
