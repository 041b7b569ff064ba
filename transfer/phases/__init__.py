"""The phases of a run, one module each: prepare, extract, load, finalize and verify."""
