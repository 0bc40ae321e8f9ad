"""From Sarracenia's configurations to settings that do the same."""

from pump.importer.convert import convert
from pump.importer.group import Group, configurations
from pump.importer.options import COMPONENTS

__all__ = ["COMPONENTS", "Group", "configurations", "convert"]
