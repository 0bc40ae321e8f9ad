"""Keeping imported flows from deleting each other's files, which Sarracenia allows and pump refuses."""

from collections.abc import Iterable

from pump.config.flow import Flow
from pump.errors import SettingsError
from pump.importer.flows import REMOVALS
from pump.importer.reader import Sr3Config
from pump.importer.writer import Table
from pump.service.checks.shared_directories import refuse_shared_deletions


def conflict(flows: Iterable[Flow], others: Iterable[Flow]) -> str | None:
    """Say how one side could delete the other's files, even if neither obeyed removals."""
    tamed = list(map(_without_removals, others))
    causes = (_conflict(one, other) for one in map(_without_removals, flows) for other in tamed)
    return next(filter(None, causes), None)


def keep_removals_apart(imported: Iterable[tuple[Sr3Config, list[Table], list[Flow | None]]]) -> None:
    """Sarracenia obeys removals by default. Do without them where they would reach another flow's files."""
    found = [
        (config, table, model, _without_removals(model))
        for config, tables, models in imported
        for table, model in zip(tables, models, strict=True)
        if model
    ]
    for config, table, model, tamed in found:
        others = (other for *_, other in found if other is not tamed and model.operations != tamed.operations)
        if other := next((other for other in others if _conflict(model, other)), None):
            table["operations"] = tuple(each for each in table["operations"] if each not in REMOVALS)
            config.note(
                f'flow "{model.name}" shares a directory with flow "{other.name}", so it does not obey '
                'removals. To have them, give it its own, and add "remove" and "rename" to `operations`'
            )


def in_subdirectory(table: Table) -> Table:
    """Return a flow whose files go one level down, into a directory of its name."""

    def moved(each: Table) -> Table:
        directory = each.get("directory")
        return each | {"directory": f"{directory.rstrip('/')}/{table['name']}"} if directory else each

    return moved(table) | {"mask": list(map(moved, table["mask"]))}


def _conflict(one: Flow, other: Flow) -> str | None:
    try:
        refuse_shared_deletions([one, other])
    except SettingsError as error:
        return str(error)
    return None


def _without_removals(flow: Flow) -> Flow:
    return flow.model_copy(update={"operations": flow.operations.difference(REMOVALS)})
