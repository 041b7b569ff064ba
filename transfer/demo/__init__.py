"""The sample data of `transfer demo`."""
