"""Worker processes, which may crash or hang without ending the run, on this machine or on a Dask cluster."""
