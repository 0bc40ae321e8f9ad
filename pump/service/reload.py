"""What an edit of the settings touches."""

from pump import registry
from pump.config.flow import Flow
from pump.config.remote import Remote, Remotes
from pump.config.settings import Settings
from pump.errors import SettingsError
from pump.flow.steps import owners

FIXED = ("state", "journal", "plugins", "monitor", "log_file", "log_file_size", "log_file_count")


def require_reloadable(old: Settings, new: Settings, *, supervised: bool) -> None:
    fixed = FIXED if supervised else (*FIXED, "instances")
    if changed := [f'"{key}"' for key in fixed if getattr(old, key) != getattr(new, key)]:
        raise SettingsError(f"{' and '.join(changed)} cannot change while pump runs: restart it")


def changed_remotes(old: Settings, new: Settings) -> list[Remote]:
    return [r for r in (*old.remote, *new.remote) if (r in old.remote) != (r in new.remote)]


def must_restart(flow: Flow, old: Settings, new: Settings) -> bool:
    """Whether a flow of the new settings is new, or would not run as it does."""
    if flow not in old.flow or _feeds_sets(flow, old) != _feeds_sets(flow, new):
        return True
    if flow.send and owners.mappings(old) != owners.mappings(new):
        return True  # its files may now meet another flow's at a destination
    if old.workflow_of(flow) != new.workflow_of(flow):
        return True
    return _may_use(flow, changed_remotes(old, new))


def _feeds_sets(flow: Flow, settings: Settings) -> bool:
    """That takes a step of its own. Most edits within a task or a set are the workflow's business."""
    return any(each.flow in (None, flow.name) for each in settings.set)


def _may_use(flow: Flow, remotes: list[Remote]) -> bool:
    if flow.download and not flow.origins and any(r.url.scheme in registry.TRANSFERS for r in remotes):
        return True  # its feed may name any server
    urls = [*flow.origins, *(send.url for send in flow.send), *(publish.url for publish in flow.publish)]
    urls += [url for source in flow.source for url in source.urls]
    return any(map(Remotes(remotes).on_server, urls))
