"""Reading the status from outside the pump, as a health check does every few seconds."""

import asyncio
import contextlib
from pathlib import Path

import msgspec

from pump.config import outline
from pump.config.document import SettingsDocument
from pump.errors import InUseError, PumpError
from pump.journal import open_local_journal
from pump.journal.engines.sqlite import require_version
from pump.monitor.saved_status import add_workflow, saved_flows
from pump.monitor.status import Status
from pump.service import control


async def read_status(file: str, within: float) -> Status:
    """Raise TimeoutError if pump does not answer in time, and SettingsError if the settings are wrong.

    A running pump answers whatever the file now holds. For a stopped one, the settings are validated,
    unless they are the same as at the last call.
    """
    document = SettingsDocument(file)
    if isinstance(document.table["state"], str) and "\0" not in document.table["state"]:
        state = document.path_of("state")
        async with asyncio.timeout(within):
            if connection := await control.connect(state):
                reply = await control.ask(connection, control.CommandRequest("read_status", {}))
                return msgspec.convert(reply, Status)
            if (known := outline.saved(document)) and (status := await _from_journal(state, known)):
                return status

    from pump.config.settings import Settings

    settings = Settings.from_document(document)
    async with asyncio.timeout(within):
        if not (status := await _from_journal(settings.state, outline.Outline.of(settings))):
            from pump.service.commands import status as command

            status = await control.run_command(settings, command.read_status)
    outline.save(document, settings)
    return status


async def _from_journal(state: Path, known: outline.Outline) -> Status | None:
    """None if the journal is on a server, whose login is in the settings, or a pump is just starting."""
    if not known.shared:
        require_version()
        with contextlib.suppress(InUseError):
            async with open_local_journal(state) as journal:
                status = await saved_flows(journal, known.flows)
                with contextlib.suppress(PumpError):  # the flows' part is of use without it
                    await add_workflow(journal, known, status)
                return status
    return None
