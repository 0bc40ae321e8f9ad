"""The downloads that take more than reading the announced URL: subsets, packed files and temporary links."""

from pump.config.flow import Flow
from pump.errors import PermanentError
from pump.flow.download.documents import download_url
from pump.flow.download.downloader import Downloader
from pump.flow.download.relocation import as_masks_saw
from pump.flow.download.staged import TempFile
from pump.flow.download.subsets import Subsets
from pump.flow.download.unpack import unpack
from pump.flow.origins.requests import Origin
from pump.fs.tree import DirectoryMaker
from pump.item import WorkItem
from pump.routing import conversions
from pump.routing.masks import Masks
from pump.routing.origins import UrlPolicy
from pump.transfer import Clients


class Conversions:
    """Stands before a flow's `Downloader`, and passes plain downloads straight on."""

    def __init__(
        self, flow: Flow, clients: Clients, directories: DirectoryMaker, downloader: Downloader
    ) -> None:
        self._flow = flow
        self._clients = clients
        self._directories = directories
        self._downloader = downloader
        self._masks = Masks(flow)
        self._subsets = Subsets(flow, clients, directories, downloader.transfers)
        self._selects = any(mask.select for mask in flow.masks)

    async def download(self, item: WorkItem, origin: Origin, temporary: str) -> TempFile:
        url = item.fetch_url or item.url
        if self._clients.remotes.have_download_links and item.announcement.content is None:
            url = await download_url(
                self._clients, origin, url, UrlPolicy(item.link.trust, self._flow.origins)
            )
        if self._selects or item.selection:
            # By the present settings, so that `pump retry` helps once a pattern has been mended.
            seen = as_masks_saw(item)
            mask = self._masks.choose(seen).mask
            if item.selection and not mask.accept:
                raise PermanentError("no mask accepts it any more, so there is no telling what to select")
            item.selection = conversions.selection(seen, mask) if mask.accept else ""
            if item.selection and item.packing:
                raise PermanentError("select cannot read a packed file: give it a mask with select = []")
            if item.selection:
                return await self._subsets.download(item, mask, url, origin, temporary)
        file = await self._downloader.download(item, origin, temporary, url)
        return await unpack(file, self._flow, self._directories) if item.packing else file
