"""From a Sarracenia (sr3) configuration to settings that do the same."""

from pump.importer.convert import convert
from pump.importer.options import COMPONENTS

__all__ = ["COMPONENTS", "convert"]
