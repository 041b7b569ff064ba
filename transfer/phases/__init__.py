"""The phases of a run, one module each: plan, prepare, extract, load, finalize and verify."""
