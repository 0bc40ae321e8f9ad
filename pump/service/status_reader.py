"""Reading the status from outside the pump, as a health check does every few seconds."""

import asyncio
import contextlib
from pathlib import Path

import msgspec

from pump.config import outline
from pump.config.document import Document
from pump.errors import InUseError, PumpError
from pump.journal import open_local_journal
from pump.journal.engines.sqlite import require_version
from pump.monitor.saved_status import add_workflow, saved_flows
from pump.monitor.status import Status
from pump.service import control


async def read_status(file: str, within: float) -> Status:
    """Raise TimeoutError if pump does not answer in time, and SettingsError if the settings are wrong.

    Settings that have not changed since the last call are not validated again.
    """
    document = Document(file)
    if known := outline.saved(document):
        async with asyncio.timeout(within):
            if status := await _by_outline(*known):
                return status

    from pump.config.settings import Settings

    settings = Settings.from_document(document)
    async with asyncio.timeout(within):
        if not (status := await _by_outline(settings.state, outline.Outline.of(settings))):
            from pump.service.commands import status as command

            status = await control.run_command(settings, command.read_status)
    outline.save(document, settings)
    return status


async def _by_outline(state: Path, known: outline.Outline) -> Status | None:
    """None if the journal is on a server, whose login is in the settings, or a pump is just starting."""
    if connection := await control.connect(state):
        return msgspec.convert(await control.ask(connection, control.Request("read_status", {})), Status)
    if not known.shared:
        require_version()
        with contextlib.suppress(InUseError):
            async with open_local_journal(state) as journal:
                status = await saved_flows(journal, known.flows)
                with contextlib.suppress(PumpError):  # the flows' part is of use without it
                    await add_workflow(journal, known, status)
                return status
    return None
