"""Sarracenia's vocabulary: its components, its options' spellings, and advice on those that pump lacks."""

# Each component, with the options that sr3 sets for it after default.conf has been read.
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
# The directories of a configuration tree, and the component that each stands for.
FOLDERS = {name: name for name in COMPONENTS} | {"cpost": "post", "cpump": "shovel", "report": "report"}

# The options that are translated. After each name come its other spellings.
_TRANSLATED = """
    accept=get reject acceptUnmatched=accept_unmatch=au directory mirror strip flatten filename baseDir=bd
    documentRoot=dr baseUrl_relPath sundew_compat_regex_first_match_is_zero include=config=c declare=role
    broker=b exchange=ex exchangeSuffix exchangeSplit topicPrefix=tp subtopic=sub topic queueName=queue=qn
    queueShare queueType expire=expiry instances=instance=i post_broker=pb post_exchange=pe=px
    post_exchangeSuffix post_exchangeSplit post_baseUrl=post_url=url=pbu post_baseDir=post_documentRoot=pbd
    post_format post_topicPrefix=ptp post_topic inline=content inlineByteMax=inline_max=content_max download
    notify_only=no_download=n discard=d=download-and-discard delete_destination batch messageCountMax
    messageAgeMax fileAgeMax=nodupe_fileAgeMax=file_time_limit fileAgeMin=nodupe_fileAgeMin retry_ttl
    nodupe_ttl=suppress_duplicates=no_duplicates=cache=caching=nd=sd fileEvents=events=e acceptSizeWrong
    nodupe_basis=suppress_duplicates_basis=cache_basis=sdb=cb housekeeping=heartbeat inflight=lock path=p
    sleep scheduled_interval recursive pollUrl sendTo=remoteUrl destination varTimeOffset hostname flowMain
    callback=flowcb=flow_callback=fcb callback_prepend=flowcb_prepend=flow_callback_prepend=cbp=fcbp
    set=setting=s
"""

# Version 2's kinds of plugin, and what takes the place of each.
_PLUGINS = {
    "on_message=on_msg destfn_script": "rewrite it as a hook's after_accept",
    "on_file on_part on_data on_watch": "rewrite it as a hook's after_work",
    "on_post": "rewrite it as a hook's after_post",
    "on_heartbeat=on_hb on_housekeeping": "rewrite it as a hook's on_housekeeping",
    "plugin on_start on_stop on_report do_task": "rewrite it as a hook",
    "do_download do_get do_put do_send": "set download = false, and do the transfer in a hook's after_work",
    "do_poll on_line on_html_page": "see whether a poll source reads this server, or needs a `map`",
}

_NOT_NEEDED = {
    "instances prefetch amqp_consumer bufSize accelThreshold=accel_wget_threshold=accel_scp_threshold="
    "accel_cp_threshold accelCpCommand=download_cp_command accelScpCommand accelWgetCommand "
    "max_inflight_messages max_queued_messages receiveMaximum messageRateMin": (
        "one pump process runs many transfers at once"
    ),
    "attempts=at retryCountMax retry_refilter retry_mode=retry": "pump retries until `give_up`",
    "retryEmptyBeforeExit": "what is unfinished at a stop stays in pump's journal",
    "logLevel=ll debug logEvents logReject logDuplicates logStdout logFormat logJson logMetrics "
    "logRotateCount=logRotate=logdays logRotateInterval permLog=chmod_log=default_log_mode messageDebugDump "
    "logMessageDump post_log_format": "pump logs to stderr; see also `pump why`",
    "metrics_writeInterval msg_total_interval msg_total_count file_total_interval post_total_interval "
    "cache_stat report_exchange report_daemons runStateThreshold_cpuSlow runStateThreshold_disconnected "
    "runStateThreshold_hung=sanity_log_dead runStateThreshold_idle runStateThreshold_lag "
    "runStateThreshold_reject runStateThreshold_retry runStateThreshold_slow": "see `pump status`",
    "MemoryMax=hb_memory_max MemoryMultiplier=hb_memory_multiplier "
    "MemoryBaseLineFile=hb_memory_baseline_file": "pump does not restart itself to free memory",
    "durable persistent auto_delete clean_session qos queueDeclare=declare_queue "
    "exchangeDeclare=declare_exchange": "pump declares what is missing, and makes it durable",
    "inflight": "pump downloads under a hidden name, then renames",
    "admin feeder=manager declare users set_passwords": "pump does not manage the broker's accounts",
    "statehost nodupe_driver": "pump keeps what it has seen in its journal",
    "force_polling=fp post_on_start": "a watch source also rescans its directory",
    "sleep": "pump works whenever something arrives",
    "blockSize parts partflg part_ext inplace block_manifest_delete": "pump moves and announces whole files",
    "nofsetstat": "pump goes on if a server refuses to set a file's time",
    "inlineEncoding=content_encoding": "pump chooses the encoding by the data",
    "to_clusters=to cluster=from_cluster cluster_aliases gateway_for pump pump_flag ls_file_index reconnect "
    "windows_run xattr_disable use_pika use_amqplib poll_without_vip pstrip": "sr3 ignores it too",
}

