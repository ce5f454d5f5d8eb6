"""The rows for RoCEv2."""
from row import Row

ROWS: list[Row] = []
