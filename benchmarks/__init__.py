"""Times the public API beside its peers. `make benchmark` runs it."""
