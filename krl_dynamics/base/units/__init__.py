"""Units as people write them, for logs, tables and exports."""

from krl_dynamics.base.units.headers import folded, plain_name, remark, split_header
from krl_dynamics.base.units.sizes import Unit, convert, in_base_units, parse_unit

__all__ = ["Unit", "convert", "folded", "in_base_units", "parse_unit", "plain_name", "remark", "split_header"]
