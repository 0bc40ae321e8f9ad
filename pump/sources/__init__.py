"""Where announcements come from: one adapter for each kind, behind the interface in `base`."""

from pump import registry
from pump.sources.base import Source, SourceContext


def sources_of(context: SourceContext) -> list[Source]:
    """Make a flow's sources. None of them is connected yet."""
    return [registry.SOURCES.get(source.kind).open(source, context) for source in context.flow.source]
