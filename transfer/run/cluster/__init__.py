"""Running the load's chunks on a Dask cluster."""
