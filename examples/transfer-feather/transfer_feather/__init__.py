"""A folder of Feather (Arrow IPC) files as a source for transfer."""