# Each of these needs attention, unless its value is one of those after the colon: pump does that anyway.
_NO_EQUIVALENT = {
    "report=report_back:off": "pump sends no reports: use `pump status` or /metrics",
    "delete:off delete_source:off": (
        "pump deletes only files that it watches or polls: fetch them in such a flow, with `delete_at_origin`"
    ),
    "overwrite=o:on": "pump replaces a file when a newer version is announced; a hook can reject that",
    "queueBind=bind_queue:on": "pump always binds its `topics`: make them those of the queue",
    "timeout": "pump waits 30 s for a server: for another time, set `timeout` in its [[remote]]",
    "byteRateMax=kbytes_ps:off": "set `bandwidth` in the server's [[remote]]",
    "messageRateMax=post_rate_limit:off": "pump can limit the requests to a server: `rate` in its [[remote]]",
    "httpUserAgent": 'set `headers = { User-Agent = "..." }` in the server\'s [[remote]]',
    "tlsRigour:normal,strict": "pump always verifies certificates: name a private `ca` in a [[remote]]",
    "permDefault=chmod=default_mode:off permDirDefault=chmod_dir=default_dir_mode:off": (
        "set the umask that pump runs with"
    ),
    "permCopy=preserve_mode:on": "pump gives a file its announced mode, within the umask",
    "timeCopy=preserve_time:on": "pump always keeps the announced modification time",
    "fileSizeMax:off": "raise Reject in a hook's after_accept when item.size is too large",
    "vip": "give the hosts one PostgreSQL `journal`, and run pump on all of them",
    "identity=sum=integrity": "pump chooses the digest that it announces",
    "header source sourceFromExchange:off sourceFromMessage:on": "pump passes fields on, and adds none",
    "rename": "pump announces no other name for a file; its subscribers can set `filename`",
    "reset:off": "pump never empties a queue: delete it on the broker",
    "post_messageAgeMax=message_ttl:off amqp_queue_args": "set a policy on the broker",
    "follow_symlinks=fs:off realpathPost=realpath:off realpathFilter:off": (
        "pump announces each path as it finds it"
    ),
    "scheduled_hour scheduled_minute scheduled_time": "pump polls `every` so often, not at set times",
    "timezone=destination_timezone:utc,gmt": "pump has no setting for a server's time zone",
    "dry_run=simulate=simulation:off": "pump really transfers files: try paths with `pump check --path`",
    "topicCopy:off": "pump makes each topic from the file's directories, unless `topic` is set",
    "inlineOnly:off randomize:off save:off restore:off v2compatRenameDoublePost:off httpsSafeQuote "
    "queue_suffix import": "pump has nothing like it",
}

# What matters only where files are written, and what only where they are announced.
FOR_DOWNLOADS = frozenset({"overwrite", "permDefault", "permDirDefault", "permCopy", "timeCopy", "delete"})
FOR_OUTPUTS = frozenset({"identity", "header", "source", "sourceFromExchange", "topicCopy", "rename"})


def _fold(name: str) -> str:
    """Version 2 wrote `queue_name` for `queueName`, and people type either in any case."""
    return name.lower().replace("_", "").replace("-", "")


def _names(text: str) -> list[list[str]]:
    return [entry.partition(":")[0].split("=") for entry in text.split()]


def _by_name(table: dict[str, str]) -> dict[str, str]:
    return {names[0]: value for text, value in table.items() for names in _names(text)}


PLUGINS, NOT_NEEDED, NO_EQUIVALENT = _by_name(_PLUGINS), _by_name(_NOT_NEEDED), _by_name(_NO_EQUIVALENT)
AS_PUMP_DOES = {
    _names(entry)[0][0]: entry.partition(":")[2].split(",")
    for text in _NO_EQUIVALENT
    for entry in text.split()
    if ":" in entry
}
_SPELLINGS = {
    _fold(spelling): names[0]
    for text in (_TRANSLATED, *_PLUGINS, *_NOT_NEEDED, *_NO_EQUIVALENT)
    for names in _names(text)
    for spelling in names
}
KNOWN = frozenset(_SPELLINGS.values())


def canonical(name: str) -> str:
    return _SPELLINGS.get(_fold(name), name)
