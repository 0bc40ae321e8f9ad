"""sr3's vocabulary: its components, its options' spellings, and what to do about those that pump lacks."""

# Each component, with the options that it sets after default.conf has been read.
COMPONENTS: dict[str, dict[str, str]] = {
    "subscribe": {"download": "on", "mirror": "off"},
    "sarra": {"download": "on"},
    "sender": {"download": "on"},
    "shovel": {"nodupe_ttl": "0"},
    "winnow": {"nodupe_ttl": "300"},
    "flow": {},
    "watch": {},
    "post": {},
    "poll": {"fileAgeMax": "30d"},
}

# The options that are translated. After each name come its other spellings.
_TRANSLATED = """
    accept=get reject acceptUnmatched=accept_unmatch directory mirror strip flatten filename baseDir
    documentRoot baseUrl_relPath sundew_compat_regex_first_match_is_zero include=config declare
    broker exchange exchangeSuffix exchangeSplit topicPrefix subtopic topic queueName=queue queueShare
    queueType expire=expiry instances=instance post_broker post_exchange post_exchangeSuffix
    post_exchangeSplit post_baseUrl=post_url=url post_baseDir=post_documentRoot post_format post_topicPrefix
    post_topic inline=content inlineByteMax=inline_max=content_max download notify_only=no_download
    discard=delete_destination batch messageCountMax messageAgeMax fileAgeMax=nodupe_fileAgeMax
    fileAgeMin=nodupe_fileAgeMin retry_ttl nodupe_ttl=suppress_duplicates=no_duplicates=cache=caching
    fileEvents=events acceptSizeWrong housekeeping=heartbeat inflight=lock path sleep scheduled_interval
    recursive pollUrl sendTo=remoteUrl destination varTimeOffset
"""

HOOK = "rewrite it as a hook, and list that in `hooks` (see docs/sr3.md)"
_NOT_NEEDED = {
    "instances prefetch amqp_consumer bufSize accelThreshold accelCpCommand accelScpCommand "
    "accelWgetCommand": "one pump process runs many transfers at once",
    "attempts retryCountMax retry_refilter retryEmptyBeforeExit": "pump retries until `give_up`",
    "logLevel debug logEvents logReject logDuplicates logStdout logFormat logJson logMetrics logRotateCount "
    "logRotateInterval permLog=chmod_log messageDebugDump": "pump logs to stderr; see also `pump why`",
    "durable persistent auto_delete queueBind queueDeclare exchangeDeclare": "pump declares what is missing",
    "inflight": "pump downloads under a hidden name, then renames",
    "admin feeder declare users": "pump does not manage the broker's accounts and exchanges",
    "statehost": "each settings file has a state directory of its own",
    "force_polling post_on_start": "a watch source also rescans its directory",
}
_NO_EQUIVALENT = {
    "callback=flowcb=flow_callback callback_prepend=flowcb_prepend plugin on_message=on_msg on_file on_part "
    "on_post on_start on_stop on_heartbeat on_watch on_line on_html_page do_download do_get do_put do_send "
    "do_poll do_task destfn_script": HOOK,
    "set": "pass this setting to the hook that replaces the callback",
    "report=report_back report_exchange": "pump sends no reports: use `pump status` or /metrics",
    "delete delete_source": "set `delete_at_origin` in a flow that watches or polls the files itself",
    "overwrite": "pump replaces a file when a newer version is announced; an after_accept hook can refuse",
    "timeout": "set `timeout` in the server's [[remote]]",
    "byteRateMax=kbytes_ps messageRateMax messageRateMin": "set `bandwidth` or `rate` in a [[remote]]",
    "tlsRigour": "pump always verifies certificates: name a private authority as `ca` in a [[remote]]",
    "permDefault=chmod permDirDefault=chmod_dir permCopy=preserve_mode": "set the umask that pump runs with",
    "timeCopy=preserve_time": "pump always keeps the announced modification time",
    "fileSizeMax": "raise Reject in an after_accept hook when item.size is too large",
    "nodupe_basis=suppress_duplicates_basis nodupe_driver": "pump tells duplicates by path and content",
    "vip": "give the hosts one PostgreSQL `journal`, and run pump on all of them",
    "identity=sum=integrity": "pump chooses the digest that it announces",
    "header source sourceFromExchange sourceFromMessage": "pump passes fields on as they came, and adds none",
    "rename": "this does nothing in a subscriber; to rename files, set `filename` in a mask",
    "pstrip": "sr3 ignores it too; `strip` takes a pattern",
    "blockSize": "pump announces whole files",
    "reset": "pump never empties a queue: delete it on the broker",
    "post_messageAgeMax=message_ttl amqp_queue_args": "set a policy on the broker",
    "follow_symlinks realpathPost=realpath realpathFilter": "pump announces each path as it finds it",
}


def _fold(name: str) -> str:
    """Version 2 wrote `queue_name` for `queueName`, and people type either in any case."""
    return name.lower().replace("_", "").replace("-", "")


def _names(text: str) -> list[list[str]]:
    return [spellings.split("=") for spellings in text.split()]


NOT_NEEDED = {names[0]: why for text, why in _NOT_NEEDED.items() for names in _names(text)}
NO_EQUIVALENT = {names[0]: advice for text, advice in _NO_EQUIVALENT.items() for names in _names(text)}
_SPELLINGS = {
    _fold(spelling): names[0]
    for text in (_TRANSLATED, *_NOT_NEEDED, *_NO_EQUIVALENT)
    for names in _names(text)
    for spelling in names
}
KNOWN = frozenset(_SPELLINGS.values())


def canonical(name: str) -> str:
    return _SPELLINGS.get(_fold(name), name)
