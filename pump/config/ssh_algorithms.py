"""The old SSH algorithms that a remote may allow. The library leaves them out unless it is told."""

# By the option of asyncssh that takes them.
OLD_ALGORITHMS = {
    "kex_algs": ("diffie-hellman-group1-sha1", "diffie-hellman-group-exchange-sha1"),
    "encryption_algs": ("aes128-cbc", "aes192-cbc", "aes256-cbc", "3des-cbc"),
    "mac_algs": ("hmac-md5", "hmac-md5-96", "hmac-sha1-96"),
    "server_host_key_algs": ("ssh-dss",),
}


def known_algorithms(names: tuple[str, ...]) -> tuple[str, ...]:
    """Raise ValueError for a name that is not in the table."""
    known = [name for group in OLD_ALGORITHMS.values() for name in group]
    for name in names:
        if name.lower() not in known:
            raise ValueError(f'"{name}" is allowed already, or unknown: expected some of {", ".join(known)}')
    return tuple(name.lower() for name in names)
